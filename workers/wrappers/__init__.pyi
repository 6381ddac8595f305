from . import atari
from .checks import positive
from .names import WORKERS, find_wrapper
from .repeat import ActionRepeat

__all__ = ["WORKERS", "ActionRepeat", "atari", "find_wrapper", "positive"]
