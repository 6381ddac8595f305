"""The directory of a run, whose files are replaced all together or not at all.

A run writes into a hidden draft folder inside the directory. Renaming the draft to ``.commit``
is the one step that makes it count; its files then move up, one at a time. Readers look in
``.commit`` first, so a crash at any point leaves the earlier run or the new one. The directory
itself is never renamed or emptied: it may be a mount point, and may hold the user's own files.

The checkpoint lies beside these files, and is replaced on its own. It names the draft that has
its rounds, which is kept so that the run can be resumed.
"""

from __future__ import annotations

import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from ....common.atomic import DRAFT, claimed, sync_folder
from ....common.errors import InputError
from ....common.folder_lock import lasting_names
from ....common.formats import Format
from ....common.parameters import parameter
from ....common.run_directory import (
    COMMIT,
    REPORT,
    ROUNDS,
    RUN,
    TABLE_RUN,
    DirectoryWriter,
    RunReader,
)
from .checkpoint import CHECKPOINT_FILE, CheckpointError, read_checkpoint

#: In run.json and a checkpoint's notes, what a run has in common with those that resume it.
LINEAGE = "lineage"


class RunWriter(DirectoryWriter):
    """Writes into a draft. Leaving the context without `commit` leaves things as they were.

    After `commit`, each write replaces its one file in the directory.
    """

    def __init__(
        self, directory: str | os.PathLike[str], format: Format = TABLE_RUN, joining: bool = False
    ) -> None:
        super().__init__(directory, joining)
        self._format = format
        self.lineage = uuid.uuid4().hex[:12]
        self._folder = self._draft

    @property
    def _draft(self) -> Path:
        return self.directory / f"{DRAFT}{self.lineage}"

    def earlier_run(self) -> RunReader:
        """The run that the directory holds. Raises `InputError` if it has none of this kind."""
        return RunReader(self.directory, [self._format])

    def __exit__(self, *exception: object) -> None:
        self._locks.close()
        self._tidy()
        super().__exit__(*exception)

    def _open(self) -> None:
        if self.directory.is_dir():
            self._check()
        super()._open()
        self._tidy()
        self._claim(self._draft)

    def _claim(self, draft: Path) -> None:
        """Keep the draft from being tidied away by another writer that saves the same run."""
        draft.mkdir(exist_ok=True)
        self._locks.enter_context(claimed(draft))

    def take_over(self, lineage: str) -> None:
        """Go on in the draft of the run that is resumed, in place of this writer's empty one."""
        if not (isinstance(lineage, str) and lineage.isalnum()):
            raise InputError(f"{self.directory / CHECKPOINT_FILE} is damaged: it names no draft")
        draft = self.directory / f"{DRAFT}{lineage}"
        self._claim(draft)
        self._draft.rmdir()
        self.lineage, self._folder = lineage, draft
        for file in draft.iterdir():
            if file.name != ROUNDS:
                file.unlink()

    def _tidy(self) -> None:
        """Delete this writer's draft and killed writers' drafts, except the checkpoint's."""
        others = {path for path in self.directory.glob(f"{DRAFT}*") if path.is_dir()}
        if not others:
            return
        try:
            needed = self._draft_to_resume()
        except CheckpointError:  # a good copy of it may yet be put back
            needed, others = None, set()
        if self._draft != needed:
            shutil.rmtree(self._draft, ignore_errors=True)
        for draft in others - {needed}:
            with suppress(OSError), claimed(draft) as abandoned:  # a live writer holds its lock
                if abandoned:
                    shutil.rmtree(draft)

    def _draft_to_resume(self) -> Path | None:
        """The draft with the rounds of the checkpoint's run, unless that run has been saved."""
        if (saved := read_checkpoint(self.directory)) is None:
            return None
        with suppress(InputError):
            if self.earlier_run().run.get("id") == saved.heading.run_id:
                return None
        draft = self.directory / f"{DRAFT}{saved.heading.notes.get(LINEAGE)}"
        return draft if (draft / ROUNDS).exists() else None

    def _check(self) -> None:
        names = lasting_names(self.directory)
        saved = None if RUN in names else read_checkpoint(self.directory)
        if saved and LINEAGE in saved.heading.notes:  # a first run that hasn't ended
            return
        if names - {CHECKPOINT_FILE}:
            try:
                self.earlier_run()
            except InputError as error:
                raise InputError(
                    f"{parameter('out')} must be new, empty or an earlier run; {error}"
                ) from None

    def commit(self) -> None:
        """Make what has been written the directory's run, in place of any earlier one."""
        with (self._draft / ROUNDS).open("ab") as lines:
            os.fsync(lines.fileno())
        sync_folder(self._draft)
        self._move_up()  # what a crash left half done
        (self.directory / REPORT).unlink(missing_ok=True)
        self._draft.rename(self.directory / COMMIT)
        self._folder = self.directory
        self._move_up()

    def _move_up(self) -> None:
        pending = self.directory / COMMIT
        if pending.exists():
            sync_folder(self.directory)
            for file in list(pending.iterdir()):
                file.replace(self.directory / file.name)
            pending.rmdir()
            sync_folder(self.directory)
