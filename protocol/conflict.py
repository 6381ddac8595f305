"""Telling whether the sites pull toward data of their own."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

#: Drifts are compared after folding them to this many entries. A prime lines up with no layer.
SKETCH = 4093

#: A round's measurements weigh this much less with each later round.
_MEMORY = 0.5
_REPEATED = 0.25


class Conflict:
    """Watches how each site's step differs from the mean step, from one round to the next.

    Noise doesn't repeat, and what all sites learn is in the mean. So a difference that repeats is a
    site's pull toward its own data. Once that is seen it stays seen, since the remedy hides it.
    """

    def __init__(self) -> None:
        self.is_seen = False
        self._last: dict[int, np.ndarray] = {}
        self._cosines = self._rounds = 0.0

    def update(self, steps: Mapping[int, np.ndarray]) -> None:
        """Take a sketch of the mean step of each site that trained in a round."""
        if len(steps) < 2:
            return
        mean = np.mean(list(steps.values()), axis=0)
        last, self._last = self._last, {site: step - mean for site, step in steps.items()}
        if not (both := sorted(last.keys() & steps.keys())):
            return
        before, now = (np.concatenate([pulls[s] for s in both]) for pulls in (last, self._last))
        if 0 < (scale := math.sqrt(before @ before) * math.sqrt(now @ now)) < math.inf:
            self._cosines = _MEMORY * self._cosines + before @ now / scale
            self._rounds = _MEMORY * self._rounds + 1
            self.is_seen |= bool(self._cosines > _REPEATED * max(self._rounds, 1 + _MEMORY))
