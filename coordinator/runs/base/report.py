"""The summaries, progress and report that a run gives its user."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ....common.formats import revive
from .live import Alarm, Scores

#: How many of the latest rounds a report keeps, so that an endless run stays in bounded memory.
HISTORY = 1000


@dataclass(frozen=True)
class RoundSummary:
    """One closed round. ``rows``, ``bytes`` and ``seconds`` count from the start of the run."""

    round: int
    subrounds: int
    #: How many sites' drifts went into E.
    sites: int
    rows: int
    bytes: int
    seconds: float
    #: How far E moved, as a share of the safe zone's radius.
    drift: float
    #: The mean loss of this round's rows, each scored before it was trained on, if known.
    loss: float | None
    site_loss: dict[int, float]
    #: The new E, with ``publish_estimate=True``.
    estimate: np.ndarray | None = field(default=None, repr=False, compare=False)
    #: How many summaries a slow reader of `Run.rounds` missed just before this one.
    missed: int = 0
    #: The round's radius relative to ‖E‖; None under a baseline, and while E is zero.
    threshold: float | None = None
    #: For each site of a loop, the means of what it has passed to ``site.log`` in this round.
    site_logs: dict[int, dict[str, float]] = field(default_factory=dict, repr=False)
    #: With ``metrics``, the test-then-train scores up to here.
    scores: Scores | None = None
    #: The changes in the data that sites noticed in this round.
    alarms: tuple[Alarm, ...] = ()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A summary that an earlier version pickled has no logs."""
        vars(self).update({"site_logs": {}} | state)

    @property
    def logs(self) -> dict[str, float]:
        """Each logged value's mean over the sites that logged it."""
        return mean_logs(self.site_logs)

    def as_dict(self) -> dict[str, Any]:
        """The summary as plain values, without ``estimate``, ``missed`` and what it has none of."""
        optional = {
            "logs": self.logs,
            "site_logs": self.site_logs,
            "scores": self.scores and self.scores.as_dict(),
            "alarms": [vars(alarm).copy() for alarm in self.alarms],
        }
        plain = {k: v for k, v in vars(self).items() if k not in ("estimate", "missed", *optional)}
        return plain | {name: value for name, value in optional.items() if value}


def read_summary(saved: Mapping[str, Any]) -> RoundSummary:
    """A summary from the JSON of its `RoundSummary.as_dict`."""
    nested = {
        "scores": Scores.from_dict(saved["scores"]) if "scores" in saved else None,
        "alarms": tuple(revive(Alarm, alarm) for alarm in saved.get("alarms", ())),
    }
    return revive(RoundSummary, {"site_logs": {}, **saved, **nested}, "site_loss", "site_logs")


def mean_logs(site_logs: Mapping[int, Mapping[str, float]]) -> dict[str, float]:
    values = defaultdict(list)
    for logs in site_logs.values():
        for name, value in logs.items():
            values[name].append(value)
    return {name: sum(found) / len(found) for name, found in values.items()}


@dataclass(frozen=True)
class Progress:
    """A run's figures now. ``rows`` are those in E."""

    rows: int = 0
    rounds: int = 0
    bytes: int = 0
    #: How much of this round's safe zone is used, from 0 to 1.
    zone_used: float = 0.0
    #: With ``metrics``, the scores. They include the rows of a round that has lasted over a second.
    scores: Scores | None = None


@dataclass(frozen=True)
class LostSite:
    """A site that died, froze or was cut off."""

    site: int
    cause: str
    #: False if it was restarted from its committed position, or had finished.
    rows_lost: bool


@dataclass(frozen=True)
class Report:
    """A whole run."""

    rows: int
    sites: int
    rounds: int
    subrounds: int
    #: Messages and bytes between the coordinator and the sites, once per receiver.
    messages: int
    bytes: int
    seconds: float
    #: What trained the model: "kernel", "partial_fit", "learn" or "loop".
    path: str
    site_rows: dict[int, int] = field(repr=False)
    #: The latest rounds, oldest first.
    history: tuple[RoundSummary, ...] = field(repr=False)
    lost_sites: tuple[LostSite, ...] = ()
    coordinator_restarts: int = 0
    #: In a run that stops by itself, each pass's loss on rows that were set aside.
    pass_losses: tuple[float, ...] = field(default=(), repr=False)
    #: Once such a run has ended, the pass whose model it kept, counted from 1.
    best_pass: int | None = None
    #: Each site's seconds of training, and of waiting for the coordinator, between its first
    #: minibatch and its last. Time without data is in neither. A resumed run counts them anew.
    site_computing: dict[int, float] = field(default_factory=dict, repr=False)
    site_waiting: dict[int, float] = field(default_factory=dict, repr=False)
    #: For each site of a loop, the last of each value that it has passed to ``site.log``.
    site_logs: dict[int, dict[str, float]] = field(default_factory=dict, repr=False)
    #: How many alarms there have been. Those of the latest rounds are in ``history``.
    n_alarms: int = 0

    @property
    def scores(self) -> Scores | None:
        """The last round's test-then-train scores."""
        return self.history[-1].scores if self.history else None

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A report that an earlier version pickled has no times and no logs."""
        vars(self).update({"site_computing": {}, "site_waiting": {}, "site_logs": {}} | state)

    def as_dict(self) -> dict[str, Any]:
        """The report as plain values."""
        return vars(self) | {
            "history": [summary.as_dict() for summary in self.history],
            "lost_sites": [dataclasses.asdict(lost) for lost in self.lost_sites],
        }


@dataclass(frozen=True)
class RunStatus:
    """A line of `list_runs`."""

    id: str
    #: "running", "finished" or "failed".
    state: str
    detached: bool
    sites: int
    rows: int = 0
    rounds: int = 0
    bytes: int = 0
    seconds: float = 0.0
