"""Who takes part in a run, and how far each site has come."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from .messages import Mark, Status
from .pace import Pace
from .tuning import Tuning


@dataclass(frozen=True)
class Commit:
    """E after ``round`` rounds, with exactly the rows that it holds: those up to each mark."""

    round: int = 0
    estimate: np.ndarray | None = None
    marks: Mapping[int, Mark] = field(default_factory=dict)
    #: The sites that have no more rows to give.
    finished: frozenset[int] = frozenset()
    #: Those of them that were removed or given up, and must not train again.
    left: frozenset[int] = frozenset()
    #: The next round's threshold, if it isn't fixed.
    tuning: Tuning | None = None

    @property
    def rows(self) -> int:
        return sum(mark.rows for mark in self.marks.values())


@dataclass
class SiteRecord:
    """What the coordinator knows of one site. It outlasts the site's incarnations."""

    mark: Mark
    finished: bool
    #: The latest that has joined or been lost. They count from 1.
    incarnation: int = 0
    #: Whether that incarnation is admitted and alive.
    present: bool = False
    replayable: bool = True
    #: It is to leave at the end of this round, or has left.
    leaving: bool = False
    #: It is finished only because the run was stopped.
    cut_short: bool = False
    steps: int = 0


class Roster:
    """The records, with running tallies so that no message costs a pass over all of them."""

    def __init__(self, sites: Iterable[int], commit: Commit, lead: int) -> None:
        self.records: dict[int, SiteRecord] = {}
        self.pace = Pace(lead)
        #: Present sites that aren't out of data, and those of them that aren't idle either.
        self.unfinished: set[int] = set()
        self.active: set[int] = set()
        #: The sites that are to leave at the end of this round.
        self.leaving: set[int] = set()
        for site in sorted({*sites, *commit.marks}):
            self.add(site, commit.marks.get(site, Mark()), site in commit.finished)
            self.records[site].leaving = site in commit.left

    def add(self, site: int, mark: Mark, finished: bool) -> None:
        self.records[site] = SiteRecord(mark, finished)
        self.vacate(site)

    def present(self) -> list[int]:
        return [site for site, record in self.records.items() if record.present]

    def note(self, site: int, steps: int, status: Status) -> None:
        self.records[site].steps = steps
        done = status is Status.DONE
        (self.unfinished.discard if done else self.unfinished.add)(site)
        (self.active.add if status is Status.ACTIVE else self.active.discard)(site)
        self.pace.note(site, None if done else steps)

    def vacate(self, site: int) -> None:
        """The site is away. Until it is back, the others keep pace with its committed steps."""
        record = self.records[site]
        record.present, record.steps = False, record.mark.steps
        self.unfinished.discard(site)
        self.active.discard(site)
        self.pace.note(site, None if record.finished else record.steps)

    def commit(self, round: int, estimate: np.ndarray | None, tuning: Tuning | None) -> Commit:
        marks = {site: record.mark for site, record in self.records.items()}
        finished = {
            s for s, record in self.records.items() if record.finished and not record.cut_short
        }
        left = {s for s in finished if self.records[s].leaving and not self.records[s].present}
        return Commit(round, estimate, marks, frozenset(finished), frozenset(left), tuning)
