"""Finding and opening data: files, folders, globs, URLs, and the members of archives."""

from __future__ import annotations

import bz2
import glob
import gzip
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from io import TextIOWrapper
from typing import Any
from urllib.parse import unquote

import fsspec
import pyarrow as pa

from ...common.errors import InputError
from ..sites import Spool, SpoolReader

#: How a zip archive, which may be empty, and a .npy file begin.
ZIP_MAGIC, NPY_MAGIC = (b"PK\x03\x04", b"PK\x05\x06"), b"\x93NUMPY"

_MEGABYTE = 2**20
#: This near the start of a stream, reading up to a range is cheaper than keeping a copy.
_NEAR_START = 8 * _MEGABYTE
_COMPRESSIONS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma}
_UNREADABLE = (OSError, EOFError, UnicodeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
#: Of the files in a folder or an archive, those that match the first pattern to match any are data.
_DATA_NAMES = [
    re.compile(rf"\.({suffixes})(\.(gz|bz2|xz))?$", re.IGNORECASE)
    for suffixes in (
        "csv|tsv|tab|parquet|pq|jsonl|ndjson|svm|svmlight|libsvm|zip",
        "npy|npz",
        "txt|json|dat|data|gz",
    )
]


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
    #: The encoding of text that is turned into UTF-8, with line feeds, as it is read.
    recode: str | None = None
    #: The columns that folders named ``column=value`` give to every row.
    partition: tuple[tuple[str, str], ...] = ()

    @property
    def seekable(self) -> bool:
        return not (self.member or self.compression or self.recode)

    @contextmanager
    def open(self) -> Iterator[Any]:
        try:
            with ExitStack() as stack:
                filesystem, path = fsspec.url_to_fs(self.url)
                stream = stack.enter_context(filesystem.open(path, "rb"))
                if self.member:
                    archive = stack.enter_context(zipfile.ZipFile(stream))
                    if archive.getinfo(self.member).flag_bits & 1:
                        raise InputError(f"{self.name} has a password; unpack it first")
                    stream = stack.enter_context(archive.open(self.member))
                if self.compression:
                    stream = stack.enter_context(_COMPRESSIONS[self.compression].open(stream))
                yield _Utf8(TextIOWrapper(stream, self.recode)) if self.recode else stream
        except (*_UNREADABLE, NotImplementedError, pa.ArrowInvalid) as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"{self.name} cannot be read: {reason}") from error

    @contextmanager
    def open_seekable(self, spool: Spool) -> Iterator[Any]:
        with self.open() as stream:
            yield stream if self.seekable else SpoolReader(spool, self._unpacked(spool))

    def head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def read(self, start: int, stop: int, spool: Spool) -> bytes:
        if self.seekable:
            with self.open() as stream:
                stream.seek(start)
                data = stream.read(stop - start)
        elif stop <= _NEAR_START:
            data = self.head(stop)[start:stop]
        else:
            data = spool.read(self._unpacked(spool)[start:stop])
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


@dataclass(frozen=True)
class _Utf8:
    text: TextIOWrapper

    def read(self, size: int) -> bytes:
        """At least ``size`` bytes, unless the text ends first."""
        return self.text.read(size).encode()


def find_locations(paths: Sequence[str | Location], notices: list[str]) -> list[Location]:
    """The files that ``paths`` name, each once, with archives opened up."""
    files: dict[str, Location] = {}
    for path in paths:
        for file in [path] if isinstance(path, Location) else expand(os.fspath(path), notices):
            if files.setdefault(file.url, file) is not file:
                notices.append(f"{file.name} is named more than once, and is read once.")
    return [found for file in files.values() for found in _look_inside(file, notices)]


def expand(given: str, notices: list[str]) -> list[Location]:
    """The files that a path, a folder or a glob names. None of them is opened."""
    is_url = "://" in given
    try:
        filesystem, path = fsspec.url_to_fs(given)
        if filesystem.isfile(path):
            return [Location(given if is_url else path, given)]
        if is_folder := filesystem.isdir(path):
            found = _data_among(filesystem.find(path), path, given, notices)
        elif glob.has_magic(path):
            found = []
            for match in _in_natural_order(filesystem.glob(path)):
                is_file = filesystem.isfile(match)
                inside = [] if is_file else filesystem.find(match)
                found += [match] if is_file else _data_among(inside, match, match, notices)
        elif filesystem.exists(path):
            raise InputError(f"{given} is a pipe or a device; save it to a file first")
        else:
            raise InputError(f"{given}: no such file or folder")
    except InputError:
        raise
    except (OSError, ImportError, ValueError) as error:
        raise InputError(f"{given} cannot be read: {error}") from error
    if not found:
        raise InputError(
            f"{given} holds no data files" if is_folder else f"no file matches {given}"
        )
    root = path if is_folder else os.path.dirname(re.split(r"[*?\[]", path)[0])
    shown_root = given if is_folder else os.path.dirname(re.split(r"[*?\[]", given)[0])
    locations = []
    for file in found:
        below = file.removeprefix(root).lstrip("/")
        partition = re.findall(r"([^/=]+)=([^/]*)/", below)
        locations.append(
            Location(
                filesystem.unstrip_protocol(file) if is_url else file,
                os.path.join(shown_root, below),
                partition=tuple((unquote(key), unquote(value)) for key, value in partition),
            )
        )
    return locations


def _data_among(paths: Sequence[str], root: str, shown: str, notices: list[str]) -> list[str]:
    visible = [p for p in paths if not re.search(r"(^|/)[._]", p.removeprefix(root))]
    # A run directory may lie among the data, and its files look like data too.
    saved = {os.path.dirname(p) for p in paths if os.path.basename(p) == "preprocessing.json"}
    visible = [p for p in visible if os.path.dirname(p) not in saved]
    visible = [p for p in visible if os.path.basename(p) != "checkpoint.npz"]
    matches = ([path for path in visible if pattern.search(path)] for pattern in _DATA_NAMES)
    data = next(filter(None, matches), visible)
    if others := sorted(set(visible) - set(data)):
        names = ", ".join(os.path.basename(path) for path in others[:3])
        more = f" and {len(others) - 3:,} more" if len(others) > 3 else ""
        notices.append(f"In {shown}, not read as data: {names}{more}.")
    return _in_natural_order(data)


def _in_natural_order(paths: Sequence[str]) -> list[str]:
    """Sorted with part2 before part10."""
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path))


def _look_inside(file: Location, notices: list[str]) -> list[Location]:
    head = file.head(8)
    if file.member or not head.startswith(ZIP_MAGIC):
        compression = next((magic for magic in _COMPRESSIONS if head.startswith(magic)), None)
        return [replace(file, compression=compression)]
    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        members = [name for name in archive.namelist() if not name.endswith("/")]
    if "[Content_Types].xml" in members or "mimetype" in members:
        raise InputError(f"{file.name} is a spreadsheet or a document; save it as CSV")
    members = _data_among(members, "", file.name, notices)
    if not members:
        raise InputError(f"{file.name} holds no data files")
    inside = (replace(file, name=f"{file.name}/{name}", member=name) for name in members)
    return [found for member in inside for found in _look_inside(member, notices)]
