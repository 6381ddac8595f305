"""`Tasks`: a pool of tasks to draw from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...common.settings import OneOf, whole_number


class Tasks:
    """Tasks with weights, split once into those to train on and those to test on.

    ``test`` is the share to hold out at random, or the positions of the tasks to hold out.

    >>> tasks = Tasks("abcd", weights=[1, 0, 1, 1], test=[2, 3], seed=0)
    >>> tasks.train, tasks.test, tasks.draw(3)
    (['a', 'b'], ['c', 'd'], ['a', 'a', 'a'])
    """

    def __init__(
        self,
        tasks: Iterable[Any],
        weights: Sequence[float] | None = None,
        test: float | Iterable[int] = 0.0,
        seed: int | None = None,
    ) -> None:
        self._tasks = list(tasks)
        n = len(self._tasks)
        self._weights = np.ones(n) if weights is None else np.array(weights, float)
        valid = np.isfinite(self._weights) & (self._weights >= 0)
        if valid.shape != (n,) or not valid.all():
            raise ValueError(f"weights must be {n} finite numbers of at least 0, got {weights!r}")
        self._rng = np.random.default_rng(seed)
        if isinstance(test, Iterable):
            held = sorted(set(test))
            is_mask = any(isinstance(position, bool | np.bool_) for position in held)
            if is_mask or not set(held) <= set(range(n)):
                raise ValueError(f"test must hold positions among {n} tasks, got {held}")
        elif 0 <= test < 1:
            held = sorted(self._rng.permutation(n)[: int(np.ceil(round(test * n, 9)))].tolist())
        else:
            raise ValueError(f"test must be a share from 0 to below 1, or positions; got {test!r}")
        self._splits = {"train": sorted(set(range(n)) - set(held)), "test": held}

    @property
    def train(self) -> list[Any]:
        return [self._tasks[position] for position in self._splits["train"]]

    @property
    def test(self) -> list[Any]:
        return [self._tasks[position] for position in self._splits["test"]]

    def draw(self, n: int = 1, split: str = "train", *, replace: bool = True) -> list[Any]:
        """``n`` tasks of the split, each with a chance in proportion to its weight."""
        OneOf("train", "test", allowed='"train" or "test"').check("split", split)
        positions = self._splits[split]
        weights = self._weights[positions]
        available = np.count_nonzero(weights)
        if available < (1 if replace else n):
            raise ValueError(
                f"can't draw {n} from the {available} {split} tasks that have a weight"
            )
        size = whole_number("n", n, 0)
        drawn = self._rng.choice(positions, size, replace, weights / weights.sum())
        return [self._tasks[position] for position in drawn]
