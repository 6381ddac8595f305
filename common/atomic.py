"""Files that are replaced whole or not at all, and folders that one process holds at a time."""

from __future__ import annotations

import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

#: How the name of anything half written begins.
DRAFT = ".draft-"


@contextmanager
def replacing(path: Path, prefix: str = DRAFT) -> Iterator[IO[bytes]]:
    """A file that takes the place of ``path`` once it is whole and on disk."""
    partial = path.with_name(f"{prefix}{uuid.uuid4().hex[:12]}")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Put the folder's renames on disk."""
    with suppress(OSError):  # Windows and some network file systems can't
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def claimed(folder: Path) -> Iterator[bool]:
    """Hold a folder until the context or the process ends. Gives False where locks don't work.

    Raises `BlockingIOError` if someone else holds it.
    """
    if sys.platform == "win32":
        yield False
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        locked = True
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:  # some network file systems
            locked = False
        yield locked
    finally:
        os.close(descriptor)
