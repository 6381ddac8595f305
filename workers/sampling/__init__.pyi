from .hooks import hook
from .lanes import SIDE
from .policies import Caller, Policy, generator

__all__ = ["SIDE", "Caller", "Policy", "generator", "hook"]
