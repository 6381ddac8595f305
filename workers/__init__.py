"""What runs inside worker futures."""

from typing import TYPE_CHECKING

from ..protocol._lazy import exports

if TYPE_CHECKING:
    from .models.torch_learner import TorchLearner
    from .models.trainer import Learner

__all__ = ["Learner", "TorchLearner"]

__getattr__, __dir__ = exports(
    __name__, {".models.trainer": ("Learner",), ".models.torch_learner": ("TorchLearner",)}
)
