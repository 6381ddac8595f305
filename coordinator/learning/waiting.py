"""Long waits that Ctrl-C can end."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

_SLICE_SECONDS = 0.1


def wait_interruptibly(wait: Callable[[float], object], timeout: float | None = None) -> bool:
    """Call ``wait(seconds)`` until it returns something true. False if the time runs out first.

    The system may hand a signal to any thread. Python's handler then runs only once the main
    thread wakes, which one that waits on a lock with no time limit never does.
    """
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    while not wait(min(_SLICE_SECONDS, max(0.0, deadline - time.monotonic()))):
        if time.monotonic() >= deadline:
            return False
    return True
