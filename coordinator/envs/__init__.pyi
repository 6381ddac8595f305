from .calls import Call
from .errors import EnvCrashError, EnvError, lost_error, name_envs, raised_error
from .fleet import EnvFleet
from .steps import each_step

__all__ = [
    "Call",
    "EnvCrashError",
    "EnvError",
    "EnvFleet",
    "each_step",
    "lost_error",
    "name_envs",
    "raised_error",
]
