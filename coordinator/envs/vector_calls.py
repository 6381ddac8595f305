"""Calls to all of a fleet's environments at once, as vector environments make them."""

from __future__ import annotations

import multiprocessing
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from gymnasium.error import AlreadyPendingCallError, ClosedEnvironmentError, NoAsyncCallError

from ...workers.envs import Tree, batches
from ...workers.envs.slot import Description
from ...workers.envs.step_batch import OUTCOME, StepBatch
from .calls import Call
from .fleet import EnvFleet
from .infos import vector_infos
from .steps import checked_mask, seeds

#: Observations, rewards, terminations, truncations, and the hosts' replies, which have the infos.
RawStep = tuple[Any, np.ndarray, np.ndarray, np.ndarray, list[StepBatch]]
VectorStep = tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[Any, Any]]

_indices = attrgetter("indices")


class _WaitTimeoutError(multiprocessing.TimeoutError, TimeoutError):
    """`AsyncVectorEnv` raises the first, and most callers expect the second."""


def while_pending(method: str, kind: str) -> str:
    return f"Calling `{method}` while waiting for a pending call to `{kind}` to complete."


def _closed(method: str) -> ClosedEnvironmentError:
    return ClosedEnvironmentError(f"Trying to operate by `{method}`, after a call to `close()`.")


class VectorCalls:
    """Starts one call at a time, and batches its results. `SB3VecEnv` shares `DaskVectorEnv`'s."""

    def __init__(self, fleet: EnvFleet) -> None:
        self.fleet = fleet
        #: The call that an ``_async`` method started, after its kind: "reset", "step" or "call".
        self.pending: tuple[str, Call] | None = None
        self._n = len(fleet)
        self._space = fleet.observation_spaces[0]
        self._buffer: Tree = None

    def descriptions(self) -> list[Description]:
        """One for each of the vector environment's members."""
        return self.fleet._descriptions

    def action_rows(self, actions: Tree) -> Tree:
        """The members' actions, with a row for each environment of the fleet."""
        return actions

    def frames(self, rendered: tuple[Any, ...]) -> tuple[Any, ...]:
        return rendered

    def check_idle(self, method: str) -> None:
        """The errors have `AsyncVectorEnv`'s words, which callers may be matching."""
        if self.fleet.closed:
            raise _closed(method)
        if self.pending:
            kind = self.pending[0]
            raise AlreadyPendingCallError(
                f"{while_pending(method, kind)} Call {kind}_wait first.", kind
            )
        if len(self.fleet._active) < self._n:
            raise ValueError("a vector environment needs the whole fleet: call fleet.resume()")

    def start(self, call: Call, operation: str, arguments: Tree) -> Call:
        return self.fleet._start(call, operation, self.fleet._all, arguments)

    def start_reset(self, seed: Any, options: dict[str, Any] | None) -> Call:
        each, call = seeds(seed, range(self._n)), Call("in reset")
        if options is None or "reset_mask" not in options:
            return self.start(call, "reset", [(own, options) for own in each])
        options = dict(options)
        mask = checked_mask(options.pop("reset_mask"), self._n)
        chosen, others = (tuple(np.flatnonzero(part).tolist()) for part in (mask, ~mask))
        self.fleet._start(call, "observe", others, [()] * len(others))
        return self.fleet._start(call, "reset", chosen, [(each[i], options) for i in chosen])

    def start_step(self, operation: str, actions: Tree) -> Call:
        return self.start(Call("in step", sharing=True), operation, actions)

    def step(self, operation: str, actions: Tree) -> Call:
        """As `start_step`, for a caller that waits for it at once."""
        fleet, call = self.fleet, None
        if type(actions) is np.ndarray and not fleet._pending.indices:
            call = fleet._dispatcher.step_all(operation, actions)
        return call or self.start_step(operation, actions)

    def take_pending(self, kind: str) -> Call:
        if self.fleet.closed:
            raise _closed(f"{kind}_wait")
        if not self.pending or self.pending[0] != kind:
            raise NoAsyncCallError(
                f"Calling `{kind}_wait` without any prior call to `{kind}_async`.", kind
            )
        call, self.pending = self.pending[1], None
        return call

    def finish(self, call: Call, timeout: float | None = None) -> None:
        try:
            if call.missing:
                self.fleet._dispatcher.finish(call, timeout)
        except TimeoutError as error:
            if timeout is None:  # a signal's handler raised it
                raise
            raise _WaitTimeoutError(f"{error}, so the call was given up") from None
        call.check()

    def values(self, call: Call, timeout: float | None = None) -> tuple[Any, ...]:
        self.finish(call, timeout)
        return tuple(call.values[index] for index in range(self._n))

    def vector_step(self, call: Call, timeout: float | None, copy: bool) -> VectorStep:
        """As `steps`, with the infos as Gymnasium batches them."""
        observations, rewards, terminations, truncations, parts = self.steps(call, timeout, copy)
        return observations, rewards, terminations, truncations, vector_infos(parts, self._n)

    def steps(self, call: Call, timeout: float | None = None, copy: bool = True) -> RawStep:
        """Wait for a reset or a step. Without ``copy``, its observations overwrite the last."""
        self.finish(call, timeout)
        parts = sorted(call.rows, key=_indices)
        indices, trees, records, _, _ = zip(*parts, strict=True)
        outcomes = np.frombuffer(b"".join(records), OUTCOME)
        if (order := sum(indices, ())) != self.fleet._all:  # a restart or a reset_mask mixed them
            places = np.argsort(order)
            trees, outcomes = (batches.take(batches.join(trees), places),), outcomes[places]
        return (
            batches.to_batch(self._space, self._joined(trees, copy)),
            outcomes["reward"].copy(),
            outcomes["terminated"].copy(),
            outcomes["truncated"].copy(),
            parts,
        )

    def _joined(self, trees: Sequence[Tree], copy: bool) -> Tree:
        if copy:
            return batches.join(trees)
        self._buffer = batches.join(trees, self._buffer)
        return self._buffer
