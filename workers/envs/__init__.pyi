from . import batches
from .batches import Tree
from .failures import Failure
from .jobs import JobFailed, Stage
from .slots import ThreadSlots

__all__ = ["Failure", "JobFailed", "Stage", "ThreadSlots", "Tree", "batches"]
