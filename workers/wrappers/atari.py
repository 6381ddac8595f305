"""The path by which the command line imports `AtariError`."""

from ..envs import AtariError

__all__ = ["AtariError"]
