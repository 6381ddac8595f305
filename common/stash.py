"""Pickles that may be too large to keep in memory."""

from __future__ import annotations

import io
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable
from typing import Any, Self

from .pickling import TraceablePickler

#: A stash up to this size stays in memory. A larger one is read and written in pieces of it.
PIECE_BYTES = 4 * 2**20


class Stash:
    """Bytes in memory or, if there are many, in a temporary file that goes when the stash does.

    Any thread may read it. It pickles only while it is small.
    """

    def __init__(self, data: bytes = b"") -> None:
        self.size = 0
        self._file = tempfile.SpooledTemporaryFile(PIECE_BYTES, prefix="driftsync-")  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)
        self.write(data)

    @classmethod
    def of(cls, value: Any) -> Self:
        """The value's pickle. NumPy arrays are written from where they lie."""
        TraceablePickler(stash := cls(), protocol=5).dump(value)
        return stash

    @property
    def is_large(self) -> bool:
        return self.size > PIECE_BYTES

    def write(self, data: Any) -> None:
        """Add bytes at the end."""
        view = pickle.PickleBuffer(data).raw()
        with self._lock:
            self._file.seek(self.size)
            for start in range(0, len(view), PIECE_BYTES):
                self.size += self._file.write(view[start : start + PIECE_BYTES])

    def piece(self, offset: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(PIECE_BYTES)

    def load(self) -> Any:
        """A new copy of the value."""
        return load_pieces(self.piece) if self.is_large else pickle.loads(self.piece(0))

    def __reduce__(self) -> tuple[Any, ...]:
        if self.is_large:
            raise pickle.PicklingError("a large stash must travel in pieces")
        return Stash, (self.piece(0),)


def load_pieces(piece_at: Callable[[int], bytes]) -> Any:
    """Unpickle a value, given a function from an offset to the next bytes."""
    return pickle.load(io.BufferedReader(_PieceReader(piece_at)))


class _PieceReader(io.RawIOBase):
    def __init__(self, piece_at: Callable[[int], bytes]) -> None:
        self._piece_at = piece_at
        self._offset = 0
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(self._piece_at(self._offset))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        self._offset += count
        return count
