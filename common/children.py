"""Child processes of a Dask worker."""

from __future__ import annotations

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def allow_child_processes() -> None:
    """A Dask worker is a daemon, which `multiprocessing` allows no children. It stops being one."""
    multiprocessing.current_process().daemon = False


def allow_data_loader_workers() -> None:
    """Let a DataLoader start its processes as under plain ``python``.

    A Dask worker has inherited the start method "spawn", under which a dataset from a script or a
    notebook can't be sent.
    """
    if multiprocessing.parent_process():
        allow_child_processes()
        multiprocessing.set_start_method(None, force=True)


def start_python(function: Callable[..., None], *numbers: int, **options: Any) -> subprocess.Popen:
    """Call ``function(*numbers)`` in a new process group. The ``options`` are those of `Popen`."""
    name = function.__name__
    code = f"import sys; sys.path[:] = sys.argv[1:]; from {function.__module__} import {name}; "
    return subprocess.Popen(
        [sys.executable, "-c", f"{code}{name}(*{numbers})", *map(str, sys.path)],
        stdin=subprocess.PIPE,  # it closes when the parent dies
        start_new_session=True,  # so Ctrl-C doesn't reach it
        **options,
    )


def die_with_parent() -> None:
    """For the child to call, once it has read all that the parent writes to its stdin."""

    def watch(stdin: int) -> None:
        os.read(stdin, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, args=(os.dup(0),), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)


def kill_group(process: subprocess.Popen) -> None:
    """End the process, and any that it has started."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    assert process.stdin is not None
    with suppress(BrokenPipeError):
        process.stdin.close()
    process.wait()


def how_it_ended(process: subprocess.Popen) -> str:
    status = process.returncode
    return str(signal.strsignal(-status)) if status < 0 else f"exit status {status}"
