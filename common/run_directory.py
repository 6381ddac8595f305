"""Reading and writing run directories: JSON and arrays. Reading one never runs code."""

from __future__ import annotations

import json
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from .atomic import replacing
from .errors import InputError
from .folder_lock import run_lock
from .formats import Format, open_arrays
from .parameters import parameter

TABLE_RUN = Format("driftsync-run", 2)
POLICY_RUN = Format("driftsync-policy", 2)
LOOP_RUN = Format("driftsync-loop", 1)
_CONTENTS = {
    LOOP_RUN: "a script's model: open its model.pt with torch.load",
    TABLE_RUN: "a model of a table: open it with load_run or `driftsync predict`",
    POLICY_RUN: "a policy: open it with load_policy or `driftsync evaluate`",
}

#: What the run was asked to do, and what came of it.
RUN, RESULT = "run.json", "result.json"
#: Each round's summary.
ROUNDS = "rounds.jsonl"
#: How a table's columns are encoded, and its model's weights. A script's model is a state dict.
PREPROCESSING, MODEL, STATE_DICT = "preprocessing.json", "model.npz", "model.pt"
#: What ``driftsync report`` writes. It is removed when the run that it describes is replaced.
REPORT = "report.html"
#: A folder of files that replace those of the same names, and are still to be moved up.
COMMIT = ".commit"


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Blame this file for the errors that parsing its contents raises."""
    try:
        yield
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror or error}") from error
    except (ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged or cut off: {cause}") from error


class RunReader:
    """Reads a run directory in one of ``formats``. Whatever is wrong raises `InputError`."""

    def __init__(
        self, directory: str | os.PathLike[str], formats: Iterable[Format] = (TABLE_RUN,)
    ) -> None:
        self.directory = Path(directory)
        if not self.directory.exists():
            raise InputError(f"there is no run directory {self.directory}")
        if not self.has(RUN):
            raise InputError(f"{self.directory} isn't a run directory: it has no {RUN}")
        #: The contents of run.json.
        self.run = self.read_json(RUN)
        found = [one for one in _CONTENTS if one.matches(self.run, self.directory)]
        if not found:
            raise InputError(f"{self.directory} isn't a run directory: its {RUN} isn't driftsync's")
        (self.format,) = found
        if self.format not in formats:
            raise InputError(f"{self.directory} holds {_CONTENTS[self.format]}")

    def has(self, name: str) -> bool:
        return (self.directory / COMMIT / name).is_file() or (self.directory / name).is_file()

    def read_json(self, name: str) -> Any:
        with self.reading(name), self._open(name) as file:
            return json.load(file)

    def read_lines(self, name: str) -> Iterator[Any]:
        with self.reading(name), self._open(name) as lines:
            yield from map(json.loads, lines)

    def read_log(self, name: str) -> list[Any]:
        """The whole lines of a file that a run appends to. A kill may have cut the last one."""
        if not self.has(name):
            return []
        with self.reading(name), self._open(name) as file:
            *lines, _ = file.read().split(b"\n")
            return [json.loads(line) for line in lines if line.strip()]

    def read_arrays(self, name: str) -> dict[str, np.ndarray]:
        with self.reading(name), self._open(name) as file:
            return dict(open_arrays(file))

    def reading(self, name: str) -> AbstractContextManager[None]:
        return reading(self.directory / name)

    def _open(self, name: str) -> IO[bytes]:
        """A writer may move the file up at any moment."""
        try:
            return (self.directory / COMMIT / name).open("rb")
        except FileNotFoundError:
            return (self.directory / name).open("rb")


class DirectoryWriter:
    """Writes a run directory, replacing each file atomically.

    Entering makes the folder and locks it, or raises `InputError`: do it before any real work.
    Leaving removes the folders that were made, if they are still empty. A writer that is
    ``joining`` saves the run that has the folder now.
    """

    def __init__(self, directory: str | os.PathLike[str], joining: bool = False) -> None:
        self.directory = Path(directory)
        self._joining = joining
        #: Where files go: the directory, or a folder in it.
        self._folder = self.directory
        self._created: list[Path] = []
        self._locks = ExitStack()

    def __enter__(self) -> Self:
        try:
            with ExitStack() as on_failure:
                on_failure.callback(self._release)
                self._open()
                on_failure.pop_all()
        except OSError as error:
            raise InputError(f"can't write to {self.directory}: {error.strerror}") from error
        return self

    def __exit__(self, *exception: object) -> None:
        self._release()

    def keep_directory(self) -> None:
        """Leave the directory there even if it is empty, for another process to write to."""
        self._created.clear()

    def path(self, name: str) -> Path:
        return self._folder / name

    def write_json(self, name: str, content: Any) -> None:
        with replacing(self._folder / name) as file:
            file.write(json.dumps(content, indent=1, default=_plain).encode() + b"\n")

    def write_arrays(self, name: str, arrays: Mapping[str, Any]) -> None:
        with replacing(self._folder / name) as file:
            np.savez(file, **arrays)

    def write_lines(self, name: str, contents: Iterable[Any]) -> None:
        with replacing(self._folder / name) as file:
            file.writelines(map(_line, contents))

    def append_line(self, name: str, content: Any) -> None:
        with (self._folder / name).open("ab") as file:
            file.write(_line(content))

    def _open(self) -> None:
        """Subclasses add their checks of what the directory holds."""
        if self.directory.exists() and not self.directory.is_dir():
            raise InputError(
                f"{parameter('out')} {self.directory} is a file: name a new or empty folder"
            )
        folders = self._folder, *self._folder.parents
        self._created = [folder for folder in folders if not folder.exists()]
        self.directory.mkdir(parents=True, exist_ok=True)
        self._locks.enter_context(run_lock(self.directory, self._joining))

    def _release(self) -> None:
        self._locks.close()
        for folder in self._created:
            with suppress(OSError):  # it holds something, or is gone
                folder.rmdir()


def _line(content: Any) -> bytes:
    return json.dumps(content, default=_plain).encode() + b"\n"


def as_plain(content: Any) -> Any:
    """``content`` as it would be read back from one of these files."""
    return json.loads(json.dumps(content, default=_plain))


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if callable(value):  # a user's safe function
        return f"{value.__module__}:{getattr(value, '__qualname__', type(value).__name__)}"
    raise TypeError(f"a {type(value).__name__} can't be saved as JSON")
