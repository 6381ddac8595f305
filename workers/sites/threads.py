"""One thread of BLAS and torch for each site, since sites are already parallel."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_sites = 0
_undo = ExitStack()


@lru_cache(maxsize=1)
def _libraries(modules: int) -> ThreadpoolController:
    """Finding them takes milliseconds, and only an import can change the answer."""
    return ThreadpoolController()


@contextmanager
def single_threaded() -> Iterator[None]:
    """The limits are process-wide, so they last until the process's last site has ended."""
    global _sites
    with _lock:
        _sites += 1
        _undo.enter_context(_libraries(len(sys.modules)).limit(limits=1))
        if torch := sys.modules.get("torch"):
            _undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
    try:
        yield
    finally:
        with _lock:
            _sites -= 1
            if not _sites:
                _undo.close()
