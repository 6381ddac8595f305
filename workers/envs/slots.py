"""The environments of a host: in its own thread, or each in a child process."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from multiprocessing.connection import wait
from typing import Any, NamedTuple

from ...common.children import allow_child_processes
from .child import SlotProcess
from .failures import HUNG, RAISED, Failure, raised
from .slot import Slot

logger = logging.getLogger(__name__)

Arguments = Iterable[tuple[Any, ...]]

_CHECK_SECONDS = 0.25
_CLOSE_SECONDS = 10.0


class SlotResults(NamedTuple):
    #: The environments that succeeded, in the order given, and their results.
    indices: Sequence[int]
    results: list[Any]
    failures: list[Failure]


class ThreadSlots:
    """Runs one environment after the other."""

    parallel = False

    def __init__(self, report: Callable[[int, BaseException], Failure] = raised) -> None:
        allow_child_processes()
        self._slots: dict[int, Slot] = {}
        self._report = report

    def build(
        self, indices: Sequence[int], arguments: Arguments, timeout: Any = None
    ) -> SlotResults:
        """Build environments. An existing one is replaced only if its successor can be built."""
        fresh = {index: Slot() for index in indices}
        built = self._run(fresh, "build", indices, arguments)
        _log_unclosed(self.close([index for index in built.indices if index in self._slots]))
        self._slots.update((index, fresh[index]) for index in built.indices)
        return built

    def run(
        self, operation: str, indices: Sequence[int], arguments: Arguments, timeout: Any = None
    ) -> SlotResults:
        return self._run(self._slots, operation, indices, arguments)

    def close(self, indices: Sequence[int] | None = None) -> SlotResults:
        indices = list(self._slots) if indices is None else indices
        closing = {index: self._slots.pop(index) for index in indices}
        return self._run(closing, "close", indices, [()] * len(indices))

    def _run(
        self, slots: dict[int, Slot], operation: str, indices: Sequence[int], arguments: Arguments
    ) -> SlotResults:
        method, results, failures = getattr(Slot, operation), [], []
        for index, given in zip(indices, arguments, strict=True):
            try:
                results.append(method(slots[index], *given))
            except KeyboardInterrupt:  # the caller's, if the host is inline
                raise
            except BaseException as error:
                failures.append(self._report(index, error) if index in slots else _absent(index))
        if failures:
            failed = {failure.env for failure in failures}
            indices = [index for index in indices if index not in failed]
        return SlotResults(indices, results, failures)


class ProcessSlots:
    """Runs the environments at the same time. Threads may `run` different ones at once."""

    parallel = True

    def __init__(self, variables: Mapping[str, str], wanted: Callable[[], bool]) -> None:
        self._children: dict[int, SlotProcess] = {}
        self._variables = variables
        #: False once nobody waits for the answers.
        self._wanted = wanted

    def build(
        self, indices: Sequence[int], arguments: Arguments, timeout: float | None = None
    ) -> SlotResults:
        fresh: dict[int, SlotProcess] = {}
        try:
            for index in indices:
                fresh[index] = SlotProcess(index, self._variables)
            built = self._run(fresh, "build", indices, arguments, timeout, self._wanted)
            _log_unclosed(self.close([index for index in built.indices if index in self._children]))
            self._children.update((index, fresh.pop(index)) for index in built.indices)
        finally:
            for child in fresh.values():
                child.kill()
        return built

    def run(
        self,
        operation: str,
        indices: Sequence[int],
        arguments: Arguments,
        timeout: float | None = None,
    ) -> SlotResults:
        return self._run(self._children, operation, indices, arguments, timeout, self._wanted)

    def close(self, indices: Sequence[int] | None = None) -> SlotResults:
        indices = list(self._children) if indices is None else indices
        closing = {index: self._children.pop(index) for index in indices}
        running = [index for index in indices if closing[index].running]
        try:
            nothing = [()] * len(running)
            return self._run(closing, "close", running, nothing, _CLOSE_SECONDS, lambda: True)
        finally:
            for child in closing.values():
                child.kill()

    def _run(
        self,
        children: dict[int, SlotProcess],
        operation: str,
        indices: Sequence[int],
        arguments: Arguments,
        timeout: float | None,
        wanted: Callable[[], bool],
    ) -> SlotResults:
        answers: dict[int, Any] = {}
        busy: set[Any] = set()
        for index, given in zip(indices, arguments, strict=True):
            if index in children:
                children[index].begin(operation, given)
                busy.add(children[index])
            else:
                answers[index] = _absent(index)
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while busy:
            left = deadline - time.monotonic()
            ready: list[Any] = wait(busy, max(0, min(left, _CHECK_SECONDS)))
            # A process that the environment started may hold a dead child's connection open.
            ready = ready or [child for child in busy if not child.running]
            answers.update((child.index, child.finish()) for child in ready)
            busy.difference_update(child for child in ready if not child.unanswered)
            if not ready and (left <= 0 or not wanted()):
                for child in busy:
                    child.kill()
                    answers[child.index] = Failure(child.index, HUNG, f"no answer in {timeout} s")
                break
        failures = [a._replace(env=i) for i, a in answers.items() if isinstance(a, Failure)]
        for failure in failures:
            if failure.kind != RAISED and failure.env in children:
                children.pop(failure.env).kill()
        done = [index for index in indices if not isinstance(answers[index], Failure)]
        return SlotResults(done, [answers[index] for index in done], failures)


def _absent(index: int) -> Failure:
    return Failure(index, RAISED, "it isn't there: it was lost, or couldn't be built")


def _log_unclosed(closed: SlotResults) -> None:
    """Log the replaced environments that didn't close. The build has succeeded all the same."""
    for failure in closed.failures:
        logger.warning("The replaced environment %d didn't close: %s", failure.env, failure.summary)
