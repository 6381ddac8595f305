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
    """The loaded thread pools. Finding them is slow, so it is redone only after an import."""
    return ThreadpoolController()


@contextmanager
def single_threaded() -> Iterator[None]:
    """Limit the thread pools. That is process-wide, so it lasts until the last user leaves."""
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
