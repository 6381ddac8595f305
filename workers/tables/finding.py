"""Finding data: files, folders, globs, URLs, and the members of archives."""

from __future__ import annotations

import glob
import os
import re
import sys
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import fsspec
from fsspec.implementations.local import LocalFileSystem

from ...common.errors import InputError
from . import delta
from .locations import COMPRESSIONS, ZIP_MAGIC, Location
from .remote import RemoteFile, describe_failure, with_retries, without_secrets

#: Of the files in a folder or an archive, those that match the first pattern to match any are data.
_DATA_NAMES = [
    re.compile(rf"\.({suffixes})(\.(gz|bz2|xz))?$", re.IGNORECASE)
    for suffixes in (
        "csv|tsv|tab|parquet|pq|jsonl|ndjson|svm|svmlight|libsvm|zip",
        "npy|npz",
        "feather|arrow|arff|xlsx",
        "txt|json|dat|data|gz",
    )
]
#: The marks of table formats whose folders keep rows that were deleted.
_VERSIONED = {
    rf"(^|/){delta.LOG}/": "a Delta",
    r"(^|/)metadata/[^/]*\.metadata\.json$": "an Iceberg",
    r"(^|/)\.hoodie/": "a Hudi",
}
#: The extra that installs what a protocol needs.
_EXTRAS = {"http": "http", "https": "http", "s3": "s3"}


def find_locations(paths: Sequence[str | Location], notices: list[str]) -> list[Location]:
    """The files that ``paths`` name, each once, with archives opened up."""
    files: dict[str, Location] = {}
    for path in paths:
        for file in (
            [path] if isinstance(path, Location) else map(_cached, expand(os.fspath(path), notices))
        ):
            if files.setdefault(file.url, file) is not file:
                notices.append(f"{file.name} is named more than once, and is read once.")
    return [found for file in files.values() for found in _look_inside(file, notices)]


def _cached(file: Location) -> Location:
    is_near = "://" not in file.url or file.url.startswith(("file:", "memory:"))
    if is_near or sys.platform == "win32":  # the cache needs POSIX locks
        return file
    try:
        return replace(file, remote=RemoteFile.at(file.url))
    except OSError as error:
        raise InputError(f"{file.name} cannot be read: {describe_failure(error)}") from error


def expand(url: str, notices: list[str]) -> list[Location]:
    """The files that a path, a folder or a glob names. None of them is opened."""
    is_url, given = "://" in url, without_secrets(url)
    try:
        filesystem, path = fsspec.url_to_fs(url)
        kind = _kind(filesystem, path, is_web=url.startswith(("http://", "https://")))
        if kind == "file":
            return [Location(url if is_url else path, given)]
        if is_folder := kind == "directory":
            found = _data_in(filesystem, path, given, notices)
        elif glob.has_magic(path):
            found = []
            for match in _in_natural_order(filesystem.glob(path)):
                if delta.LOG in match.split("/"):
                    continue
                is_file = filesystem.isfile(match)
                found += [match] if is_file else _data_in(filesystem, match, match, notices)
            found = _current(filesystem, found, _fixed_part(path), given, notices)
        elif kind:
            raise InputError(f"{given} is a pipe or a device; save it to a file first")
        else:
            raise InputError(f"{given}: no such file or folder")
    except InputError:
        raise
    except ImportError as error:
        extra = _EXTRAS.get(url.partition("://")[0])
        cure = f"pip install 'driftsync[{extra}]'" if extra else error
        raise InputError(f"{given} needs another package: {cure}") from error
    except (OSError, ValueError) as error:
        raise InputError(f"{given} cannot be read: {describe_failure(error)}") from error
    if not found:
        raise InputError(
            f"{given} holds no data files" if is_folder else f"no file matches {given}"
        )
    root = path if is_folder else _fixed_part(path)
    shown_root = given if is_folder else _fixed_part(given)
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


def _kind(filesystem: Any, path: str, is_web: bool) -> str | None:
    """What is at the path, in fsspec's words, or None."""
    if isinstance(filesystem, LocalFileSystem):
        tests = {"file": os.path.isfile, "directory": os.path.isdir, "other": os.path.exists}
        return next((kind for kind, test in tests.items() if test(path)), None)
    try:  # fsspec's `isfile` would download a web server's file, and take any failure for a no
        return str(with_retries(lambda: filesystem.info(path))["type"])
    except FileNotFoundError:
        if is_web and "*" not in path:
            raise
        return None


def _fixed_part(pattern: str) -> str:
    return os.path.dirname(re.split(r"[*?\[]", pattern)[0])


def _data_in(filesystem: Any, folder: str, shown: str, notices: list[str]) -> list[str]:
    paths = filesystem.find(folder)
    for table in sorted({p.rpartition(f"/{delta.LOG}/")[0] for p in paths} - {""}):
        kept = [p for p in paths if not p.startswith(f"{table}/{delta.LOG}/")]
        paths = _current(filesystem, kept, table, shown, notices)
    return _data_among(paths, folder, shown, notices)


def _current(
    filesystem: Any, paths: list[str], folder: str, shown: str, notices: list[str]
) -> list[str]:
    """The paths, without those that ``folder`` has removed if it is a Delta table."""
    if "://" in folder or not filesystem.isdir(f"{folder}/{delta.LOG}"):
        return paths
    current = delta.current_files(filesystem, folder, shown)
    notices.append(f"{shown} is a Delta table, and only its current files are read.")
    return [path for path in paths if path in current or not path.startswith(f"{folder}/")]


def _data_among(paths: Sequence[str], root: str, shown: str, notices: list[str]) -> list[str]:
    for pattern, name in _VERSIONED.items():
        if any(re.search(pattern, path) for path in paths):
            raise InputError(f"{shown} holds {name} table with its old versions: export it first")
    visible = [p for p in paths if not re.search(r"(^|/)([._]|~\$)", p.removeprefix(root))]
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
        compression = next((magic for magic in COMPRESSIONS if head.startswith(magic)), None)
        return [replace(file, compression=compression)]
    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        members = [name for name in archive.namelist() if not name.endswith("/")]
    if "xl/workbook.xml" in members:
        return [file]
    if "[Content_Types].xml" in members or "mimetype" in members:
        raise InputError(f"{file.name} is a spreadsheet or a document; save it as .xlsx or CSV")
    members = _data_among(members, "", file.name, notices)
    if not members:
        raise InputError(f"{file.name} holds no data files")
    inside = (replace(file, name=f"{file.name}/{name}", member=name) for name in members)
    return [found for member in inside for found in _look_inside(member, notices)]
