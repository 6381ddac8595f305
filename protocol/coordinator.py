"""The coordinator's state machine.

==========  =======================================  ===========  ==========
phase       condition                                sends        next phase
==========  =======================================  ===========  ==========
GATHERING   stopped, or every site is finished       Stop         FINISHED
GATHERING   E is known, and the sites are there      Initialize   TRAINING
TRAINING    an increment, and c ≤ k                  Resume       TRAINING
TRAINING    c > k                                    EndSubRound  POLLING
POLLING     every φ is in, and ψ < 0.01·kφ(0)        Theta        TRAINING
POLLING     every φ is in, otherwise                 EndRound     COLLECTING
either      the round is due for another reason      EndRound     COLLECTING
COLLECTING  every drift is in: E ← E + ΣXᵢ/k                      GATHERING
==========  =======================================  ===========  ==========
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from . import messages as m
from . import vectors
from .mover import Mover
from .roster import Commit, Roster
from .rules import Rules
from .safe_functions import Zone
from .tuning import DriftSimilarity, RoundStats, Tuning
from .wire import round_up

#: A round ends when less than this share of its safe zone is left.
_LEFT_AT_END = 0.01


class Phase(Enum):
    GATHERING = auto()
    TRAINING = auto()
    POLLING = auto()
    COLLECTING = auto()
    FINISHED = auto()


@dataclass(frozen=True)
class RoundClosed:
    commit: Commit
    subrounds: int
    sites: int
    mean_steps: float
    #: Whether it ended because its safe zone was used up.
    used_up: bool
    #: The mean drift, as a share of the radius.
    drift: float
    #: None under a baseline.
    threshold: float | None
    #: Each site's mean test-then-train loss, and the weight of the rows behind it.
    losses: dict[int, tuple[float, float]]


Output = m.Order | RoundClosed


class Coordinator:
    """Events go in; orders and closed rounds come out, to be acted on in that order."""

    zone: Zone

    def __init__(
        self,
        rules: Rules,
        sites: Iterable[int],
        commit: Commit,
        epoch: int = 1,
        weights: int | None = None,
    ) -> None:
        self.rules = rules
        self.epoch = epoch
        self.roster = Roster(sites, commit, rules.lead)
        self.estimate = commit.estimate
        self.phase = Phase.GATHERING
        self.round, self.subround = commit.round, 0
        self.members: set[int] = set()
        #: The latest ticket of `sync` whose rows are in E.
        self.synced = 0
        #: How often the members have changed, the first round included.
        self.regroupings = 0
        #: The run's bytes so far. For a budget, the driver sets it before it passes on a drift.
        self.bytes_spent = 0
        self._tuning = (commit.tuning or Tuning.first(rules)) if rules.tuned else None
        self._similarity = DriftSimilarity()
        self._weights = weights
        self._mover = Mover(rules.momentum, weights)
        self._out: list[Output] = []
        self._now = self._round_began = 0.0
        self._started = self._stop_asked = self._moved = self._used_up = False
        self._regrouped = True
        self._sync_asked = self._sync_covered = 0
        self._sync_wanted: tuple[int, Sequence[int]] = (0, ())
        self._k = self._c = 0
        self._psi = self._theta = self._mean_steps = self._mean_rows = 0.0
        self._errors: list[float] = []  # the lengths of the errors that sites carry
        self._counters: dict[int, int] = {}
        self._granted: dict[int, int] = {}  # each member's pace limit
        self._held: set[int] = set()  # members that wait at theirs
        self._working: set[int] = set()  # members that have data, and haven't sent their drift
        self._phis: dict[int, float] = {}
        self._drifts: dict[int, m.Xs] = {}

    @property
    def commit(self) -> Commit:
        between = self.phase in (Phase.GATHERING, Phase.FINISHED)
        closed = self.round if between else self.round - 1
        return self.roster.commit(closed, self.estimate, self._tuning)

    @property
    def _stopping(self) -> bool:
        if not self._stop_asked:
            return False
        return all(self.roster.records[site].replayable for site in self.roster.unfinished)

    @property
    def _settling(self) -> bool:
        """Whether someone waits for E to hold everything, rounding errors included."""
        roster = self.roster
        return self._stop_asked or self._sync_asked > self.synced or bool(roster.leaving)

    @property
    def needs_every_commit(self) -> bool:
        """Whether a round must be safe before the next starts, as some site can't go back."""
        return not all(record.replayable for record in self.roster.records.values())

    @property
    def zone_used(self) -> float:
        """1 − ψ/(kφ(0)), as far as the increments tell."""
        if self.phase in (Phase.GATHERING, Phase.FINISHED) or not 0 < self._theta < math.inf:
            return 0.0
        psi = self._psi + self._c * self._theta
        return min(1.0, max(0.0, 1 - psi / (self._k * self.zone.phi_zero)))

    @property
    def deadline(self) -> float:
        """When `tick` next has something to do."""
        due = self._round_began + (self.rules.max_round_seconds or math.inf)
        return due if self.phase is Phase.TRAINING and due > self._now else math.inf

    def start(self) -> list[Output]:
        self._send(m.Hello)
        return self._advance()

    def tick(self, now: float) -> list[Output]:
        self._now = now
        return self._advance()

    def sync(self, ticket: int, steps: Sequence[int] = ()) -> list[Output]:
        """Get all that the sites have learnt into E; `synced` then reaches ``ticket``.

        That waits until site i has taken ``steps[i]`` steps.
        """
        self._sync_wanted = (ticket, steps)
        return self._advance()

    def stop(self) -> list[Output]:
        if not self._stop_asked:
            self._stop_asked = True
            self._send(m.Drain)
        return self._advance()

    def add(self, site: int) -> list[Output]:
        """Expect a new site. The run doesn't finish without it."""
        if site not in self.roster.records and self.phase is not Phase.FINISHED:
            self.roster.add(site, m.Mark(), finished=False)
            self._send(m.Hello)  # its Join may have come too early
        return self._advance()

    def remove(self, site: int) -> list[Output]:
        """End the round, and let the site go with its drift in E."""
        if not (record := self.roster.records.get(site)) or record.leaving:
            return []
        record.leaving = self._regrouped = True
        self.roster.leaving.add(site)
        return self._advance()

    def lose(self, site: int, incarnation: int) -> list[Output]:
        """The site's incarnations up to this one are dead, or as good as dead."""
        if site in self.roster.records:
            self._drop(site, incarnation)
        return self._advance()

    def receive(self, notice: m.Notice) -> list[Output]:
        record = self.roster.records.get(notice.site)
        if record is None or self.phase is Phase.FINISHED or isinstance(notice, m.Heartbeat):
            return []
        if isinstance(notice, m.Join):
            if record.leaving and record.finished and not record.present:
                self._send(m.Dismiss, notice.site, notice.incarnation)
            elif notice.incarnation > record.incarnation:
                self._drop(notice.site, notice.incarnation - 1)
                self._admit(notice)
        elif record.present and (notice.epoch, notice.incarnation) == (
            self.epoch,
            record.incarnation,
        ):
            self._hear(notice)
        return self._advance()

    def _drop(self, site: int, incarnation: int) -> None:
        record = self.roster.records[site]
        if incarnation < record.incarnation + (not record.present):
            return
        record.incarnation = incarnation
        self._send(m.Dismiss, site, incarnation)
        if record.present:
            self.roster.vacate(site)
            self._drifts.pop(site, None)
            for sites in (self.members, self._working, self._held):
                sites.discard(site)
            self._regroup()
            self._sync_asked = self._sync_covered = self.synced  # its rows are to be done again

    def _regroup(self) -> None:
        self._regrouped = True
        self.regroupings += self._started

    def _admit(self, join: m.Join) -> None:
        record = self.roster.records[join.site]
        record.incarnation, record.present, record.replayable = (
            join.incarnation,
            True,
            join.replayable,
        )
        self._regroup()
        self.roster.note(join.site, record.mark.steps, m.Status.ACTIVE)
        self._send(
            m.Admit,
            join.site,
            join.incarnation,
            record.mark,
            self.estimate is None,
            record.finished,
        )
        if self._stop_asked:
            self._send(m.Drain)

    def _hear(self, notice: m.Notice) -> None:
        site, limit = notice.site, self.roster.pace.limit
        self._moved |= notice.steps > self.roster.records[site].mark.steps
        self.roster.note(site, notice.steps, notice.status)
        if isinstance(notice, m.Offer) and self.estimate is None:
            self.estimate = vectors.unpack(notice.state)
        if site not in self.members:
            return
        current = (notice.round, notice.subround) == (self.round, self.subround)
        training = self.phase is Phase.TRAINING
        if isinstance(notice, m.Xs) and notice.round == self.round:
            self._drifts[site] = notice
        elif isinstance(notice, m.Fs) and current:
            self._phis[site] = notice.phi
        elif isinstance(notice, m.Increment) and current and training:
            self._c += notice.amount
            self._counters[site] += notice.amount
            if self._c <= self._k:
                self._resume(site)
        if site in self._drifts or notice.status is not m.Status.ACTIVE:
            self._working.discard(site)
        else:
            self._working.add(site)
        if training and self._c <= self._k:
            self._keep_pace(site, rose=self.roster.pace.limit != limit)

    def _keep_pace(self, site: int, rose: bool) -> None:
        records, limit = self.roster.records, self.roster.pace.limit
        if site in self.roster.unfinished and 0 < self._granted[site] <= records[site].steps:
            self._held.add(site)
        for held in sorted(self._held if rose else self._held & {site}):
            if records[held].steps < limit:
                self._held.discard(held)
                self._resume(held)

    def _resume(self, site: int) -> None:
        self._granted[site] = limit = self.roster.pace.limit
        self._send(m.Resume, site, self._counters[site], limit)

    def _advance(self) -> list[Output]:
        ticket, steps = self._sync_wanted
        records = self.roster.records
        if ticket > self._sync_asked and all(records[i].steps >= n for i, n in enumerate(steps)):
            self._sync_asked = ticket
        while self._take_step():
            pass
        out, self._out = self._out, []
        return out

    def _take_step(self) -> bool:
        """Make the one transition that is due, if any."""
        match self.phase:
            case Phase.GATHERING:
                return self._gather()
            case Phase.TRAINING | Phase.POLLING if self._round_is_due():
                self._end_round()
            case Phase.TRAINING if self._c > self._k:
                self.phase = Phase.POLLING
                self._send(m.EndSubRound)
            case Phase.POLLING if len(self._phis) == self._k:
                psi = math.fsum(self._phis.values())
                if self._has_room(psi):
                    self.subround += 1
                    self._start_subround(psi)
                    self._send(m.Theta, self._theta, self.roster.pace.limit)
                else:
                    self._end_round(used_up=True)
            case Phase.COLLECTING if not self.members:
                self.phase, self.round = Phase.GATHERING, self.round - 1
            case Phase.COLLECTING if len(self._drifts) == len(self.members):
                self._close_round()
            case _:
                return False
        return True

    def _round_is_due(self) -> bool:
        roster, seconds = self.roster, self.rules.max_round_seconds
        overdue = seconds is not None and self._now >= self._round_began + seconds
        return (
            self._stopping
            or self._regrouped
            or bool(roster.leaving)
            or self._sync_asked > self.synced
            or not roster.unfinished
            or (bool(self._drifts) and (math.isfinite(self._theta) or not self._working))
            or (overdue and (self._moved or bool(self._working)))
        )

    def _gather(self) -> bool:
        roster = self.roster
        owed = bool(self._errors) and bool(roster.present())
        for site in sorted(roster.leaving):
            if not (owed and roster.records[site].present):
                roster.records[site].finished, roster.records[site].cut_short = True, False
                roster.vacate(site)
                roster.leaving.discard(site)
                self._regrouped = True
                self._send(m.Dismiss, site, sys.maxsize)
                self.regroupings += 1
        waiting_for = [record for record in roster.records.values() if not record.finished]
        all_here = all(record.present for record in waiting_for)
        # After a restart any site may hold a drift, so even a stop waits for them all.
        ready = all_here or self._started or (self._stop_asked and self.epoch == 1)
        can_start = (
            ready and self.estimate is not None and (owed or any(s.present for s in waiting_for))
        )
        no_data = ready and self.estimate is None and not roster.unfinished
        drained = all(record.replayable or not record.present for record in waiting_for)
        stopped = self._stop_asked and ready and drained and (self._started or not can_start)
        if not owed and (not waiting_for or no_data or stopped):
            self.phase, self.synced = Phase.FINISHED, self._sync_asked
            self._send(m.Stop)
        elif can_start:
            self._start_round()
        else:
            if self._started or (all_here and not roster.active):  # no site has anything to give
                self.synced = self._sync_asked
            return False
        return True

    def _start_round(self) -> None:
        assert self.estimate is not None
        rules, rows = self.rules, sum(record.mark.rows for record in self.roster.records.values())
        self.members = set(self.roster.present())
        self._k, self._working = len(self.members), set(self.roster.active)
        self.zone, radius, period = rules.zone(self.estimate, self._weights), 0.0, 0
        if tuning := self._tuning:
            radius = round_up(max(tuning.threshold * self.zone.length, rules.min_radius))
            self.zone, period = rules.zone(self.estimate, self._weights, radius), tuning.longest
        self.round, self.subround = self.round + 1, 1
        self._round_began, self._moved = self._now, False
        psi = self._opening_psi()
        self._start_subround(self._k * self.zone.phi_zero if psi is None else psi)
        if rules.sync != "fgm" or (rules.warm_up and not rows):
            period = {"fgm": 1, "periodic": rules.period, "once": 0}[rules.sync]
            period = 0 if self._settling and self._errors else period  # wait for EndRound
            self.subround, self._theta = 0, math.inf
            self._granted = dict.fromkeys(self.members, 0)
        elif psi is None:
            self.phase, self.subround, self._theta = Phase.POLLING, 0, 0.0
        if self._regrouped:
            self._mover.momentum.reset()
        self._send(
            m.Initialize,
            vectors.pack(self.estimate) if self._regrouped else self._mover.packed,
            self._theta,
            self.roster.pace.limit,
            period,
            rows,
            self._k,
            *((self._mean_steps, self._mean_rows) if rules.correction else (0.0, 0.0)),
            self._regrouped,
            radius,
            self._mover.momentum.pushed,
        )
        self.regroupings += not self._started
        self._started, self._regrouped = True, False

    def _opening_psi(self) -> float | None:
        """ψ as a round starts. None if only the sites can tell, or if it leaves no room."""
        if self.epoch > 1 and not self._started:
            return None  # sites that outlived the last coordinator bring their drifts with them
        if self._regrouped and self._errors:
            return None
        phis = [self.zone.phi_at_length(error) for error in self._errors]
        if None in phis:
            return None
        psi = math.fsum(filter(None, phis)) + (self._k - len(phis)) * self.zone.phi_zero
        return psi if self._has_room(psi) else None

    def _has_room(self, psi: float) -> bool:
        return psi < _LEFT_AT_END * self._k * self.zone.phi_zero

    def _start_subround(self, psi: float) -> None:
        """θ = −ψ/(2k)."""
        roster, limit = self.roster, self.roster.pace.limit
        self.phase, self._psi, self._c = Phase.TRAINING, psi, 0
        self._theta = -round_up(psi / (2 * self._k))
        self._phis = {}
        self._counters = dict.fromkeys(self.members, 0)
        self._granted = dict.fromkeys(self.members, limit)
        self._held = {s for s in roster.unfinished if 0 < limit <= roster.records[s].steps}

    def _end_round(self, used_up: bool = False) -> None:
        self.phase, self._sync_covered, self._used_up = Phase.COLLECTING, self._sync_asked, used_up
        if len(self._drifts) < len(self.members):
            # With no room from the start, it is the sites' errors that fill the zone.
            self._send(m.EndRound, self._settling or (used_up and not self.subround))

    def _close_round(self) -> None:
        assert self.estimate is not None
        drifts, self._drifts = dict(sorted(self._drifts.items())), {}
        change, watched, steps, rows = np.zeros(len(self.estimate)), {}, [], 0
        sharing = max(1, sum(map(self._shares_in_mean, drifts.values())))
        for site, xs in drifts.items():
            record = self.roster.records[site]
            change += (drift := vectors.unpack(xs.drift))
            if self.rules.auto:
                watched[site] = drift[: self._weights]
            steps.append(xs.steps - record.mark.steps)
            rows += xs.rows - record.mark.rows
            record.mark = m.Mark(xs.position, xs.steps, xs.rows)
            if not (record.finished or xs.error or site in self.roster.unfinished):
                record.finished, record.cut_short = True, self._stop_asked and not record.replayable
        change /= sharing
        self._errors = [xs.error for xs in drifts.values() if xs.error]
        # An E that someone waits for is the plain mean: no later round may come to correct a push.
        goes_on = bool(any(steps) and self.roster.unfinished) and not self._settling
        if self._mover.momentum.pushed and not any(steps):  # so the last round had the last rows
            self.estimate, self._regrouped = self._mover.momentum.retract(self.estimate), True
        # If the sites have kept nothing back, neither does the coordinator.
        bits = self.rules.bits if self._errors else 0
        self.estimate = self._mover.move(self.estimate, change, bits, push=goes_on)
        self._mean_steps, self._mean_rows = sum(steps) / sharing, rows / sharing
        threshold = (self._tuning or self.rules).threshold
        if self._tuning:
            stats = RoundStats(
                similarity=self._similarity.update(watched),
                sites=len(drifts),
                rows=rows,
                steps=max(steps),
                used_up=self._used_up,
                total_rows=self.commit.rows,
                total_bytes=self.bytes_spent,
                state_bytes=self.estimate.nbytes,
            )
            self._tuning = self._tuning.after(stats, self.rules)
        self.phase, self.members = Phase.GATHERING, set()
        self.synced = self.synced if self._errors else self._sync_covered
        losses = {site: (xs.loss, xs.loss_weight) for site, xs in drifts.items() if xs.loss_weight}
        self._out.append(
            RoundClosed(
                commit=self.commit,
                subrounds=self.subround,
                sites=len(drifts),
                mean_steps=self._mean_steps,
                used_up=self._used_up,
                drift=self.zone.reached(change),
                threshold=threshold if self.rules.sync == "fgm" else None,
                losses=losses,
            )
        )

    def _shares_in_mean(self, xs: m.Xs) -> bool:
        """A site that had no data all round would only hold E back, so it isn't counted.

        One that has finished a paced share is: the others' last rows must weigh what its own did.
        """
        trained = xs.steps > self.roster.records[xs.site].mark.steps
        return trained or xs.status is m.Status.ACTIVE or bool(self.rules.lead and xs.steps)

    def _send(self, kind: type[m.Order], *fields: Any) -> None:
        self._out.append(kind(self.epoch, self.round, self.subround, *fields))
