"""A run directory's files: JSON and NumPy arrays, replaced all together or not at all.

A run writes into a hidden draft folder inside the directory. Renaming the draft to ``.commit``
is the one step that makes it count; its files then move up, one at a time. Readers look in
``.commit`` first, so a crash at any point leaves the earlier run or the new one. The directory
itself is never renamed or emptied: it may be a mount point, and may hold the user's own files.
"""

from __future__ import annotations

import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from ...workers.tables.errors import InputError

FORMAT, VERSION = "driftsync-run", 1

#: Known before training starts.
RUN, PREPROCESSING = "run.json", "preprocessing.json"
#: What training makes.
MODEL, ROUNDS, RESULT = "model.npz", "rounds.jsonl", "result.json"

_COMMIT, _DRAFT = ".commit", ".draft-"


class RunReader:
    """Reads a run directory. Whatever is wrong with it raises `InputError`."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.directory = Path(directory)
        if not self.directory.exists():
            raise InputError(f"there is no run directory {self.directory}")
        if not self._find(RUN).is_file():
            raise InputError(f"{self.directory} isn't a run directory: it has no {RUN}")
        #: The contents of run.json.
        self.run = self.read_json(RUN)
        if not isinstance(self.run, dict) or self.run.get("format") != FORMAT:
            raise InputError(f"{self.directory} isn't a run directory: its {RUN} isn't driftsync's")
        with self.reading(RUN):
            newer = self.run["version"] > VERSION
        if newer:
            raise InputError(
                f"{self.directory} has format version {self.run['version']}, and this driftsync "
                f"reads up to {VERSION}: upgrade driftsync"
            )

    def read_json(self, name: str) -> Any:
        with self.reading(name):
            return json.loads(self._find(name).read_bytes())

    def read_lines(self, name: str) -> Iterator[Any]:
        with self.reading(name), self._find(name).open("rb") as lines:
            yield from map(json.loads, lines)

    def read_arrays(self, name: str) -> dict[str, np.ndarray]:
        with self.reading(name), self._find(name).open("rb") as file:
            if not zipfile.is_zipfile(file):  # NumPy would suggest unpickling it
                raise ValueError("it isn't a whole .npz file")
            file.seek(0)
            return dict(np.load(file, allow_pickle=False))

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        """Blame this file for the errors that parsing its contents raises."""
        path = self.directory / name
        try:
            yield
        except OSError as error:
            raise InputError(f"can't read {path}: {error.strerror or error}") from error
        except (ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{path} is damaged or cut off: {cause}") from error

    def _find(self, name: str) -> Path:
        pending = self.directory / _COMMIT / name
        return pending if pending.exists() else self.directory / name


class RunWriter:
    """Writes a run directory. Leaving the context without `commit` leaves things as they were.

    Entering raises `InputError` if the directory can't be used, so do it before any real work.
    After `commit`, each write replaces its one file in the directory, atomically.
    """

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.directory = Path(directory)
        self._draft = self.directory / f"{_DRAFT}{uuid.uuid4().hex[:12]}"
        self._folder = self._draft
        self._created: list[Path] = []

    def __enter__(self) -> Self:
        try:
            self._check()
            self._created = [folder for folder in self._draft.parents if not folder.exists()]
            self._draft.mkdir(parents=True)
        except OSError as error:
            raise InputError(f"can't write to {self.directory}: {error.strerror}") from error
        return self

    def __exit__(self, *exception: object) -> None:
        shutil.rmtree(self._draft, ignore_errors=True)
        with suppress(OSError):  # the first folder that holds something stays, with its parents
            for folder in self._created:
                folder.rmdir()

    def _check(self) -> None:
        if not self.directory.exists():
            return
        if not self.directory.is_dir():
            raise InputError(f"--out {self.directory} is a file: name a new or empty folder")
        if any(not entry.name.startswith(_DRAFT) for entry in self.directory.iterdir()):
            try:
                RunReader(self.directory)
            except InputError as error:
                raise InputError(f"--out must be new, empty or an earlier run; {error}") from None

    def write_json(self, name: str, content: Any) -> None:
        with replacing(self._folder / name) as file:
            file.write(json.dumps(content, indent=1, default=_plain).encode() + b"\n")

    def write_arrays(self, name: str, arrays: Mapping[str, Any]) -> None:
        with replacing(self._folder / name) as file:
            np.savez(file, **arrays)

    def append_line(self, name: str, content: Any) -> None:
        with (self._folder / name).open("ab") as file:
            file.write(json.dumps(content, default=_plain).encode() + b"\n")

    def commit(self) -> None:
        """Make what has been written the directory's run, in place of any earlier one."""
        with (self._draft / ROUNDS).open("ab") as lines:
            os.fsync(lines.fileno())
        _sync_folder(self._draft)
        self._move_up()  # what a crash left half done
        self._draft.rename(self.directory / _COMMIT)
        self._folder = self.directory
        self._move_up()

    def _move_up(self) -> None:
        pending = self.directory / _COMMIT
        if pending.exists():
            _sync_folder(self.directory)
            for file in list(pending.iterdir()):
                file.replace(self.directory / file.name)
            pending.rmdir()
            _sync_folder(self.directory)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of ``path`` once it is whole and on disk."""
    partial = path.with_name(f"{_DRAFT}{uuid.uuid4().hex[:12]}")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Windows and some network file systems can't
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def as_plain(content: Any) -> Any:
    """``content`` as it would be read back from one of these files."""
    return json.loads(json.dumps(content, default=_plain))


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if callable(value):  # a user's safe function
        return f"{value.__module__}:{getattr(value, '__qualname__', type(value).__name__)}"
    raise TypeError(f"a {type(value).__name__} can't be saved as JSON")
