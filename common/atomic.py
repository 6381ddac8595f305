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

#: The open descriptors of `lock_descriptor`.
_locks: set[int] = set()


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

    with lock_descriptor(folder, os.O_RDONLY) as descriptor:
        locked = True
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:  # some network file systems
            locked = False
        yield locked


@contextmanager
def lock_descriptor(path: Path, flags: int) -> Iterator[int]:
    """A descriptor to lock. A forked child lets go of it, so the lock ends with this process."""
    _locks.add(descriptor := os.open(path, flags, 0o666))
    try:
        yield descriptor
    finally:
        _locks.discard(descriptor)
        os.close(descriptor)


def _let_go_of_locks() -> None:
    if _locks:
        with open(os.devnull) as nothing:
            for descriptor in _locks:
                os.dup2(nothing.fileno(), descriptor, inheritable=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go_of_locks)
