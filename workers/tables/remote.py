"""Files behind URLs. A machine fetches each block once, for all of a run's processes on it.

fsspec's ``blockcache`` and ``simplecache`` write their files without a lock, so processes can't
share them, and a cache in each process would fetch a file once for each.
"""

from __future__ import annotations

import hashlib
import io
import os
import re
import shutil
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, ClassVar, TypeVar

import fsspec

from ...common.atomic import claimed
from ..sites import scratch_folder

T = TypeVar("T")

BLOCK_BYTES = 4 * 2**20
#: Up to this size a web server's file comes whole, since asking whether it serves ranges may cost
#: megabytes.
WHOLE_BYTES = 32 * 2**20
#: The pauses before each further attempt, in seconds.
RETRY_PAUSES = 0.25, 0.5, 1, 2, 4, 8
_PASSING_STATUSES = 408, 429, 500, 502, 503, 504
#: A block isn't kept on a disk with less than this share of it free.
_LEAST_FREE = 0.1


def without_secrets(url: str) -> str:
    """A URL as messages show it: without a password or a signed query."""
    return re.sub(r"(?<=://)[^/@:]*:[^/@]*@|\?[^/=]*=.*", "", url) if "://" in url else url


def describe_failure(error: BaseException) -> str:
    """fsspec takes any failed request for a missing file, and keeps the reason as its cause."""
    cause = error.__cause__ or error
    if isinstance(status := getattr(cause, "status", None), int):
        return f"the server answered {status} {getattr(cause, 'message', '')}".rstrip()
    return str(getattr(error, "strerror", None) or error.__cause__ or error)


def with_retries(request: Callable[[], T]) -> T:
    """Ask again while the server is busy or breaks off. Any last failure is an `OSError`."""
    pauses = iter(RETRY_PAUSES)
    while True:
        try:
            return request()
        except (ImportError, ValueError):
            raise
        except Exception as error:  # each file system has a client with errors of its own
            may_pass = _may_pass(error) or _may_pass(error.__cause__)
            if not may_pass or (pause := next(pauses, None)) is None:
                if isinstance(error, OSError):
                    raise
                raise OSError(describe_failure(error)) from error
            time.sleep(pause)


def _may_pass(error: BaseException | None) -> bool:
    kinds = {kind.__name__ for kind in type(error).__mro__}  # aiohttp is optional
    breaks = {"ClientPayloadError", "ServerConnectionError", "ConnectionResetError", "TimeoutError"}
    return getattr(error, "status", None) in _PASSING_STATUSES or bool(kinds & breaks)


class HostCache:
    """A folder that lasts while any process on this machine holds a copy of this object.

    Each such process has a shared lock on it. One that was left by a killed run has no lock, and
    goes with the next.
    """

    _living: ClassVar[MutableMapping[str, HostCache]] = weakref.WeakValueDictionary()
    _lock = threading.Lock()

    def __init__(self, token: str) -> None:
        self._token = token
        self._folder: Path | None = None

    @classmethod
    def find(cls, token: str | None = None) -> HostCache:
        """The cache with this token, or without one, the cache of this process's own jobs."""
        with cls._lock:
            cache = cls._living.setdefault(token or "", cls(token or uuid.uuid4().hex))
            # What comes back from a worker must be the object that holds this process's lock.
            return cls._living.setdefault(cache._token, cache)

    def __reduce__(self) -> tuple[Any, ...]:
        return HostCache.find, (self._token,)

    @property
    def folder(self) -> Path:
        import fcntl

        with self._lock:
            while self._folder is None:
                folder = Path(scratch_folder(), f"driftsync-remote-{os.getuid()}-{self._token}")
                folder.mkdir(0o700, exist_ok=True)
                with suppress(FileNotFoundError):  # another process has just cleared it away
                    handle = os.open(folder, os.O_RDONLY)
                    weakref.finalize(self, _leave, handle, folder)
                    fcntl.flock(handle, fcntl.LOCK_SH)
                    if os.path.samestat(os.fstat(handle), folder.stat()):
                        self._folder = folder
            return self._folder

    @contextmanager
    def locked(self, name: str) -> Iterator[IO[bytes]]:
        """One of its files, which is empty at first, for this thread alone."""
        import fcntl

        with open(self.folder / name, "a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            yield file


def _leave(handle: int, own: Path) -> None:
    os.close(handle)
    for folder in own.parent.glob(f"driftsync-remote-{os.getuid()}-*"):
        with suppress(OSError), claimed(folder):  # unless it is in use, or has gone
            shutil.rmtree(folder)


@dataclass(frozen=True)
class RemoteFile:
    url: str
    #: None if it is fetched whole.
    size: int | None
    #: A hash of all that the server says of it, which changes with the file.
    key: str
    cache: HostCache

    @classmethod
    def at(cls, url: str) -> RemoteFile:
        filesystem, path = fsspec.url_to_fs(url)
        info = with_retries(lambda: filesystem.info(path))
        size, key = info.get("size"), hashlib.sha256(ascii((url, info)).encode()).hexdigest()
        if url.startswith("http") and ((size or 0) <= WHOLE_BYTES or info.get("partial") is False):
            size = None
        return cls(url, size, key, HostCache.find())

    def open(self) -> IO[bytes]:
        return self._whole() if self.size is None else io.BufferedReader(_BlockReader(self))

    def block(self, number: int) -> bytes:
        span = range(self.size or 0)[number * BLOCK_BYTES :][:BLOCK_BYTES]
        if not span:
            return b""
        if not (self.cache.folder / self.key).exists():
            with suppress(ValueError):  # how fsspec says that the server has no ranges
                return self._cached(f"{self.key}.{number}", span)
        with self._whole() as file:
            file.seek(span.start)
            return file.read(len(span))

    def _cached(self, name: str, span: range) -> bytes:
        def fetch() -> bytes:
            filesystem, path = fsspec.url_to_fs(self.url)
            if not self.url.startswith("http"):
                return bytes(filesystem.cat_file(path, start=span.start, end=span.stop))
            # `cat_file` would take a whole file for the range.
            with filesystem.open(path, size=self.size, cache_type="none") as file:
                file.seek(span.start)
                return bytes(file.read(len(span)))

        with self.cache.locked(name) as file:
            if len(data := file.read()) == len(span):
                return data
            if len(data := with_retries(fetch)) != len(span):
                raise OSError("it is cut short, or changed while it was being read")
            disk = shutil.disk_usage(self.cache.folder)
            if disk.free > _LEAST_FREE * disk.total:
                file.truncate(0)
                file.write(data)
            return data

    def _whole(self) -> IO[bytes]:
        copy = self.cache.folder / self.key
        with self.cache.locked(f"{self.key}.lock"):
            if not copy.exists():
                filesystem, path = fsspec.url_to_fs(self.url)
                with_retries(lambda: filesystem.get_file(path, f"{copy}.draft"))
                os.replace(f"{copy}.draft", copy)
        return copy.open("rb")


class _BlockReader(io.RawIOBase):
    def __init__(self, file: RemoteFile) -> None:
        self._file, self._position = file, 0
        self._number, self._block = -1, b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._file.size or 0)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        number, start = divmod(self._position, BLOCK_BYTES)
        if number != self._number:
            self._number, self._block = number, self._file.block(number)
        data = memoryview(self._block)[start : start + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
