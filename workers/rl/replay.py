"""One shard of a prioritised replay."""

from __future__ import annotations

import zlib
from typing import Any, NamedTuple

import numpy as np

from ..envs import Tree, batches

#: An observation of fewer bytes would only grow.
_WORTH_COMPRESSING = 256
_LEAST_PRIORITY = 1e-4


class Transitions(NamedTuple):
    """Columns with a row for each transition. The observations are `compressed`."""

    observations: Tree
    actions: np.ndarray
    #: The n-step return is ``sums + discounts · Q(following)``.
    sums: np.ndarray
    discounts: np.ndarray
    following: Tree


class Sample(NamedTuple):
    transitions: Transitions
    #: For `Replay.update`.
    keys: np.ndarray
    priorities: np.ndarray
    #: The shard's sum of priorities.
    mass: float


def compressed(observations: Tree) -> Tree:
    """Large leaves as arrays of compressed rows. Transitions that share a row share its bytes."""

    def compress(leaf: np.ndarray) -> np.ndarray:
        if leaf[:1].nbytes < _WORTH_COMPRESSING:
            return leaf
        return np.array([zlib.compress(row.tobytes(), 1) for row in leaf], object)

    return batches.each_leaf(compress, observations)


def expanded(observations: Tree, like: Tree) -> Tree:
    """The inverse of `compressed`. ``like`` shows the shapes and types."""

    def expand(leaf: np.ndarray, example: np.ndarray) -> np.ndarray:
        if leaf.dtype != object:
            return leaf
        data = b"".join(map(zlib.decompress, leaf))
        return np.frombuffer(data, example.dtype).reshape(-1, *example.shape[1:])

    return batches.each_leaf(expand, observations, like)


class Replay:
    """A ring buffer. A transition is drawn in proportion to its priority, |error|^α."""

    def __init__(self, capacity: int, alpha: float) -> None:
        self.capacity = capacity
        self._alpha = alpha
        self._added = 0
        self._columns: Any = None
        # Priorities lie in a square, so a draw searches the rows' sums and then one row.
        side = int(np.ceil(np.sqrt(capacity)))
        self._grid = np.zeros((side, side))
        self._row_sums = np.zeros(side)

    def __len__(self) -> int:
        return min(self._added, self.capacity)

    @property
    def mass(self) -> float:
        return float(self._row_sums.sum())

    def add(self, transitions: Transitions, errors: np.ndarray) -> None:
        if self._columns is None:
            self._columns = batches.like(tuple(transitions), self.capacity)
        kept = slice(-self.capacity, None)
        keys = np.arange(self._added, self._added + len(errors))[kept]
        self._added += len(errors)
        places: Any = keys % self.capacity
        batches.put(self._columns, places, batches.take(tuple(transitions), kept))
        self.update(keys, errors[kept])

    def update(self, keys: np.ndarray, errors: np.ndarray) -> None:
        """Set priorities. Those of transitions that have since been overwritten are ignored."""
        if not np.isfinite(errors).all():
            raise FloatingPointError(
                "a priority is no longer finite: check the environment's observations and "
                "rewards for NaN, or use a smaller learning_rate"
            )
        there = keys >= self._added - self.capacity
        places = keys[there] % self.capacity
        self._grid.reshape(-1)[places] = (np.abs(errors[there]) + _LEAST_PRIORITY) ** self._alpha
        rows = np.unique(places // len(self._grid))
        self._row_sums[rows] = self._grid[rows].sum(axis=1)

    def sample(self, n: int, rng: np.random.Generator) -> Sample:
        # One draw from each of n equal stretches, none of them at 0, where an empty row could end.
        shares = (np.arange(n) + 1 - rng.random(n)) / n
        places: Any = self._places(shares) if self._alpha else np.ceil(shares * len(self)) - 1
        places = places.astype(np.int64)
        keys = places + (self._added - 1 - places) // self.capacity * self.capacity
        transitions = Transitions(*batches.take(self._columns, places))
        return Sample(transitions, keys, self._grid.reshape(-1)[places], self.mass)

    def _places(self, shares: np.ndarray) -> np.ndarray:
        """The places at which the running sum of priorities reaches these shares of the whole."""
        ends = np.cumsum(self._row_sums)
        points = shares * ends[-1]
        rows = np.searchsorted(ends, points)
        within = np.cumsum(self._grid[rows], axis=1)
        left = within[:, -1] - (ends[rows] - points)
        return rows * len(self._grid) + (within < left[:, None]).sum(axis=1)
