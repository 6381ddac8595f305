"""A stream of bytes that any process can open, wherever it lies and however it is packed."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import IO, Any, Self
from xml.etree.ElementTree import ParseError

import fsspec

from ...common.errors import InputError
from ...common.parameters import parameter
from ..sites import Spool, SpoolReader
from .remote import RemoteFile, describe_failure

#: How a zip archive, which may be empty, and a .npy file begin.
ZIP_MAGIC, NPY_MAGIC = (b"PK\x03\x04", b"PK\x05\x06"), b"\x93NUMPY"

_MEGABYTE = 2**20
#: This near the start of a stream, reading up to a range is cheaper than keeping a copy.
_NEAR_START = 8 * _MEGABYTE
COMPRESSIONS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma}
#: A damaged workbook lacks a part, or has one that isn't XML.
_UNREADABLE = (
    *(OSError, EOFError, ValueError, NotImplementedError, KeyError, ParseError),
    *(zlib.error, lzma.LZMAError, zipfile.BadZipFile),
)


@dataclass(frozen=True)
class Location:
    """A stream of bytes that any process can open."""

    url: str
    #: What messages call it.
    name: str
    #: Its name within a zip archive.
    member: str | None = None
    #: The first bytes of a compressed file, which name the method.
    compression: bytes | None = None
    #: What else is done to it as it is read. Each takes a stream, and yields bytes.
    steps: tuple[Callable[[IO[bytes]], Iterator[bytes]], ...] = ()
    #: The columns that folders named ``column=value`` give to every row.
    partition: tuple[tuple[str, str], ...] = ()
    #: If it is given, the file is read through this machine's cache.
    remote: RemoteFile | None = None

    def through(self, step: Callable[[IO[bytes]], Iterator[bytes]]) -> Self:
        return replace(self, steps=(*self.steps, step))

    @property
    def seekable(self) -> bool:
        return not (self.member or self.compression or self.steps)

    @contextmanager
    def open(self) -> Iterator[Any]:
        with self._naming_failures(), ExitStack() as stack:
            if self.remote:
                stream: Any = stack.enter_context(self.remote.open())
            else:
                filesystem, path = fsspec.url_to_fs(self.url)
                stream = stack.enter_context(filesystem.open(path, "rb"))
            if self.member:
                archive = stack.enter_context(zipfile.ZipFile(stream))
                if archive.getinfo(self.member).flag_bits & 1:
                    raise InputError(f"{self.name} has a password; unpack it first")
                stream = stack.enter_context(archive.open(self.member))
            if self.compression:
                stream = stack.enter_context(COMPRESSIONS[self.compression].open(stream))
            for step in self.steps:
                chunks: Any = step(stream)
                stream = io.BufferedReader(_ChunkReader(stack.enter_context(closing(chunks))))
            yield stream

    @contextmanager
    def open_seekable(self, spool: Spool) -> Iterator[Any]:
        if remote := self.remote:  # a worker holds its spool between tasks, and so the cache too
            spool.once(remote.cache, lambda: remote.cache)
        with (
            self._naming_failures(),
            self.open() if self.seekable else SpoolReader(spool, self._unpacked(spool)) as stream,
        ):
            yield stream

    @contextmanager
    def _naming_failures(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except _UNREADABLE as error:
            advice = f"; see {parameter('encoding')}" if isinstance(error, UnicodeError) else ""
            reason = describe_failure(error)
            raise InputError(f"{self.name} cannot be read: {reason}{advice}") from error

    def head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def read(self, start: int, stop: int, spool: Spool) -> bytes:
        if self.seekable or self.steps or stop > _NEAR_START:
            with self.open_seekable(spool) as stream:
                stream.seek(start)
                data = stream.read(stop - start)
        else:
            data = self.head(stop)[start:stop]
        if len(data) < stop - start:
            raise InputError(f"{self.name} is cut short, or changed while it was being read")
        return data

    def _unpacked(self, spool: Spool) -> range:
        def unpack() -> range:
            start = spool.size
            with self.open() as stream:
                while data := stream.read(_MEGABYTE):
                    spool.write(data)
            return range(start, spool.size)

        return spool.once(self, unpack)


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(chunk), len(buffer))
        buffer[:size], self._rest = chunk[:size], chunk[size:]
        return size
