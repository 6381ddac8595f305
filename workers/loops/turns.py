"""Taking turns between a user's loop and its site's protocol. Each expects to call the other.

On Dask the loop runs in the task's thread, and its optimiser's hook runs the site's event loop up
to the next step. The simulator has one event loop for all sites, so there each loop has a thread,
which runs only while the simulator waits for it.
"""

from __future__ import annotations

import random
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import numpy as np

from ...common.signals import wait_interruptibly
from ..models import torch


class RunEnded(BaseException):
    """Ends a loop whose site has no further part in its run. ``except Exception`` lets it pass."""


class TaskTurns:
    """The turns of a site's task. See `Trainer.drive`."""

    def __init__(self, turns: Iterator[bool]) -> None:
        self._turns = turns
        self._is_for_step = False
        self._error: Exception | None = None

    def run(self, loop: Callable[[], None]) -> None:
        """Call ``loop`` when the site first needs it, and then serve the site to its end."""
        if self._next():
            with suppress(RunEnded):
                loop()
        while self._next():
            pass
        if self._error:
            raise self._error

    def resume_loop(self, for_step: bool) -> None:
        """The loop has had its turn already."""

    def await_step(self, after_step: bool) -> bool:
        """From the loop: wait until the site may take a step. False if it never will again."""
        if after_step and not self._next():
            return False
        while not self._is_for_step:
            if not self._next():
                return False
        return True

    def close(self) -> None:
        pass

    def _next(self) -> bool:
        try:
            self._is_for_step = next(self._turns)
        except StopIteration:
            return False
        except Exception as error:  # the site's own, which the user's handlers must not swallow
            self._error = error
            return False
        return True


class ThreadTurns:
    """The turns of a simulated site.

    Its loop has the global random generators to itself, as it would in a process of its own.
    """

    def __init__(self, loop: Callable[[], None], seed: tuple[int, int]) -> None:
        self._thread = threading.Thread(target=self._run, args=[loop], daemon=True)
        self._to_loop: SimpleQueue[bool | None] = SimpleQueue()  # as `_is_for_step`
        self._paused = threading.Event()
        self._is_for_step: bool | None = False  # None once the run is over
        self._error: BaseException | None = None
        self._generators = _seeded_generators(seed)
        self._has_returned = False

    def resume_loop(self, for_step: bool | None) -> None:
        """Let the loop run until it awaits a step, or returns. Raises what it raises."""
        if self._has_returned:
            return
        self._paused.clear()
        if self._thread.ident is None:
            self._thread.start()
        callers = _swap_generators(self._generators)
        self._to_loop.put(for_step)
        try:
            wait_interruptibly(self._paused.wait)
        finally:
            self._generators = _swap_generators(callers)
        if self._error:
            raise self._error

    def await_step(self, after_step: bool) -> bool:
        if after_step:
            self._pause()
        while self._is_for_step is False:
            self._pause()
        return bool(self._is_for_step)

    def close(self) -> None:
        if self._thread.is_alive():
            wait_interruptibly(self._paused.wait)  # Ctrl-C may have left it in a step
            self.resume_loop(None)
            self._thread.join()

    def _pause(self) -> None:
        if self._is_for_step is not None:
            self._paused.set()
            self._is_for_step = self._to_loop.get()

    def _run(self, loop: Callable[[], None]) -> None:
        self._is_for_step = self._to_loop.get()
        try:
            loop()
        except RunEnded:
            pass
        except BaseException as error:
            self._error = error
        self._has_returned = True
        self._paused.set()


def _seeded_generators(seed: tuple[int, int]) -> tuple[Any, ...]:
    first, second, third = np.random.SeedSequence(seed).generate_state(3).tolist()
    return (
        torch.Generator().manual_seed(first).get_state(),
        np.random.RandomState(second).get_state(legacy=False),
        random.Random(third).getstate(),
    )


def _swap_generators(states: tuple[Any, ...]) -> tuple[Any, ...]:
    before = torch.get_rng_state(), np.random.get_state(legacy=False), random.getstate()
    torch.set_rng_state(states[0])
    np.random.set_state(states[1])
    random.setstate(states[2])
    return before
