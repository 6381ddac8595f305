"""What runs inside worker futures."""

from typing import TYPE_CHECKING

from ..protocol._lazy import exports

if TYPE_CHECKING:
    from .models.torch_learner import TorchLearner
    from .models.trainer import Learner
    from .wrappers.augmentation import AugmentEpisodes, ColourJitter, RandomShift
    from .wrappers.opponent import Opponent
    from .wrappers.preprocessing import FlattenKeys, SelectChannels, TransformKeys
    from .wrappers.recording import RecordEpisodes
    from .wrappers.repeat import ActionRepeat
    from .wrappers.side import SideObservation
    from .wrappers.skills import Skills

__all__ = [
    "ActionRepeat",
    "AugmentEpisodes",
    "ColourJitter",
    "FlattenKeys",
    "Learner",
    "Opponent",
    "RandomShift",
    "RecordEpisodes",
    "SelectChannels",
    "SideObservation",
    "Skills",
    "TorchLearner",
    "TransformKeys",
]

__getattr__, __dir__ = exports(
    __name__,
    {
        ".models.trainer": ("Learner",),
        ".models.torch_learner": ("TorchLearner",),
        ".wrappers.augmentation": ("AugmentEpisodes", "ColourJitter", "RandomShift"),
        ".wrappers.opponent": ("Opponent",),
        ".wrappers.preprocessing": ("FlattenKeys", "SelectChannels", "TransformKeys"),
        ".wrappers.recording": ("RecordEpisodes",),
        ".wrappers.repeat": ("ActionRepeat",),
        ".wrappers.side": ("SideObservation",),
        ".wrappers.skills": ("Skills",),
    },
)
