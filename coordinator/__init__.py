"""Training models and stepping environments across the workers of a Dask cluster."""

from typing import TYPE_CHECKING

from ..protocol._lazy import exports

if TYPE_CHECKING:
    from ..workers.rl.settings import ApexSettings, ImpalaSettings, PPOSettings
    from .arrays.estimators import FGMClassifier, FGMRegressor
    from .cluster import ClusterError
    from .driver.start import attach_run, list_runs
    from .envs.errors import EnvCrashError, EnvError, EnvTimeoutError
    from .envs.fleet import EnvFleet
    from .envs.snapshots import Snapshot
    from .envs.steps import Steps
    from .envs.vector import DaskVectorEnv
    from .learning.errors import RunError
    from .learning.launch import start_run
    from .learning.report import LostSite, Progress, Report, RoundSummary, RunStatus
    from .learning.run import Run
    from .learning.sources import pinned
    from .rl.policy import Policy, load_policy
    from .rl.report import Metrics, PolicyReport
    from .rl.train import TrainingInterrupted, train_policy
    from .sampling.assembly import Unroll
    from .sampling.episodes import Episode, Episodes, Transition
    from .sampling.sampler import EpisodeSampler, TooFewDemonstrationsError
    from .sampling.tasks import Tasks
    from .tables.saved_model import load_run

__all__ = [
    "ApexSettings",
    "ClusterError",
    "DaskVectorEnv",
    "EnvCrashError",
    "EnvError",
    "EnvFleet",
    "EnvTimeoutError",
    "Episode",
    "EpisodeSampler",
    "Episodes",
    "FGMClassifier",
    "FGMRegressor",
    "ImpalaSettings",
    "LostSite",
    "Metrics",
    "PPOSettings",
    "Policy",
    "PolicyReport",
    "Progress",
    "Report",
    "RoundSummary",
    "Run",
    "RunError",
    "RunStatus",
    "Snapshot",
    "Steps",
    "Tasks",
    "TooFewDemonstrationsError",
    "TrainingInterrupted",
    "Transition",
    "Unroll",
    "attach_run",
    "list_runs",
    "load_policy",
    "load_run",
    "pinned",
    "start_run",
    "train_policy",
]

__getattr__, __dir__ = exports(
    __name__,
    {
        ".arrays.estimators": ("FGMClassifier", "FGMRegressor"),
        ".cluster": ("ClusterError",),
        ".envs.errors": ("EnvCrashError", "EnvError", "EnvTimeoutError"),
        ".envs.fleet": ("EnvFleet",),
        ".envs.snapshots": ("Snapshot",),
        ".envs.steps": ("Steps",),
        ".envs.vector": ("DaskVectorEnv",),
        ".learning.errors": ("RunError",),
        ".learning.launch": ("start_run",),
        ".learning.sources": ("pinned",),
        ".driver.start": ("attach_run", "list_runs"),
        ".learning.report": ("LostSite", "Progress", "Report", "RoundSummary", "RunStatus"),
        ".learning.run": ("Run",),
        "..workers.rl.settings": ("ApexSettings", "ImpalaSettings", "PPOSettings"),
        ".rl.policy": ("Policy", "load_policy"),
        ".rl.report": ("Metrics", "PolicyReport"),
        ".rl.train": ("TrainingInterrupted", "train_policy"),
        ".sampling.assembly": ("Unroll",),
        ".sampling.episodes": ("Episode", "Episodes", "Transition"),
        ".sampling.sampler": ("EpisodeSampler", "TooFewDemonstrationsError"),
        ".sampling.tasks": ("Tasks",),
        ".tables.saved_model": ("load_run",),
    },
)
