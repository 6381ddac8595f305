"""Why a cluster can't be used."""

from __future__ import annotations

from ..common.errors import ParameterError


class ClusterError(ParameterError, RuntimeError):
    """The cluster can't be used. The message is one line, and says what to do."""


def unreachable(address: str, error: BaseException) -> ClusterError:
    return ClusterError(
        f"can't reach a Dask scheduler at {address} ({root_cause(error)}): "
        "check the address and the TLS settings, and that `dask scheduler` is running"
    )


def root_cause(error: BaseException) -> str:
    """The root cause, without the reprs that Dask puts in front."""
    while error.__cause__ and isinstance(error.__cause__, Exception):
        error = error.__cause__
    if isinstance(error, TimeoutError):
        return "no answer"
    return " ".join(str(error).rpartition(">: ")[2].split()) or type(error).__name__
