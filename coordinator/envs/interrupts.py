"""Holds Ctrl-C and SIGTERM back while a message is half sent or half read.

An exception at that point would lose the message, and the caller means to go on using the hosts.
"""

from __future__ import annotations

import _signal
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# The wrappers in `signal` convert to enums, which would cost a tenth of a small step.
_NUMBERS = (int(signal.SIGINT), int(signal.SIGTERM))
_MAIN = threading.main_thread().ident


class Interrupts:
    """A re-entrant context. The handlers run when it is left, or in `deliver`."""

    def __init__(self, enabled: bool) -> None:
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
        if self._held:
            with self.allowed():
                pass

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """Let signals through for a while. A handler may use the fleet."""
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
        """From another thread: meanwhile, the one that waits gets ``error`` as it would Ctrl-C."""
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
