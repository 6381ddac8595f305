"""Choosing each round's threshold: from the drifts under ``"auto"``, or to spend a budget."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from . import arrays
from .collection import MeanDrift
from .drift_scale import DriftScale, Odometer
from .link_probe import NEAR_PERIOD, LinkProbe
from .rules import Rules
from .safe_functions import Zone
from .wire import round_up

#: Under "auto": the first threshold, and those that it aims for at a similarity of 0 and of 1.
_START, _LOOSE, _TIGHT = 0.5, 0.25, 0.1
#: The share of the way to its aim that the threshold goes in a round.
_EASING = 0.2
#: A budget keeps the threshold between these, so that it recovers quickly from an extreme.
_LEAST, _MOST = 1e-4, 100.0
#: With R rounds left to pay for, a budget corrects min(1, _GAIN/R) of a round's error in length.
_GAIN = 4
#: A stream is planned as if it ended when it is this much longer.
_AHEAD = 1.1
#: Until a round has shown what rounds cost, a budget ends one after this many steps.
_FIRST_STEPS = 16


class DriftSimilarity:
    """How far the sites' drifts repeat their last ones: ΣXᵢ·Xᵢ′/√(Σ‖Xᵢ‖²·Σ‖Xᵢ′‖²).

    Noise doesn't repeat. A target that moves does, and so does a site's pull toward its own data.
    """

    def __init__(self) -> None:
        self._last: Mapping[int, np.ndarray] = {}

    def update(self, drifts: Mapping[int, np.ndarray]) -> float | None:
        """The similarity of this round's drifts, over the sites that were in the last round too."""
        last, self._last = self._last, drifts
        products = np.zeros((2, 2))
        for site in sorted(drifts.keys() & last.keys()):
            pair = np.array([drifts[site], last[site]], np.float64)
            products += pair @ pair.T
        scale = math.sqrt(products[0, 0]) * math.sqrt(products[1, 1])
        return float(products[0, 1]) / scale if 0 < scale < math.inf else None


@dataclass(frozen=True)
class RoundStats:
    """The measurements of a closed round, from which the next threshold is chosen."""

    #: See `DriftSimilarity`. None if it isn't known.
    similarity: float | None
    sites: int
    rows: int
    #: The most steps that one site took.
    steps: int
    used_up: bool
    #: The run's totals, this round included.
    total_rows: int
    total_bytes: int
    #: The size of E, uncompressed.
    state_bytes: int


@dataclass(frozen=True)
class Tuning:
    """The next round's threshold and longest length. It is committed with E."""

    threshold: float
    #: End the round when a site has taken this many steps, or 0 for never.
    longest: int = 0
    #: The bytes that the run had sent when this was chosen.
    bytes: int = 0

    @classmethod
    def first(cls, rules: Rules) -> Tuning:
        return cls(rules.threshold, _FIRST_STEPS) if rules.budget else cls(_START)

    def after(self, stats: RoundStats, rules: Rules) -> Tuning:
        return self._after_budget(stats, rules) if rules.budget else self._after_auto(stats)

    def _after_auto(self, stats: RoundStats) -> Tuning:
        """Ease toward a threshold that is the tighter, the more the drifts repeat themselves."""
        if stats.similarity is None:
            return self
        aim = _LOOSE * (_TIGHT / _LOOSE) ** max(0.0, stats.similarity)
        return Tuning(self.threshold * (aim / self.threshold) ** _EASING)

    def _after_budget(self, stats: RoundStats, rules: Rules) -> Tuning:
        """Steer toward rounds of the length that spreads the bytes left over the rows left.

        With R rounds left to pay for, log(threshold) moves by (1 − actual/wanted length)·4/R.
        So the threshold holds nearly still while there is time to even out, and rounds can bunch
        up where the data changes.
        """
        cost = stats.total_bytes - self.bytes
        if cost <= 0 or not stats.rows:
            return Tuning(self.threshold, self.longest, stats.total_bytes)
        rows_left, bytes_left = _what_is_left(stats, rules, cost)
        if (rounds := bytes_left / cost) < 1:  # not even the last round is paid for
            return Tuning(_MOST, 0, stats.total_bytes)
        stretch = rows_left / rounds / stats.rows  # the wanted length over the actual one
        slack = max(1.0, rounds / _GAIN)
        threshold = self.threshold
        # A round that something else cut short doesn't show that its zone was too small.
        if stretch < 1 or stats.used_up or not self.bytes:
            threshold *= math.exp(max(-1.0, (1 - 1 / stretch) / slack))
        # A converged model's drift levels off, and may never fill the zone.
        longest = math.ceil(stats.steps * stretch * slack)
        return Tuning(min(max(threshold, _LEAST), _MOST), longest, stats.total_bytes)


class Tuner:
    """Draws each round's safe zone: from the fixed threshold, a `Tuning` or a `DriftScale`."""

    def __init__(
        self, rules: Rules, tuning: Tuning | None, scale: DriftScale | None, weights: int | None
    ) -> None:
        #: At most one of the two is set.
        self.tuning = (tuning or Tuning.first(rules)) if rules.tuned else None
        self.scale = (scale or DriftScale()) if rules.measured else None
        #: The latest zone's radius relative to ‖E‖. None under a baseline, or if E is zero.
        self.threshold: float | None = None
        self.probe = LinkProbe(rules.probes_links, weights or 0)
        self._rules = rules
        self._weights = weights
        self._similarity = DriftSimilarity()
        self._odometer: Odometer | None = None

    @property
    def needs_warm_up(self) -> bool:
        """Whether a first minibatch must show how large a drift is."""
        return self.scale is not None and not self.scale.steps

    @property
    def fixed_period(self) -> int:
        """The steps of a round under top-k's own schedule, or else 0."""
        if not (self.scale and self._rules.density):
            return 0
        return NEAR_PERIOD if self.probe.is_near else self.scale.period

    @property
    def longest(self) -> int:
        """The steps after which a monitored round ends in any case, or 0 for never."""
        if self.scale:
            # A user's safe function may know better, and a model at rest has nothing to measure.
            is_checked = isinstance(self._rules.safe_function, str) and self.scale.squares > 0
            return self.fixed_period or self.scale.longest * is_checked
        return self.tuning.longest if self.tuning else 0

    def zone(self, estimate: np.ndarray) -> Zone:
        rules, weights = self._rules, estimate[: self._weights]
        if self.scale:
            self._odometer = self._odometer or Odometer(weights, self.scale.travelled)
            radius = self.scale.radius(self.fixed_period)
        elif self.tuning:
            radius = self.tuning.threshold * arrays.norm(weights)
        else:
            self.threshold = rules.threshold if rules.sync == "fgm" else None
            return rules.zone(estimate, self._weights)
        # The radius travels as a float32, and the sites must draw the very same zone.
        zone = rules.zone(estimate, self._weights, round_up(max(radius, rules.min_radius)))
        relative = zone.radius / zone.length if zone.length else None
        self.threshold = self.tuning.threshold if self.tuning else relative
        return zone

    def update(
        self,
        mean: MeanDrift,
        used_up: bool,
        total_rows: int,
        total_bytes: int,
        estimate: np.ndarray,
    ) -> None:
        """Take a closed round's measurements, and the new E. See `RoundStats`."""
        if self.scale and self._odometer:
            self.scale = self.scale.after(mean, self._odometer.distance(estimate[: self._weights]))
        if not self.tuning:
            return
        drifts = {site: drift[: self._weights] for site, drift in mean.drifts.items()}
        stats = RoundStats(
            similarity=self._similarity.update(drifts),
            sites=len(mean.messages),
            rows=mean.rows,
            steps=mean.most_steps,
            used_up=used_up,
            total_rows=total_rows,
            total_bytes=total_bytes,
            state_bytes=estimate.nbytes,
        )
        self.tuning = self.tuning.after(stats, self._rules)


def _what_is_left(stats: RoundStats, rules: Rules, cost: int) -> tuple[float, float]:
    """The rows to plan for, and the bytes that may be spent on them."""
    budget, rows, spent = rules.budget, stats.total_rows, stats.total_bytes
    if rules.bits:  # the sites' last drifts will travel in full
        spent += stats.sites * stats.state_bytes
    end = _AHEAD * max(rows, spent / budget) + 2 * cost / budget
    if rules.rows > rows:
        end = rules.rows
    return end - rows, budget * end - spent
