"""Telling the draft folders of live commands from those that killed ones left."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def claimed(draft: Path) -> Iterator[bool]:
    """Hold a folder until the context or the process ends. Gives False where locks don't work.

    Raises `BlockingIOError` if someone else holds it.
    """
    if sys.platform == "win32":
        yield False
        return
    import fcntl

    descriptor = os.open(draft, os.O_RDONLY)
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


def remove_abandoned(drafts: Iterable[Path]) -> None:
    for draft in drafts:
        with suppress(OSError), claimed(draft) as abandoned:
            if abandoned:
                shutil.rmtree(draft)
