"""Training one model across the workers of a Dask cluster."""

from typing import TYPE_CHECKING

from ..protocol._lazy import exports

if TYPE_CHECKING:
    from .arrays.estimators import FGMClassifier, FGMRegressor
    from .cluster import ClusterError
    from .learning.errors import RunError
    from .learning.launch import pinned, start_run
    from .learning.report import Progress, Report, RoundSummary
    from .learning.run import Run
    from .tables.saved_model import load_run

__all__ = [
    "ClusterError",
    "FGMClassifier",
    "FGMRegressor",
    "Progress",
    "Report",
    "RoundSummary",
    "Run",
    "RunError",
    "load_run",
    "pinned",
    "start_run",
]

__getattr__, __dir__ = exports(
    __name__,
    {
        ".arrays.estimators": ("FGMClassifier", "FGMRegressor"),
        ".cluster": ("ClusterError",),
        ".learning.errors": ("RunError",),
        ".learning.launch": ("pinned", "start_run"),
        ".learning.report": ("Progress", "Report", "RoundSummary"),
        ".learning.run": ("Run",),
        ".tables.saved_model": ("load_run",),
    },
)
