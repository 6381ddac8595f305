"""The job that plays a fixed number of steps, and goes on from there the next time."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..envs import JobContext, Tree, batches
from .env_batch import EnvBatch, PolicySpec
from .episodes import joined

_CACHE_KEY = "unroll"


class UnrollPart(NamedTuple):
    """One host's part of an unroll. ``columns`` is time-major, and ``last`` is its next row."""

    indices: Sequence[int]
    columns: dict[str, Tree]
    infos: list[dict[str, Any] | None] | None
    last: dict[str, Tree]
    #: By time and environment, the observation that an episode ended with.
    finals: dict[tuple[int, int], Any]
    state: Tree


@dataclass
class _UnrollState:
    """The state that is carried from one unroll to the next."""

    envs: EnvBatch
    returns: np.ndarray
    starts: np.ndarray


@dataclass(frozen=True)
class PlayUnroll:
    indices: Sequence[int]
    n_steps: int
    spec: PolicySpec
    #: A seed for each environment to start afresh, or None to go on from the last unroll.
    seeds: Sequence[int | None] | None

    def run(self, context: JobContext) -> UnrollPart:
        saved = self._begin(context)
        envs, returns, starts = saved.envs, saved.returns, saved.starts
        state = None if envs.state is None else batches.each_leaf(np.copy, envs.state)
        finals: dict[tuple[int, int], Any] = {}
        steps, due = [], time.monotonic() + context.interval
        for t in range(self.n_steps):
            step = envs.step()
            endings = np.array((step.terminations, step.truncations), np.bool_)
            returns = returns + np.asarray(step.rewards, np.float64)
            step.columns.update(
                terminations=endings[0],
                truncations=endings[1],
                starts=starts,
                running_returns=returns,
            )
            steps.append(step)
            starts = endings[0] | endings[1]
            if ended := np.flatnonzero(starts).tolist():
                seen = batches.rows(envs.observe(ended)["observations"], len(ended))
                finals.update(((t, envs.indices[p]), o) for p, o in zip(ended, seen, strict=True))
                envs.reset(ended, [None] * len(ended))
                returns = np.where(starts, 0.0, returns)
            if time.monotonic() >= due:
                context.emit(None)  # a heartbeat, so that the client sees no hang
                due = time.monotonic() + context.interval
        context.cache[_CACHE_KEY] = _UnrollState(envs, returns, starts)
        return UnrollPart(
            self.indices, *joined(steps), envs.observe() | {"starts": starts}, finals, state
        )

    def _begin(self, context: JobContext) -> _UnrollState:
        saved: _UnrollState | None = context.cache.pop(_CACHE_KEY, None)
        if saved and self.seeds is None:
            saved.envs.set_policy(context, self.spec)
            return saved
        n = len(self.indices)
        envs = EnvBatch(context, self.indices, self.spec)
        envs.reset(range(n), self.seeds or [None] * n)
        return _UnrollState(envs, np.zeros(n), np.ones(n, np.bool_))
