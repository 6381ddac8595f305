"""Ctrl-C and SIGTERM: which processes get them, and when the main thread acts on them."""

from __future__ import annotations

import _signal
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

# The wrappers in `signal` convert to enums, which would cost a tenth of a small step.
_NUMBERS = (int(signal.SIGINT), int(signal.SIGTERM))
_MAIN = threading.main_thread().ident
#: The longest that the main thread waits before it looks for signals.
SLICE_SECONDS = 0.1


@contextmanager
def signals_as_interrupts() -> Iterator[None]:
    """Make SIGTERM act as Ctrl-C, and hear SIGINT in a shell's background job too."""
    with ExitStack() as undo:
        for number in _NUMBERS if takes_signals() else ():
            undo.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        yield


def takes_signals() -> bool:
    """Whether Python runs signals' handlers on this thread."""
    return threading.get_ident() == _MAIN


def shield_child_processes() -> None:
    """Keep Ctrl-C from the processes that this thread starts, even while they are starting."""
    from multiprocessing import resource_tracker

    if hasattr(signal, "pthread_sigmask"):
        resource_tracker.ensure_running()  # starting it later would clear the mask
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})


def leave_process_group() -> None:
    """From now on, a signal to the parent's process group leaves this process alone."""
    if os.name == "posix" and os.getpgrp() != os.getpid():
        os.setpgrp()


def wait_interruptibly(wait: Callable[[float], object], timeout: float | None = None) -> bool:
    """Call ``wait(seconds)`` until it returns something true. False if the time runs out first.

    The system may hand a signal to any thread. Python's handler then runs only once the main
    thread wakes, which one that waits on a lock with no time limit never does.
    """
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    while not wait(min(SLICE_SECONDS, max(0.0, deadline - time.monotonic()))):
        if time.monotonic() >= deadline:
            return False
    return True


class Interrupts:
    """A re-entrant context that holds signals back, so that no message is left half sent or read.

    The handlers run when it is left, or in `deliver`.
    """

    def __init__(self, enabled: bool = True) -> None:
        self._enabled = enabled
        self._depth = 0
        self._handlers: list[tuple[int, Any]] = []
        self._held: list[int | BaseException] = []

    def __enter__(self) -> None:
        if not self._depth:
            self._hold()
        self._depth += 1

    def __exit__(self, *exception: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._release()

    def deliver(self) -> None:
        """Run the handlers of the signals that were held back."""
        if self._held:
            with self.allowed():
                pass

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """Let signals through for a while. A handler may enter the context again."""
        depth, self._depth = self._depth, 0
        try:
            self._release()
            yield
        finally:
            self._depth = depth
            if depth:
                self._hold()

    @contextmanager
    def raising(self, error: BaseException) -> Iterator[None]:
        """From another thread, interrupt the one inside this context with ``error``."""
        self._held.append(error)
        try:
            yield
        finally:
            self._held.clear()

    def _hold(self) -> None:
        if self._enabled and threading.get_ident() == _MAIN:
            for number in _NUMBERS:
                if callable(_signal.getsignal(number)):
                    self._handlers.append((number, _signal.signal(number, self._note)))

    def _release(self) -> None:
        while self._handlers:
            _signal.signal(*self._handlers.pop())
        while self._held:
            if isinstance(held := self._held.pop(0), BaseException):
                raise held
            signal.raise_signal(held)

    def _note(self, number: int, frame: object) -> None:
        self._held.append(number)
