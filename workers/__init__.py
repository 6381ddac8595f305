"""What runs inside worker futures."""

from typing import TYPE_CHECKING

from ..protocol._lazy import exports

if TYPE_CHECKING:
    from .models.torch_learner import TorchLearner
    from .models.trainer import Learner
    from .wrappers.opponent import Opponent
    from .wrappers.recording import RecordEpisodes
    from .wrappers.repeat import ActionRepeat
    from .wrappers.side import SideObservation
    from .wrappers.skills import Skills

__all__ = [
    "ActionRepeat",
    "Learner",
    "Opponent",
    "RecordEpisodes",
    "SideObservation",
    "Skills",
    "TorchLearner",
]

__getattr__, __dir__ = exports(
    __name__,
    {
        ".models.trainer": ("Learner",),
        ".models.torch_learner": ("TorchLearner",),
        ".wrappers.opponent": ("Opponent",),
        ".wrappers.recording": ("RecordEpisodes",),
        ".wrappers.repeat": ("ActionRepeat",),
        ".wrappers.side": ("SideObservation",),
        ".wrappers.skills": ("Skills",),
    },
)
