"""The rules of a round, with no clock, thread, socket or global randomness."""

from .convexity import check_safe_function

__all__ = ["check_safe_function"]
