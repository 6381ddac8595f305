"""Errors that say where something failed, and can be caught as what was raised there."""

from __future__ import annotations

from typing import Any, TypeVar


class RemoteError(RuntimeError):
    """With an exception as its ``__cause__``, it is an instance of that one's class too."""

    def __str__(self) -> str:
        return str(self.args[0]) if self.args else ""

    def __reduce__(self) -> tuple[Any, ...]:
        base = getattr(self, "_base", type(self))
        return with_cause, (base, str(self), self.__cause__), self._own_state()

    def _own_state(self) -> dict[str, Any] | None:
        return None


_Error = TypeVar("_Error", bound=RemoteError)

#: A caller would take these for a wait that ran out, or for the end of an iterator.
_NOT_INHERITED = (RemoteError, TimeoutError, StopIteration)


def with_cause(base: type[_Error], message: str, cause: BaseException | None) -> _Error:
    error = base(message)
    if isinstance(cause, Exception) and not isinstance(cause, _NOT_INHERITED):
        own = {
            "__module__": base.__module__,
            "__str__": base.__str__,
            "__reduce__": base.__reduce__,
            "_base": base,
        }
        try:
            both: Any = type(base.__name__, (type(cause), base), own)
            error = both.__new__(both)
        except TypeError:  # the class can't be extended, and the base has to do
            pass
        else:
            error.args = (message,)
            vars(error).update(vars(cause))
            vars(error).pop("__notes__", None)  # the cause shows them
            for name in ("errno", "strerror", "filename") if isinstance(cause, OSError) else ():
                setattr(error, name, getattr(cause, name))
    error.__cause__ = cause
    return error
