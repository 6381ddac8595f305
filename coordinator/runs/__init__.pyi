from .base.checkpoint import CHECKPOINT_FILE, Checkpoint, CheckpointError, read_checkpoint, revive
from .base.errors import RunError, run_error
from .base.identity import describe_classes, describe_learner, fingerprint
from .base.origin import Origin
from .base.report import HISTORY, LostSite, Progress, Report, RoundSummary
from .base.run import Run
from .base.settings import SIMULATED_SITES, RunSettings
from .launch import start_on_feeds, start_on_shares
from .simulator.run import SimulatedRun

__all__ = [
    "CHECKPOINT_FILE",
    "HISTORY",
    "SIMULATED_SITES",
    "Checkpoint",
    "CheckpointError",
    "LostSite",
    "Origin",
    "Progress",
    "Report",
    "RoundSummary",
    "Run",
    "RunError",
    "RunSettings",
    "SimulatedRun",
    "describe_classes",
    "describe_learner",
    "fingerprint",
    "read_checkpoint",
    "revive",
    "run_error",
    "start_on_feeds",
    "start_on_shares",
]
