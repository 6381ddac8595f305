"""Calls to all of a fleet's environments at once, as vector environments make them."""

from __future__ import annotations

import multiprocessing
from typing import Any

import numpy as np
from gymnasium.error import AlreadyPendingCallError, ClosedEnvironmentError, NoAsyncCallError

from ...workers.envs import Tree, batches
from .calls import Call
from .fleet import EnvFleet

#: Observations, rewards, terminations, truncations, and pairs of an index and its info.
RawStep = tuple[Any, np.ndarray, np.ndarray, np.ndarray, list[tuple[int, dict[str, Any]]]]


class _WaitTimeoutError(multiprocessing.TimeoutError, TimeoutError):
    """`AsyncVectorEnv` raises the first, and most callers expect the second."""


class VectorCalls:
    """Starts one call at a time, and batches its results. `SB3VecEnv` shares `DaskVectorEnv`'s."""

    def __init__(self, fleet: EnvFleet) -> None:
        self.fleet = fleet
        #: The call that an ``_async`` method started, after its kind: "reset", "step" or "call".
        self.pending: tuple[str, Call] | None = None
        self._n = len(fleet)
        self._space = fleet.observation_spaces[0]
        self._buffer: Tree = None

    def check_idle(self, method: str) -> None:
        if self.fleet.closed:
            raise ClosedEnvironmentError(f"{method} was called after close()")
        if self.pending:
            kind = self.pending[0]
            raise AlreadyPendingCallError(
                f"{method} was called while a {kind} is pending: call {kind}_wait first", kind
            )
        if len(self.fleet._active) < self._n:
            raise ValueError("a vector environment needs the whole fleet: call fleet.resume()")

    def start(self, call: Call, operation: str, arguments: Tree) -> Call:
        return self.fleet._start(call, operation, self.fleet._all, arguments)

    def take_pending(self, kind: str) -> Call:
        if self.fleet.closed:
            raise ClosedEnvironmentError(f"{kind}_wait was called after close()")
        if not self.pending or self.pending[0] != kind:
            raise NoAsyncCallError(f"{kind}_wait was called without a {kind}_async before", kind)
        call, self.pending = self.pending[1], None
        return call

    def finish(self, call: Call, timeout: float | None = None) -> None:
        try:
            self.fleet._dispatcher.finish(call, timeout)
        except TimeoutError as error:
            if timeout is None:  # a signal's handler raised it
                raise
            raise _WaitTimeoutError(f"{error}, so the call was given up") from None
        call.check()

    def values(self, call: Call, timeout: float | None = None) -> tuple[Any, ...]:
        self.finish(call, timeout)
        return tuple(call.values[index] for index in range(self._n))

    def steps(self, call: Call, timeout: float | None = None, copy: bool = True) -> RawStep:
        """Wait for a reset or a step. Without ``copy``, its observations overwrite the last."""
        self.finish(call, timeout)
        n, parts = self._n, call.rows
        observations = None if copy else self._buffer
        if observations is None:
            observations = batches.like(parts[0].observations, n)
            if not copy:
                self._buffer = observations
        rewards, endings = np.empty(n), np.empty((2, n), np.bool_)
        infos: list[tuple[int, dict[str, Any]]] = []
        for part in parts:
            where = batches.as_where(part.indices)
            batches.put(observations, where, part.observations)
            rewards[where] = part.rewards
            endings[:, where] = part.endings
            if part.infos:
                infos += zip(part.indices, part.infos, strict=True)
        return batches.to_batch(self._space, observations), rewards, endings[0], endings[1], infos
