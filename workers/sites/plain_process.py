"""Making a Dask worker's process fit for code that was written for a plain ``python``."""

from __future__ import annotations

import multiprocessing
from collections.abc import Iterator
from contextlib import contextmanager


def allow_child_processes() -> None:
    """Let a DataLoader start its workers, in the platform's usual way.

    A Dask worker is a daemon, which `multiprocessing` allows no children. It has also inherited
    the start method "spawn", under which a dataset from a script or a notebook can't be sent.
    """
    if multiprocessing.parent_process():
        multiprocessing.current_process().daemon = False
        multiprocessing.set_start_method(None, force=True)


@contextmanager
def as_a_plain_process() -> Iterator[None]:
    allow_child_processes()
    yield
