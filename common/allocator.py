"""How much freed memory glibc's ``malloc`` keeps for the next allocation."""

from __future__ import annotations

import ctypes
import os
import platform

#: The most that glibc would choose by itself. Dask starts its workers with a trim threshold of
#: 64 kB, which also holds the other at 128 kB. Every large array is then faulted in afresh.
TRIM_THRESHOLD, MMAP_THRESHOLD = 64 << 20, 32 << 20
# From malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def undo_eager_trimming() -> None:
    """Raise this process's thresholds for good, if it was started with a lower one."""
    given = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if given.isdecimal() and int(given) < TRIM_THRESHOLD and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, TRIM_THRESHOLD)
        mallopt(_M_MMAP_THRESHOLD, MMAP_THRESHOLD)
