"""Values and exceptions on their way to another process."""

from __future__ import annotations

import io
import pickle
import traceback
from collections import ChainMap
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple, Self

import cloudpickle
from tblib import pickling_support


def _reduce_code(code: CodeType) -> tuple[Any, ...]:
    return _code_in_file, (*cloudpickle.Pickler.dispatch_table[CodeType](code), code.co_filename)


def _code_in_file(make: Callable[..., CodeType], fields: tuple[Any, ...], file: str) -> CodeType:
    return make(*fields).replace(co_filename=file)


_REDUCERS = ChainMap({CodeType: _reduce_code}, cloudpickle.Pickler.dispatch_table)


class TraceablePickler(cloudpickle.Pickler):
    """Functions keep their file's name, which cloudpickle drops, so tracebacks show their lines."""

    dispatch_table = _REDUCERS

    @classmethod
    def dumps(cls, value: Any) -> bytes:
        cls(file := io.BytesIO()).dump(value)
        return file.getvalue()


def pickled(value: Any, what: str, dumps: Callable[[Any], Any] = cloudpickle.dumps) -> Any:
    """``dumps(value)``, or a TypeError that names ``what`` couldn't be pickled."""
    try:
        return dumps(value)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise TypeError(f"{what} can't be pickled, so it can't reach a worker: {error}") from error


class PackedError(NamedTuple):
    """An exception as text and bytes, which arrive even if the exception can't be pickled."""

    #: Its class and its message.
    summary: str
    traceback: str
    pickled: bytes | None

    @classmethod
    def of(cls, error: BaseException, *, summary: str = "", frames: bool = True) -> Self:
        """Pack an exception. With ``frames``, it keeps its traceback and its causes."""
        summary = summary or f"{type(error).__name__}: {error}"
        try:
            if frames:
                pickling_support.install(error)
            data = cloudpickle.dumps(error)
            pickle.loads(data)
        except Exception as reason:
            data = None
            summary += f" (the exception can't be pickled: {reason})"
        return cls(
            _encodable(summary), _encodable("".join(traceback.format_exception(error))), data
        )

    def unpack(self) -> BaseException:
        """The exception, or if that can't be had here, a RuntimeError with its traceback."""
        if self.pickled is None:
            return RuntimeError(self.traceback)
        try:
            error: BaseException = pickle.loads(self.pickled)
        except Exception as reason:  # its class may exist on the workers alone
            return RuntimeError(f"{self.traceback}The exception can't be unpickled here: {reason}")
        return error


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
