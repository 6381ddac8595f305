"""How a run fails."""

from __future__ import annotations

from typing import Any

FIXED_SITES = "a run that is fed keeps its sites; only one with sources can add or remove them"


class RunError(RuntimeError):
    """A run failed. The message names the site and the cause.

    When the cause is an exception, it is the ``__cause__``, with its remote traceback, and the
    error is an instance of its class too. So ``except ValueError`` works as it would locally.
    """

    def __str__(self) -> str:
        return str(self.args[0]) if self.args else ""

    def __reduce__(self) -> tuple[Any, ...]:
        return with_cause, (str(self), self.__cause__)


#: A caller would take these for a wait that ran out, or for the end of `Run.rounds`.
_NOT_INHERITED = (RunError, TimeoutError, StopIteration)


def run_error(who: str, cause: BaseException) -> RunError:
    """The error for an exception that ``who`` (a site, or the coordinator) met."""
    return with_cause(f"{who} failed: {type(cause).__name__}: {cause}", cause)


_OWN = {"__module__": __name__, "__str__": RunError.__str__, "__reduce__": RunError.__reduce__}


def with_cause(message: str, cause: BaseException | None) -> RunError:
    error = RunError(message)
    if isinstance(cause, Exception) and not isinstance(cause, _NOT_INHERITED):
        try:
            both: Any = type("RunError", (type(cause), RunError), _OWN)
            error = both.__new__(both)
        except TypeError:  # the class can't be extended, and a plain RunError has to do
            pass
        else:
            error.args = (message,)
            vars(error).update(vars(cause))
            for name in ("errno", "strerror", "filename") if isinstance(cause, OSError) else ():
                setattr(error, name, getattr(cause, name))
    error.__cause__ = cause
    return error
