"""How environments fail."""

from __future__ import annotations

import pickle
from collections.abc import Iterable
from itertools import groupby
from typing import Any

from ...common.errors import RemoteError, with_cause
from ...common.parameters import parameter
from ...workers.envs.failures import Failure


class EnvError(RemoteError):
    """An environment failed. ``indices`` says which, and a note holds the remote traceback.

    When it raised an exception, that is the ``__cause__``, and the error is an instance of its
    class too. So ``except ValueError`` works as it would locally.
    """

    indices: tuple[int, ...] = ()

    def _own_state(self) -> dict[str, Any]:
        return {"indices": self.indices, "__notes__": getattr(self, "__notes__", [])}


class EnvCrashError(EnvError):
    """Environments were lost, with their process or their worker."""

    #: Why, and whether their host left as planned.
    _reason, _is_planned = "", False


class EnvTimeoutError(EnvCrashError, TimeoutError):
    """Environments were given up, since a call took longer than ``timeout``."""


def name_envs(indices: Iterable[int]) -> str:
    """Environments' indices as a phrase for a message.

    >>> name_envs([4]), name_envs([0, 1, 2, 3, 7, 8])
    ('environment 4', 'environments 0, 1, 2, 3, 7, 8')
    >>> name_envs([*range(64), 100])
    'environments 0 to 63, 100'
    """
    ordered = sorted(indices)
    words: list[str] = []
    for _, pairs in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        run = [index for _, index in pairs]
        words += [f"{run[0]} to {run[-1]}"] if len(run) > 8 else map(str, run)
    return f"environment{'s' if len(ordered) > 1 else ''} {', '.join(words)}"


def raised_error(
    failure: Failure, doing: str, place: str, original: BaseException | None = None
) -> EnvError:
    """The error for an exception on a host. ``original`` is that exception, if it is at hand."""
    cause, summary, doing = original, failure.summary, failure.doing or doing
    if cause is None and failure.pickled:
        try:
            cause = pickle.loads(failure.pickled)
        except Exception as reason:
            summary += f" (the exception can't be unpickled here: {reason})"
    if isinstance(cause, ModuleNotFoundError):
        summary += f"; install it on {place}, or ship it with {parameter('Client.upload_file')}"
    indices = tuple(failure.among) or (failure.env,)
    error = with_cause(EnvError, f"{name_envs(indices)} failed {doing}: {summary}", cause)
    error.indices = indices
    if failure.traceback and original is None:
        error.add_note(f"On {place}:\n{failure.traceback.rstrip()}")
    return error


def lost_error(
    indices: Iterable[int], reason: str, *, hung: bool = False, planned: bool = False
) -> EnvCrashError:
    """The error for environments that died, or that ``hung`` and were given up."""
    indices = tuple(sorted(indices))
    error = (EnvTimeoutError if hung else EnvCrashError)(f"lost {name_envs(indices)}: {reason}")
    error.indices, error._reason, error._is_planned = indices, reason, planned
    return error
