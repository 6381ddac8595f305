"""Scratch space on disk, which gives random access to data that can only be read in order."""

from __future__ import annotations

import io
import pickle
import shutil
import tempfile
import threading
import uuid
import weakref
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import IO, Any, TypeVar

T = TypeVar("T")

#: `Spool.keep` stops at this size, or at a quarter of the free space.
_MOST_KEPT = 4 * 2**30


class Spool:
    """One nameless temporary file, which goes with the last reference or with the process.

    Only its token is pickled. Copies that meet in a process are the same object, so sites on one
    worker unpack a file once between them. One that ``keeps`` also holds what is slow to parse.
    """

    def __init__(self, token: str | None = None, keeps: bool = False) -> None:
        self._keeps = keeps
        self._kept: dict[Hashable, range] = {}
        self._token = token or uuid.uuid4().hex
        self._building, self._lock = threading.RLock(), threading.Lock()
        self._built: dict[Hashable, Any] = {}
        self.size = 0
        _spools[self._token] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _find_spool, (self._token, self._keeps)

    def once(self, key: Hashable, build: Callable[[], T]) -> T:
        """The cached result of ``build``. Its writes are adjacent, since other threads' wait."""
        with self._building:
            if key not in self._built:
                self._built[key] = build()
            return self._built[key]

    @property
    def has_room(self) -> bool:
        """Whether `keep` would store a value."""
        return self._keeps and self.size < self._room

    def keep(self, key: Hashable, value: Any) -> None:
        """Hold a value for `recall`, if there is room. A full disk only means parsing again."""
        if self.has_room:
            try:
                self._kept[key] = self.dump(value)
            except OSError:
                self._keeps = False

    def recall(self, key: Hashable) -> Any:
        return self.load(self._kept[key]) if key in self._kept else None

    @cached_property
    def _room(self) -> int:
        try:
            return min(_MOST_KEPT, shutil.disk_usage(scratch_folder()).free // 4)
        except OSError:
            return 0

    def write(self, data: bytes) -> range:
        with self._building, self._lock:
            self._file.seek(self.size)
            self._file.write(data)
            self.size += len(data)
            return range(self.size - len(data), self.size)

    def read(self, extent: range) -> bytes:
        with self._lock:
            self._file.seek(extent.start)
            return self._file.read(len(extent))

    def dump(self, value: Any) -> range:
        return self.write(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))

    def load(self, extent: range) -> Any:
        return pickle.loads(self.read(extent))

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(dir=scratch_folder())  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file


class SpoolReader(io.RawIOBase):
    """A stretch of a spool, as a file."""

    def __init__(self, spool: Spool, extent: range) -> None:
        self._spool, self._extent, self._position = spool, extent, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, len(self._extent))[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        rest = self._extent[self._position :]
        data = self._spool.read(rest if size < 0 else rest[:size])
        self._position += len(data)
        return data


_spools: weakref.WeakValueDictionary[str, Spool] = weakref.WeakValueDictionary()
_spools_lock = threading.Lock()


def scratch_folder() -> str:
    import dask.config

    return str(dask.config.get("temporary-directory", None) or tempfile.gettempdir())


def _find_spool(token: str, keeps: bool) -> Spool:
    with _spools_lock:
        return _spools.get(token) or Spool(token, keeps)
