"""Errors for users: mistakes in their input, and failures in other processes."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any, TypeVar

from .parameters import Speller, spell


class ParameterError(Exception):
    """An error whose one line may name parameters, with `parameters.parameter`."""

    def __init__(self, *args: Any) -> None:
        if len(args) == 1 and isinstance(args[0], str):
            self.marked_message = " ".join(args[0].splitlines())
            args = (spell(self.marked_message),)
        super().__init__(*args)


class InputError(ParameterError, ValueError):
    """A mistake in a file or an argument. It names the place and the cause."""


def nearest_names(name: str, names: Iterable[str], cutoff: float = 0.5) -> list[str]:
    """Up to three names that are like ``name`` in any letter case, the most alike first."""
    by_case = {known.casefold(): known for known in names}
    return [by_case[key] for key in difflib.get_close_matches(name.casefold(), by_case, 3, cutoff)]


def did_you_mean(name: str, names: Iterable[str], *, or_list: bool = False) -> str:
    """A sentence's end that suggests the nearest names. If none is near, it may list all."""
    names = list(names)
    if nearest := nearest_names(name, names):
        return f"; did you mean {' or '.join(nearest)}?"
    return f"; there are {', '.join(names)}" if or_list else ""


def describe_error(error: BaseException, speller: Speller) -> str:
    """The error's message, with its parameters and those of the errors that it quotes respelt."""
    return respell(str(error), error, speller)


def respell(message: str, error: BaseException, speller: Speller) -> str:
    """A message that quotes an error or its causes, with their parameters respelt."""
    seen = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        if marked := getattr(link, "marked_message", ""):
            message = message.replace(spell(marked), spell(marked, speller))
        link = link.__cause__ or link.__context__
    return message


class RemoteError(RuntimeError):
    """An error from another process. `with_cause` lets it be caught as its cause's class too."""

    def __str__(self) -> str:
        return str(self.args[0]) if self.args else ""

    def __reduce__(self) -> tuple[Any, ...]:
        base = getattr(self, "_base", type(self))
        message = getattr(self, "marked_message", str(self))
        return with_cause, (base, message, self.__cause__), self._own_state()

    def _own_state(self) -> dict[str, Any] | None:
        return None


_Error = TypeVar("_Error", bound=RemoteError)

#: A caller would take these for a wait that ran out, or for the end of an iterator.
_NOT_INHERITED = (RemoteError, TimeoutError, StopIteration)


def with_cause(base: type[_Error], message: str, cause: BaseException | None) -> _Error:
    """A ``base`` error that can also be caught as the class of its ``cause``.

    The message may name parameters, as a `ParameterError`'s does.
    """
    error = base(spell(message))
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
            error.args = (spell(message),)
            vars(error).update(vars(cause))
            vars(error).pop("__notes__", None)  # the cause shows them
            for name in ("errno", "strerror", "filename") if isinstance(cause, OSError) else ():
                setattr(error, name, getattr(cause, name))
    vars(error)["marked_message"] = message
    error.__cause__ = cause
    return error
