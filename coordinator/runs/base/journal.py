"""A run's totals and snapshots, which its coordinator keeps on Dask and in the simulator alike."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ....protocol.coordinator import Coordinator, RoundClosed
from ....protocol.roster import Commit
from ....workers.sites.site_clock import SiteTime
from .live import Alarm, Scores
from .report import LostSite, Progress, Report, RoundSummary

if TYPE_CHECKING:
    from ....workers.monitoring import Scoring

#: A run warns if it misses its budget by more than this share.
_TOLERANCE = 0.2


@dataclass
class Totals:
    """What a run has done and spent so far."""

    rows: int = 0
    rounds: int = 0
    subrounds: int = 0
    #: Rounds whose safe zone was used up by about one minibatch a site.
    short_rounds: int = 0
    messages: int = 0
    bytes: int = 0
    seconds: float = 0.0
    coordinator_restarts: int = 0
    alarms: int = 0

    def record(
        self, closed: RoundClosed, with_estimate: bool, scoring: Scoring | None
    ) -> RoundSummary:
        """Count a closed round, and return its summary."""
        self.rows, self.rounds = closed.commit.rows, closed.commit.round
        self.subrounds += closed.subrounds
        self.short_rounds += closed.used_up and closed.mean_steps <= 1.5
        self.alarms += len(alarms := Alarm.all_of(closed))
        logged = {site: (logs["loss"], 1.0) for site, logs in closed.logs.items() if "loss" in logs}
        losses = closed.losses or logged
        weight = sum(weight for _, weight in losses.values())
        loss = sum(loss * weight for loss, weight in losses.values())
        return RoundSummary(
            round=self.rounds,
            subrounds=closed.subrounds,
            sites=closed.sites,
            rows=self.rows,
            bytes=self.bytes,
            seconds=self.seconds,
            drift=closed.drift,
            loss=loss / weight if weight else None,
            site_loss={site: loss for site, (loss, _) in losses.items()},
            estimate=closed.commit.estimate if with_estimate else None,
            threshold=closed.threshold,
            site_logs=closed.logs,
            scores=Scores.of(closed.commit.tallies, scoring),
            alarms=alarms,
        )

    def progress(self, machine: Coordinator, scoring: Scoring | None) -> Progress:
        scores = Scores.of(machine.latest_tallies, scoring)
        return Progress(self.rows, self.rounds, self.bytes, machine.zone_used, scores)


@dataclass(frozen=True)
class RunSnapshot:
    """A commit with the totals up to it: enough to report on a run, or to carry it on."""

    commit: Commit
    totals: Totals = dataclasses.field(default_factory=Totals)
    lost_sites: tuple[LostSite, ...] = ()
    #: What the sites have left with the run. See `RunStore`.
    attachments: Mapping[str, bytes] = dataclasses.field(default_factory=dict)

    def report(
        self,
        history: Iterable[RoundSummary],
        path: str,
        seconds: float,
        times: Mapping[int, SiteTime],
        logs: Mapping[int, dict[str, float]],
    ) -> Report:
        totals, passes = self.totals, self.commit.passes
        return Report(
            rows=self.commit.rows,
            sites=len(self.commit.marks),
            rounds=self.commit.round,
            subrounds=totals.subrounds,
            messages=totals.messages,
            bytes=totals.bytes,
            seconds=seconds,
            path=path,
            site_rows={site: mark.rows for site, mark in self.commit.marks.items()},
            history=tuple(history),
            lost_sites=self.lost_sites,
            coordinator_restarts=totals.coordinator_restarts,
            pass_losses=passes.losses if passes else (),
            best_pass=passes.kept_pass if passes else None,
            site_computing={site: time.computing for site, time in times.items()},
            site_waiting={site: time.waiting for site, time in times.items()},
            site_logs=dict(sorted(logs.items())),
            n_alarms=totals.alarms,
        )

    def warn_if_unhealthy(self, budget: float = 0.0, short_start: int = 0) -> None:
        for lost in self.lost_sites:
            if lost.rows_lost:
                message = f"rows were lost at site {lost.site}: {lost.cause}"
                warnings.warn(message, RuntimeWarning, stacklevel=3)
        estimate, totals = self.commit.estimate, self.totals
        is_hasty = totals.rounds >= 20 and totals.short_rounds - short_start > totals.rounds / 2
        if estimate is not None and (largest := max(estimate.max(), -estimate.min())) > 1e9:
            message = (
                f"the model seems to have diverged: a weight reached {largest:.1e}. "
                "Scale the features and the target, or use a smaller learning rate"
            )
        elif budget and totals.rows and abs(totals.bytes / totals.rows / budget - 1) > _TOLERANCE:
            spent = totals.bytes / totals.rows
            cause = (
                "It pays for too little traffic: raise it, or use compression or more rows"
                if spent > budget
                else "It pays for more rounds than the run had use for"
            )
            message = (
                f"the budget of {budget:g} bytes a row wasn't met: the run spent {spent:.3g}, "
                f"in {totals.rounds} rounds. {cause}"
            )
        elif not budget and is_hasty:
            message = (
                f"{totals.short_rounds} of {totals.rounds} rounds lasted about one minibatch, so "
                "little traffic was saved. Use a smaller learning rate or a larger threshold"
            )
        else:
            return
        warnings.warn(message, RuntimeWarning, stacklevel=3)
