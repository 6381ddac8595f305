"""Keeping a folder to one run. The system releases the lock of a process that dies."""

from __future__ import annotations

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .atomic import DRAFT, lock_descriptor
from .errors import InputError

#: NFS locks a file between machines, but a folder only within one.
_LOCK_FILE = ".driftsync.lock"


def lasting_names(folder: Path) -> set[str]:
    """What the folder holds, apart from its lock and whatever is half written."""
    names = (entry.name for entry in folder.iterdir())
    return {name for name in names if name != _LOCK_FILE and not name.startswith(DRAFT)}


@contextmanager
def run_lock(folder: Path, joining: bool = False, holder: str | None = None) -> Iterator[None]:
    """Hold the folder for a run, or raise `InputError` at once if another run has it.

    The other parts of the same run are ``joining``, from any process. A refusal says that the run
    is going on in the first one's process, or as the ``holder`` describes it. Where the file system
    has no locks, nothing is refused.
    """
    if sys.platform == "win32":
        yield
        return
    path = folder / _LOCK_FILE
    while True:
        with lock_descriptor(path, os.O_RDWR | os.O_CREAT) as descriptor:
            _take(descriptor, folder, joining, holder)
            if not _is_at(descriptor, path):  # its last holder has just deleted it
                continue
            with suppress(OSError):  # it is another user's, who has done this
                os.fchmod(descriptor, 0o666)  # so that whoever shares the folder can resume
            pid = os.getpid()
            try:
                yield
            finally:
                if os.getpid() == pid:  # and not a fork of it
                    _delete_if_last(descriptor, path)
            return


def _take(descriptor: int, folder: Path, joining: bool, holder: str | None) -> None:
    """A run's parts share the lock. The first makes sure, for a moment, that it is alone."""
    import fcntl

    try:
        if not joining:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        if holder or not joining:
            holder = holder or f"in process {os.getpid()} on {socket.gethostname()}"
            os.ftruncate(descriptor, 0)
            os.write(descriptor, holder.encode())
    except BlockingIOError:
        holder = os.read(descriptor, 200).decode(errors="replace") or "in another process"
        raise InputError(
            f"the run in {folder} is still going, {holder}. End it first, or use another folder"
        ) from None
    except OSError:  # there are no locks here, or no room for the holder's name
        pass


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def _delete_if_last(descriptor: int, path: Path) -> None:
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return
    except OSError:  # there are no locks here
        pass
    with suppress(OSError):  # the folder has gone, or can no longer be written to
        path.unlink()
