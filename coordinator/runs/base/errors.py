"""How a run fails."""

from __future__ import annotations

from ....cluster.errors import ClusterError as ClusterError
from ....common.errors import RemoteError, with_cause

FIXED_SITES = "a run that is fed keeps its sites; only one with sources can add or remove them"


class RunError(RemoteError):
    """A run failed. The message names the site and the cause.

    When the cause is an exception, it is the ``__cause__``, with its remote traceback, and the
    error is an instance of its class too. So ``except ValueError`` works as it would locally.
    """


def run_error(who: str, cause: BaseException) -> RunError:
    """The error for an exception that ``who`` (a site, or the coordinator) met."""
    return with_cause(RunError, f"{who} failed: {type(cause).__name__}: {cause}", cause)
