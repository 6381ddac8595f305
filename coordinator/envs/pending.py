"""Steps that were sent, and that the caller collects later."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import islice

from gymnasium.error import AlreadyPendingCallError, NoAsyncCallError

from ...common.settings import whole_number
from ...workers.envs.batches import Tree
from ...workers.envs.slot import Step
from .calls import Call
from .dispatch import Dispatcher
from .errors import name_envs
from .steps import each_step


class PendingSteps:
    """The state behind `EnvFleet.send`, `receive` and `receive_ready`."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.indices: set[int] = set()
        self._dispatcher = dispatcher
        self._call = Call("in step", eager=True)
        self._ready: dict[int, Step] = {}  # in the order of their arrival

    def check_idle(self, indices: Sequence[int]) -> None:
        if self.indices and (busy := self.indices.intersection(indices)):
            raise AlreadyPendingCallError(
                f"a step was sent to {name_envs(busy)} and not yet received", "step"
            )

    def send(self, operation: str, indices: tuple[int, ...], actions: Tree) -> None:
        with self._dispatcher.interrupts:
            if errors := self._call.errors:  # of a restart that failed while they were idle
                for index in indices:
                    errors.pop(index, None)
            self._dispatcher.send(self._call, operation, indices, actions)
            self.indices.update(indices)

    def receive(self, indices: Sequence[int], timeout: float | None) -> list[Step]:
        """Wait for these steps. If one has failed, the others can still be received."""
        if idle := set(indices) - self.indices:
            raise NoAsyncCallError(f"no step was sent to {name_envs(idle)}", "step")

        def answered() -> bool:
            ready, errors = self._arrivals(), self._call.errors
            return all(i in ready for i in indices) or not errors.keys().isdisjoint(indices)

        self._dispatcher.wait(answered, timeout)
        return self._pop(indices)

    def first_ready(self, n: int, timeout: float | None) -> tuple[list[int], list[Step]]:
        if whole_number("n", n, 1) > len(self.indices):
            raise NoAsyncCallError(f"{n} steps were asked for, of {len(self.indices)} sent", "step")
        self._dispatcher.wait(lambda: len(self._arrivals()) >= n or self._failed(), timeout)
        indices = list(self._failed() or islice(self._ready, n))
        return indices, self._pop(indices)

    def _failed(self) -> Collection[int]:
        errors = self._call.errors
        return errors and self.indices.intersection(errors)

    def _arrivals(self) -> dict[int, Step]:
        if rows := self._call.rows:
            self._ready.update(each_step(rows))
            rows.clear()
        return self._ready

    def _pop(self, indices: Sequence[int]) -> list[Step]:
        if errors := self._call.errors:
            failed = Call("in step", errors={i: errors.pop(i) for i in indices if i in errors})
            self.indices.difference_update(failed.errors)
            failed.check()
        self.indices.difference_update(indices)
        return [self._ready.pop(index) for index in indices]
