"""Who takes part in a run, and how far each site has come."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from .collection import RoundStart
from .drift_scale import DriftScale
from .messages import Mark, Status, Xs
from .pace import Pace
from .rules import Rules
from .stopping import PassLosses
from .tallies import Tallies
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
    #: What early stopping has measured, in a run that has it.
    passes: PassLosses | None = None
    #: What sizes the next round's zone, if no threshold was given.
    scale: DriftScale | None = None
    #: How many leading entries of E are weights, or None for all.
    weights: int | None = None
    #: The scores of those rows, in a run that has metrics.
    tallies: Tallies = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return sum(mark.rows for mark in self.marks.values())


@dataclass
class SiteRecord:
    """What the coordinator knows of one site. It outlasts the site's incarnations."""

    mark: Mark
    finished: bool
    #: The latest incarnation that has joined or been lost. Incarnations count from 1.
    incarnation: int = 0
    #: Whether that incarnation is admitted and alive.
    present: bool = False
    replayable: bool = True
    #: It is to leave at the end of this round, or has left.
    leaving: bool = False
    #: It is finished only because the run was stopped.
    cut_short: bool = False
    steps: int = 0
    #: It often waits for its data.
    is_short_of_data: bool = False
    #: The steps that the pace has let it off. Negative if it went on while others lacked data.
    offset: int = 0
    #: It may have steps beyond its mark that a further round must collect.
    runs_ahead: bool = False

    @property
    def place(self) -> int:
        """Where it stands for the pace."""
        return self.steps + self.offset


class Roster:
    """The run's membership: each site's record, and which sites are in the current round.

    It keeps running tallies, so that no message costs a pass over all the sites.
    """

    def __init__(self, sites: Iterable[int], commit: Commit, rules: Rules) -> None:
        self.records: dict[int, SiteRecord] = {}
        self.pace = Pace(rules)
        #: The sites whose place was moved, and that haven't been told.
        self.moved: list[int] = []
        self._open_ended = rules.open_ended
        self._awaits_lost = rules.awaits_lost_sites or not rules.open_ended
        #: The sites in the current round. Between rounds there are none.
        self.members: set[int] = set()
        #: Present sites that aren't out of data, and those of them that aren't idle either.
        self.unfinished: set[int] = set()
        self.active: set[int] = set()
        #: The sites that are to leave at the end of this round.
        self.leaving: set[int] = set()
        #: Whether the next round's members will differ from the latest round's.
        self.regrouped = True
        #: How often the members have changed. All that came before the first round counts once.
        self.regroupings = 0
        #: Whether the first round has started.
        self.started = False
        for site in sorted({*sites, *commit.marks}):
            self.add(site, commit.marks.get(site, Mark()), site in commit.finished)
            self.records[site].leaving = site in commit.left

    def add(self, site: int, mark: Mark, finished: bool) -> None:
        self.records[site] = SiteRecord(mark, finished)
        self._set_absent(site)

    def admit(self, site: int, incarnation: int, replayable: bool) -> None:
        """Record that an incarnation has joined. It is a member from the next round on."""
        record = self.records[site]
        record.incarnation, record.present, record.replayable = incarnation, True, replayable
        record.is_short_of_data, record.offset = False, 0
        self.note(site, record.mark.steps, Status.ACTIVE)
        self._regroup()

    def drop(self, site: int) -> None:
        """Give up the present incarnation, with all that it did since the site's mark."""
        self._set_absent(site)
        self.members.discard(site)
        self._regroup()

    def ask_to_leave(self, site: int) -> None:
        self.records[site].leaving = self.regrouped = True
        self.leaving.add(site)

    def retire(self, site: int) -> None:
        """Remove for good a site that was asked to leave."""
        record = self.records[site]
        record.finished, record.cut_short = True, False
        self._set_absent(site)
        self.leaving.discard(site)
        self.regrouped = True
        self.regroupings += 1

    def note(self, site: int, steps: int, status: Status) -> None:
        """Record the steps and status that each of a site's messages carries."""
        record = self.records[site]
        record.steps = steps
        done = status is Status.DONE
        (self.unfinished.discard if done else self.unfinished.add)(site)
        (self.active.add if status is Status.ACTIVE else self.active.discard)(site)
        has_data = status is Status.ACTIVE and not record.is_short_of_data
        if done or (self._open_ended and not has_data):
            self.pace.note(site, None)
        else:
            if self._open_ended and site not in self.pace:
                self._rejoin_pace(site)
            self.pace.note(site, record.place)

    def start_round(self) -> None:
        """Make the present sites the members."""
        self.members = set(self.present())
        if not self.started:
            self.regroupings += 1
        self.started, self.regrouped = True, False

    def round_start(self) -> RoundStart:
        records = {site: self.records[site] for site in self.members}
        return RoundStart(
            marks={site: record.mark for site, record in records.items()},
            places={site: record.mark.steps + record.offset for site, record in records.items()},
            lead=self.pace.tolerance,
            has_steps=any(record.steps > record.mark.steps for record in records.values()),
        )

    def close_round(self, drifts: Iterable[Xs], stopping: bool) -> None:
        """Move the members' marks past the rows in these drifts, and leave no members."""
        self.members = set()
        for xs in drifts:
            record = self.records[xs.site]
            record.mark = Mark(xs.position, xs.steps, xs.rows)
            # A site that is out of data is finished only when it has kept nothing back.
            has_more = xs.error or xs.site in self.unfinished or record.steps > xs.steps
            if not (record.finished or has_more):
                record.finished, record.cut_short = True, stopping and not record.replayable
            record.runs_ahead = xs.goes_on

    def finish_all(self) -> None:
        """Take no more rows from any site."""
        for record in self.records.values():
            record.finished = True

    def present(self) -> list[int]:
        return [site for site, record in self.records.items() if record.present]

    def any_runs_ahead(self) -> bool:
        return any(r.runs_ahead and not r.finished for r in self.records.values())

    @property
    def rows(self) -> int:
        """The rows that E holds."""
        return sum(record.mark.rows for record in self.records.values())

    @property
    def slowest(self) -> int | None:
        """The fewest steps that E holds of any site that has more to give."""
        return min((r.mark.steps for r in self.records.values() if not r.finished), default=None)

    def commit(self, round: int, estimate: np.ndarray | None) -> Commit:
        records = self.records
        marks = {site: record.mark for site, record in records.items()}
        finished = frozenset(s for s in records if records[s].finished and not records[s].cut_short)
        left = frozenset(s for s in finished if records[s].leaving and not records[s].present)
        return Commit(round, estimate, marks, finished, left)

    def _set_absent(self, site: int) -> None:
        """Mark the site absent. Unless they read streams, the others keep pace with its mark."""
        record = self.records[site]
        record.present, record.runs_ahead, record.steps = False, False, record.mark.steps
        self.unfinished.discard(site)
        self.active.discard(site)
        self.pace.note(site, record.steps if self._awaits_lost and not record.finished else None)

    def _rejoin_pace(self, site: int) -> None:
        """Put a site that has data again level with the slowest, so that neither waits long."""
        record, slowest = self.records[site], self.pace.slowest
        if slowest is not None and abs(record.place - slowest) > self.pace.tolerance:
            record.offset = slowest - record.steps
            self.moved.append(site)

    def _regroup(self) -> None:
        self.regrouped = True
        if self.started:
            self.regroupings += 1
