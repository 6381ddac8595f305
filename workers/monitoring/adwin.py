"""ADWIN (Bifet and Gavaldà, 2007): a test of whether a stream's mean has changed.

It splits a window of n values from 0 to 1 into an older and a newer part, of n₀ and n₁ values, in
O(log n) ways. With m = 1/(1/n₀ + 1/n₁), the window's variance σ², and L = ln(2·ln(n)/δ), there is
a change if some two parts' means differ by more than

    ε = √(2σ²L/m) + 2L/(3m).

On independent values of one distribution, a test finds one with a probability of about δ at most.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import float64, int64

from ..models import compile_once, read_only, writable

#: The most values in the window. When it is full, its older half is dropped.
WINDOW = 2**14
#: The fewest values in a part. Each length of the newer part is about √2 times the last.
_SHORTEST = 8


class Cut(NamedTuple):
    """A change. Places count all values that were added."""

    place: int
    noticed: int
    #: The means on either side, as far as the window reaches.
    before: float
    after: float


class Adwin:
    """Tests after every ``step`` values.

    They may be of any size: it squeezes them between 0 and 1, around ``centre`` and by ``spread``.
    """

    def __init__(self, delta: float, step: int, centre: float, spread: float) -> None:
        self._settings = delta, step, centre, spread
        #: Running sums, from 0, of the squeezed values, their squares, and the values as given.
        self._sums = np.zeros((WINDOW + 1, 3))
        self._size = self._dropped = 0

    def add(self, values: np.ndarray) -> Cut | None:
        """The first change, after which this detector is of no more use."""
        while len(values):
            if self._size == WINDOW:
                self._size = half = WINDOW // 2
                self._sums[: half + 1] = self._sums[half:] - self._sums[half]
                self._dropped += half
            taken, values = values[: WINDOW - self._size], values[WINDOW - self._size :]
            if end := _kernel()(taken, self._sums, self._size, *self._settings):
                return self._locate(end)
            self._size += len(taken)
        return None

    def _locate(self, n: int) -> Cut:
        """The split of the first n values at which the means differ by the most standard errors."""
        older, heads, total = np.arange(1, n), self._sums[1:n], self._sums[n]
        before, after = heads / older[:, None], (total - heads) / (n - older)[:, None]
        best = int(np.argmax(np.abs(before - after)[:, 0] * np.sqrt(older * (n - older))))
        means = float(before[best, 2]), float(after[best, 2])
        return Cut(self._dropped + best + 1, self._dropped + n, *means)


@functools.cache
def _kernel() -> Callable[..., int]:
    settings = float64, int64, float64, float64
    return compile_once(_add, (read_only("f8"), writable("f8", 2), int64, *settings))


def _add(
    values: np.ndarray,
    sums: np.ndarray,
    n: int,
    delta: float,
    step: int,
    centre: float,
    spread: float,
) -> int:
    """Add to a window of n values. Returns its size when a test finds a change, or else 0."""
    for value in values:
        distance = value - centre
        squeezed = 0.5 + 0.5 * distance / (abs(distance) + spread)
        sums[n + 1, 0] = total = sums[n, 0] + squeezed
        sums[n + 1, 1] = squares = sums[n, 1] + squeezed * squeezed
        sums[n + 1, 2] = sums[n, 2] + value
        n += 1
        if n % step or n < 2 * _SHORTEST:
            continue
        variance = max(squares / n - (total / n) ** 2, 0.0)
        confidence, newer = math.log(2 * math.log(n) / delta), _SHORTEST
        while newer <= n - _SHORTEST:
            older = n - newer
            gap = abs(sums[older, 0] / older - (total - sums[older, 0]) / newer)
            level = confidence * n / (older * newer)
            if gap > math.sqrt(2 * variance * level) + 2 / 3 * level:
                return n
            newer += newer * 2 // 5
    return 0
