"""The default safe zone, which is sized from the drifts that are measured and not from ‖E‖.

Its radius is the larger of two lengths:

- a share of the way that E has come from where the run began. For a model that starts at zero this
  is a fixed threshold, and for one that was trained before it leaves that training out;
- the drift of a round of the least length, which keeps rounds from being a minibatch each while E
  has gone nowhere yet.

Top-k needs many rounds to work off its buffers, so it has short rounds of a fixed period instead.
Their zone only ends one in which the drift is far larger than usual.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from . import arrays
from .collection import MeanDrift

_SHARE_OF_THE_WAY = 0.2
#: A round's measurements weigh this much less with each later round.
_MEMORY = 0.85
#: The least length is √t steps, up to this share of t. The drift correction learns once a round, so
#: it needs the first ones to be short.
_EARLY_SHARE = 0.25
#: A round lasts at most this many times the least length, or else this share of the steps so far.
_LONGEST_MULTIPLE, _LONGEST_SHARE = 2, 0.5
#: However much a round costs, it isn't made longer than this share of the steps so far.
_GROWTH = 0.5
#: Under top-k: the least period, and the radius as a multiple of a period's usual drift.
_LEAST_PERIOD, _HEADROOM = 8, 4.0
#: The way that a larger model has come is measured on about this many of its weights.
_SAMPLE = 2**20


@dataclass(frozen=True)
class DriftScale:
    """What the rounds so far have measured. It is committed with E."""

    #: ‖E − E₀‖.
    travelled: float = 0.0
    #: Over recent rounds, the sums of a site's ‖Xᵢ‖² and of its steps.
    squares: float = 0.0
    steps: float = 0.0
    #: A site's steps in the whole run.
    total_steps: float = 0.0
    #: See `Trainer.worthwhile_steps`.
    worthwhile_steps: int = 0

    @property
    def period(self) -> int:
        """The steps of a round under top-k."""
        return max(_LEAST_PERIOD, int(math.sqrt(self.total_steps) / 3), self._costly_steps)

    @property
    def longest(self) -> int:
        """The steps after which a round ends, so that a zone that is too large is measured anew."""
        return int(max(_LONGEST_MULTIPLE * self._least_steps, _LONGEST_SHARE * self.total_steps))

    def radius(self, period: int) -> float:
        """For rounds of this fixed period, or with 0 for those that the zone ends."""
        if period:
            return _HEADROOM * self._drift_of(period)
        return max(_SHARE_OF_THE_WAY * self.travelled, self._drift_of(self._least_steps))

    def after(self, mean: MeanDrift, travelled: float) -> DriftScale:
        memory = _MEMORY if mean.most_steps else 1.0
        if mean.most_steps and self.total_steps <= 1:  # a first step is often far the longest
            memory = 0.0
        squares = sum(xs.length * xs.length for xs in mean.messages) / mean.k
        return DriftScale(
            travelled,
            memory * self.squares + squares,
            memory * self.steps + mean.mean_steps,
            self.total_steps + mean.mean_steps,
            max(self.worthwhile_steps, *(xs.worthwhile_steps for xs in mean.messages)),
        )

    @property
    def _least_steps(self) -> float:
        steps = self.total_steps
        return max(1, min(math.sqrt(steps), _EARLY_SHARE * steps), self._costly_steps)

    @property
    def _costly_steps(self) -> int:
        return min(self.worthwhile_steps, int(_GROWTH * self.total_steps))

    def _drift_of(self, steps: float) -> float:
        """The drift of so many steps, if it grows as a random walk's does.

        If it grows otherwise, this still lengthens rounds that are shorter, and shortens the rest.
        """
        return math.sqrt(self.squares / self.steps * steps) if self.steps else 0.0


class Odometer:
    """How far E is from where the run began.

    Only the distance is committed, so a new coordinator takes the way from there on to be at right
    angles to the way before.
    """

    def __init__(self, weights: np.ndarray, travelled: float) -> None:
        self._stride = len(weights) // _SAMPLE | 1  # odd, since layers' widths are mostly even
        self._start = weights[:: self._stride].copy()
        self._before = travelled

    def distance(self, weights: np.ndarray) -> float:
        way = arrays.norm(weights[:: self._stride] - self._start)
        return math.hypot(self._before, way * math.sqrt(self._stride))
