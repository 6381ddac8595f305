"""Whether FGM beat the fixed schedules. Every doubt counts for the fixed schedules."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from statistics import fmean, stdev
from typing import Self

from .trials import Schedule, Trial

#: A fixed period must need this many times FGM's bytes for FGM to be worth it.
WORTHWHILE = 1.5
_TOLERANCE = 0.005


@dataclass(frozen=True)
class ScheduleResult:
    """A schedule's means over the seeds."""

    schedule: Schedule
    score: float
    #: The standard error of ``score``.
    error: float
    bytes: float
    rounds: float
    seconds: float = 0.0

    @classmethod
    def of(cls, schedule: Schedule, trials: Sequence[Trial]) -> Self:
        scores, sent, rounds, seconds = zip(*trials, strict=True)
        error = stdev(scores) / math.sqrt(len(scores))
        return cls(schedule, fmean(scores), error, fmean(sent), fmean(rounds), fmean(seconds))


@dataclass(frozen=True)
class Verdict:
    #: The ``sync`` to use, or "unclear" if the schedules that were tried don't settle it.
    answer: str
    choice: ScheduleResult
    #: The results that are as good as the best.
    good: list[ScheduleResult]
    #: The cheapest good threshold.
    fgm: ScheduleResult | None
    #: How many times its bytes a fixed schedule needs to do as well, if any does.
    saving: float | None

    @property
    def quickest(self) -> ScheduleResult:
        """The good result that takes the least time."""
        return min(self.good, key=lambda result: result.seconds)


def default_tolerance(results: Sequence[ScheduleResult], metric: str, scored_rows: int) -> float:
    """Half a point, or an accuracy's largest standard error on so few rows.

    For an error or a loss, which has units of its own, it is that share of the best one.
    """
    share = max(_TOLERANCE, 0.5 / math.sqrt(scored_rows))
    scale = abs(max(result.score for result in results)) if metric.startswith("neg_") else 1
    return float(f"{share * scale:.2g}")


def judge(results: Sequence[ScheduleResult], tolerance: float) -> Verdict:
    """Compare the cheapest good threshold with the cheapest fixed schedule that matches it."""
    bar = max(result.score for result in results) - tolerance
    by_bytes = sorted(results, key=lambda result: result.bytes)
    good = [result for result in by_bytes if result.score >= bar]
    fgm = next((result for result in good if result.schedule.sync == "fgm"), None)
    if fgm is None:
        return Verdict(good[0].schedule.sync, good[0], good, None, None)

    def margin(result: ScheduleResult) -> float:
        """Not negative if the result is within the tolerance, or within noise of FGM's."""
        noise = 2 * math.hypot(result.error, fgm.error)
        return result.score - min(bar, fgm.score - noise)

    fixed = [result for result in by_bytes if result.schedule.sync != "fgm"]
    worse = list(takewhile(lambda result: margin(result) < 0, fixed))
    periods = [result for result in worse if result.schedule.sync == "periodic"]
    if worse == fixed:
        # A shorter period than those that were tried might match it, and not cost much more.
        settled = any(r.schedule.period == 1 or r.bytes >= WORTHWHILE * fgm.bytes for r in periods)
        return Verdict("fgm" if settled else "unclear", fgm, good, fgm, None)
    rival = fixed[len(worse)]
    needed = rival.bytes
    if periods:  # a period between these two would just match it
        below = periods[-1]
        way = margin(below) / (margin(below) - margin(rival))
        needed = below.bytes * (rival.bytes / below.bytes) ** way
    saving = needed / fgm.bytes
    if saving < WORTHWHILE or rival.schedule.sync == "once":
        return Verdict(rival.schedule.sync, rival, good, fgm, saving)
    # If even the longest period matches it, a longer one might too.
    return Verdict("fgm" if periods else "unclear", fgm, good, fgm, saving)
