from .envs.errors import EnvCrashError, EnvError, EnvTimeoutError
from .envs.fleet import EnvFleet
from .envs.snapshots import Snapshot
from .envs.steps import Steps
from .envs.vector import DaskVectorEnv
from .estimators.estimators import FGMClassifier, FGMRegressor
from .rl.configuration import ApexSettings, ImpalaSettings, PPOSettings
from .rl.policy import Policy, load_policy
from .rl.report import Metrics, PolicyReport
from .rl.train import TrainingInterrupted, train_policy
from .runs.base.errors import ClusterError, RunError
from .runs.base.report import LostSite, Progress, Report, RoundSummary, RunStatus
from .runs.base.run import Run
from .runs.base.sources import pinned
from .runs.driver.start import attach_run, list_runs
from .runs.launch import start_run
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
