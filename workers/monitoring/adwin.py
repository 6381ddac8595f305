"""ADWIN (Bifet and Gavaldà, 2007): a test of whether a stream's mean has changed.

It splits a window of n values from 0 to 1 into an older and a newer part, of n₀ and n₁ values, in
O(log n) ways. With m = 1/(1/n₀ + 1/n₁), the window's variance σ², and L = ln(2·ln(n)/δ), there is
a change if some two parts' means differ by more than

    ε = √(2σ²L/m) + 2L/(3m).

On independent values of one distribution, a test finds one with a probability of about δ at most.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

#: The most values in the window.
WINDOW = 2**14
#: The lengths that the newer part may have, each about √2 times the last.
_LENGTHS = np.round(np.geomspace(8, WINDOW, 23)).astype(np.intp)
_SHORTEST = int(_LENGTHS[0])


class Cut(NamedTuple):
    """A change. Places count all values that were added."""

    place: int
    noticed: int
    #: The means of the raw values on either side, as far as the window reaches.
    before: float
    after: float


class Adwin:
    """Tests after each ``step`` values, all at once for those that are added together."""

    def __init__(self, delta: float, step: int) -> None:
        self._delta, self._step = delta, step
        #: Running sums, from 0, of the values, their squares and the raw values.
        self._sums = np.zeros((3, WINDOW + 1))
        self._size = self._dropped = 0

    def add(self, values: np.ndarray, raw: np.ndarray) -> Cut | None:
        """The first change, after which this detector is of no more use."""
        for start in range(0, len(values), WINDOW // 2):
            piece = slice(start, start + WINDOW // 2)
            if cut := self._add(values[piece], raw[piece]):
                return cut
        return None

    def _add(self, values: np.ndarray, raw: np.ndarray) -> Cut | None:
        sums, step = self._sums, self._step
        if self._size + len(values) > WINDOW:
            old = self._size - WINDOW // 2
            sums[:, : WINDOW // 2 + 1] = sums[:, old : self._size + 1] - sums[:, old, None]
            self._size, self._dropped = WINDOW // 2, self._dropped + old
        before, self._size = self._size, self._size + len(values)
        added = sums[:, before : self._size + 1]
        added[0, 1:], added[1, 1:], added[2, 1:] = values, values * values, raw
        np.cumsum(added, axis=1, out=added)
        first = before + step - (before + self._dropped) % step
        ends = np.arange(first, self._size + 1, step)
        ends = ends[ends >= 2 * _SHORTEST]
        if not len(ends):
            return None
        n = ends[:, None]
        older = np.maximum(n - _LENGTHS[self._size > _LENGTHS], _SHORTEST)
        gap, harmonic = self._gaps(older, n)
        variance = np.maximum(sums[1, n] / n - (sums[0, n] / n) ** 2, 0)
        level = math.log(2 * math.log(self._size) / self._delta) / harmonic
        found = (gap > np.sqrt(2 * variance * level) + 2 / 3 * level).any(axis=1)
        return self._locate(int(ends[found.argmax()])) if found.any() else None

    def _gaps(self, older: np.ndarray, n: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
        """How far apart the means are if the first n values are split so, and m."""
        sums, newer = self._sums[0], n - older
        head = sums[older]
        return np.abs(head / older - (sums[n] - head) / newer), older * newer / n

    def _locate(self, n: int) -> Cut:
        """The split at which the means differ by the most standard errors."""
        older = np.arange(1, n)
        gap, harmonic = self._gaps(older, n)
        place = int(older[np.argmax(gap * np.sqrt(harmonic))])
        head, total = self._sums[2, [place, n]].tolist()
        means = head / place, (total - head) / (n - place)
        return Cut(self._dropped + place, self._dropped + n, *means)
