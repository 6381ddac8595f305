from . import batches, masks
from .atari_preprocessing import AtariError
from .batches import Tree
from .failures import Failure
from .jobs import JobContext, JobFailed
from .lookup import find, find_wrapper, parameters_of
from .slots import ThreadSlots

__all__ = [
    "AtariError",
    "Failure",
    "JobContext",
    "JobFailed",
    "ThreadSlots",
    "Tree",
    "batches",
    "find",
    "find_wrapper",
    "masks",
    "parameters_of",
]
