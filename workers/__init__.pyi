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
