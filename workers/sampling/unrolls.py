"""The job that plays a fixed number of steps, and goes on from there the next time."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..envs import Stage, Tree, batches
from .episodes import joined
from .lanes import Acting, Lanes

_CARRIED = "unroll"


class UnrollPart(NamedTuple):
    """One host's part. ``columns`` has its rows time by time, and ``last`` follows them."""

    indices: Sequence[int]
    columns: dict[str, Tree]
    infos: list[dict[str, Any] | None] | None
    last: dict[str, Tree]
    #: By time and environment, the observation that an episode ended with.
    finals: dict[tuple[int, int], Any]
    state: Tree


@dataclass
class _Carried:
    lanes: Lanes
    returns: np.ndarray
    starts: np.ndarray


@dataclass(frozen=True)
class PlayUnroll:
    indices: Sequence[int]
    n_steps: int
    acting: Acting
    #: To start afresh, a seed for each environment. None goes on.
    seeds: Sequence[int | None] | None

    def run(self, stage: Stage) -> UnrollPart:
        carried = self._begin(stage)
        lanes, returns, starts = carried.lanes, carried.returns, carried.starts
        state = None if lanes.state is None else batches.each_leaf(np.copy, lanes.state)
        finals: dict[tuple[int, int], Any] = {}
        ticks, due = [], time.monotonic() + stage.interval
        for t in range(self.n_steps):
            tick = lanes.step()
            endings = np.array((tick.terminations, tick.truncations), np.bool_)
            returns = returns + np.asarray(tick.rewards, np.float64)
            tick.columns.update(
                terminations=endings[0],
                truncations=endings[1],
                starts=starts,
                running_returns=returns,
            )
            ticks.append(tick)
            starts = endings[0] | endings[1]
            if ended := np.flatnonzero(starts).tolist():
                seen = batches.rows(lanes.view(ended)["observations"], len(ended))
                finals.update(((t, lanes.indices[p]), o) for p, o in zip(ended, seen, strict=True))
                lanes.reset(ended, [None] * len(ended))
                returns = np.where(starts, 0.0, returns)
            if time.monotonic() >= due:
                stage.emit(None)  # it shows that nothing hangs
                due = time.monotonic() + stage.interval
        stage.kept[_CARRIED] = _Carried(lanes, returns, starts)
        return UnrollPart(
            self.indices, *joined(ticks), lanes.view() | {"starts": starts}, finals, state
        )

    def _begin(self, stage: Stage) -> _Carried:
        carried: _Carried | None = stage.kept.pop(_CARRIED, None)
        if carried and self.seeds is None:
            carried.lanes.direct(stage, self.acting)
            return carried
        n = len(self.indices)
        lanes = Lanes(stage, self.indices, self.acting)
        lanes.reset(range(n), self.seeds or [None] * n)
        return _Carried(lanes, np.zeros(n), np.ones(n, np.bool_))
