from .env_batch import SIDE
from .hooks import hook
from .policies import CheckedPolicy, Policy, generator

__all__ = ["SIDE", "CheckedPolicy", "Policy", "generator", "hook"]
