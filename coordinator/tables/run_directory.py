"""A run directory's files: JSON and NumPy arrays, replaced all together or not at all.

A run writes into a hidden draft folder inside the directory. Renaming the draft to ``.commit``
is the one step that makes it count; its files then move up, one at a time. Readers look in
``.commit`` first, so a crash at any point leaves the earlier run or the new one. The directory
itself is never renamed or emptied: it may be a mount point, and may hold the user's own files.

The checkpoint lies beside these files, and is replaced on its own. It names the draft that has
its rounds, which is kept for ``--resume``.
"""

from __future__ import annotations

import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from ...workers.tables.errors import InputError
from ..atomic import DRAFT, replacing, sync_folder
from ..learning import checkpoint
from .drafts import claimed, remove_abandoned

FORMAT, VERSION = "driftsync-run", 1
POLICY_FORMAT = "driftsync-policy"
_KINDS = {
    FORMAT: "a model of a table: open it with load_run or `driftsync predict`",
    POLICY_FORMAT: "a policy: open it with load_policy or `driftsync evaluate`",
}

#: Known before training starts.
RUN, PREPROCESSING = "run.json", "preprocessing.json"
#: What training makes.
MODEL, ROUNDS, RESULT = "model.npz", "rounds.jsonl", "result.json"
#: What ``driftsync report`` writes. It goes when the run that it describes does.
REPORT = "report.html"

#: In run.json and a checkpoint's notes, what a run has in common with those that resume it.
LINEAGE = "lineage"

_COMMIT = ".commit"


class RunReader:
    """Reads a run directory. Whatever is wrong with it raises `InputError`."""

    format, version = FORMAT, VERSION

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.directory = Path(directory)
        if not self.directory.exists():
            raise InputError(f"there is no run directory {self.directory}")
        if not self._find(RUN).is_file():
            raise InputError(f"{self.directory} isn't a run directory: it has no {RUN}")
        #: The contents of run.json.
        self.run = self.read_json(RUN)
        found = str(self.run.get("format")) if isinstance(self.run, dict) else None
        if found != self.format and found in _KINDS:
            raise InputError(f"{self.directory} holds {_KINDS[found]}")
        if found != self.format:
            raise InputError(f"{self.directory} isn't a run directory: its {RUN} isn't driftsync's")
        with self.reading(RUN):
            newer = self.run["version"] > self.version
        if newer:
            raise InputError(
                f"{self.directory} has format version {self.run['version']}, and this driftsync "
                f"reads up to {self.version}: upgrade driftsync"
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
        self.lineage = uuid.uuid4().hex[:12]
        self._folder = self._draft
        self._created: list[Path] = []
        self._claim = ExitStack()

    @property
    def _draft(self) -> Path:
        return self.directory / f"{DRAFT}{self.lineage}"

    def __enter__(self) -> Self:
        try:
            self._check()
            self._created = [folder for folder in self._draft.parents if not folder.exists()]
            self._tidy()
            self._draft.mkdir(parents=True)
            self._claim.enter_context(claimed(self._draft))
        except OSError as error:
            raise InputError(f"can't write to {self.directory}: {error.strerror}") from error
        return self

    def __exit__(self, *exception: object) -> None:
        self._claim.close()
        self._tidy()
        with suppress(OSError):  # the first folder that holds something stays, with its parents
            for folder in self._created:
                folder.rmdir()

    def take_over(self, lineage: str) -> None:
        """Go on in the draft of the run that is resumed, in place of this writer's empty one."""
        if not (isinstance(lineage, str) and lineage.isalnum()):
            raise InputError(f"{self.directory / checkpoint.FILE} is damaged: it names no draft")
        draft = self.directory / f"{DRAFT}{lineage}"
        draft.mkdir(exist_ok=True)
        try:
            self._claim.enter_context(claimed(draft))
        except BlockingIOError:
            raise InputError(f"the run in {self.directory} is still going") from None
        self._draft.rmdir()
        self.lineage, self._folder = lineage, draft
        for file in draft.iterdir():
            if file.name != ROUNDS:
                file.unlink()

    def keep_directory(self) -> None:
        """Leave the directory there even if it is empty, for another process to write to."""
        self._created.clear()

    def _tidy(self) -> None:
        """Remove this writer's draft and those of killed ones, but for the checkpoint's."""
        others = {path for path in self.directory.glob(f"{DRAFT}*") if path.is_dir()}
        if not others:
            return
        try:
            needed = self._draft_to_resume()
        except checkpoint.CheckpointError:  # a good copy of it may yet be put back
            needed, others = None, set()
        if self._draft != needed:
            shutil.rmtree(self._draft, ignore_errors=True)
        remove_abandoned(draft for draft in others if draft != needed)

    def _draft_to_resume(self) -> Path | None:
        """The draft with the rounds of the checkpoint's run, unless that run has been saved."""
        if (saved := checkpoint.read_checkpoint(self.directory)) is None:
            return None
        with suppress(InputError):
            if RunReader(self.directory).run.get("id") == saved.heading.run_id:
                return None
        draft = self.directory / f"{DRAFT}{saved.heading.notes.get(LINEAGE)}"
        return draft if (draft / ROUNDS).exists() else None

    def _check(self) -> None:
        if not self.directory.exists():
            return
        if not self.directory.is_dir():
            raise InputError(f"--out {self.directory} is a file: name a new or empty folder")
        names = {entry.name for entry in self.directory.iterdir()}
        saved = None if RUN in names else checkpoint.read_checkpoint(self.directory)
        if saved and LINEAGE in saved.heading.notes:  # a first run that hasn't ended
            return
        if any(name != checkpoint.FILE and not name.startswith(DRAFT) for name in names):
            try:
                RunReader(self.directory)
            except InputError as error:
                raise InputError(f"--out must be new, empty or an earlier run; {error}") from None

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

    def commit(self) -> None:
        """Make what has been written the directory's run, in place of any earlier one."""
        with (self._draft / ROUNDS).open("ab") as lines:
            os.fsync(lines.fileno())
        sync_folder(self._draft)
        self._move_up()  # what a crash left half done
        (self.directory / REPORT).unlink(missing_ok=True)
        self._draft.rename(self.directory / _COMMIT)
        self._folder = self.directory
        self._move_up()

    def _move_up(self) -> None:
        pending = self.directory / _COMMIT
        if pending.exists():
            sync_folder(self.directory)
            for file in list(pending.iterdir()):
                file.replace(self.directory / file.name)
            pending.rmdir()
            sync_folder(self.directory)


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
