"""The coordinator's state machine.

It decides when the phase changes and what is sent. The rest is left to types with one job each:

- `Round`: FGM's subrounds, with ψ, θ and the counter c. Read it first.
- `Roster`: which sites take part, and how far each has come.
- `DriftCollection`: a round's drifts, and their mean.
- `OuterStep`: E, and how the mean drift moves it.
- `Tuner`: each round's safe zone, and under top-k its period.
- `SubroundCosts`: whether another subround is worth its round trip.
- `PaceGate`: which sites wait at the pace limit.
- `EarlyStopping`: whether more passes are of any use.
- `SyncRequests`: which calls of `sync` have been served.

==========  =======================================  ===========  ==========
phase       condition                                sends        next phase
==========  =======================================  ===========  ==========
GATHERING   stopped, or every site is finished       Stop         FINISHED
GATHERING   E is known, and the sites are there      Initialize   TRAINING
GATHERING   the same, but only a poll can find ψ     Initialize   POLLING
TRAINING    an increment, and c ≤ k                  Resume       TRAINING
TRAINING    c > k, and a subround would pay          EndSubRound  POLLING
TRAINING    c > k, otherwise                         EndRound     COLLECTING
POLLING     every φ is in, ψ < ε·kφ(0), and it pays  Theta        TRAINING
POLLING     every φ is in, otherwise                 EndRound     COLLECTING
either      `_round_is_due` for another reason       EndRound     COLLECTING
COLLECTING  every member is lost                                  GATHERING
COLLECTING  every drift is in: E ← E + ΣXᵢ/k                      GATHERING
==========  =======================================  ===========  ==========
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import numpy as np

from . import messages as m
from . import vectors
from .collection import DriftCollection
from .outer_step import OuterStep
from .pace_gate import PaceGate
from .roster import Commit, Roster
from .round import Round
from .rules import Rules
from .safe_functions import Zone
from .stopping import EarlyStopping
from .subround_costs import SubroundCosts
from .sync_requests import SyncRequests
from .tallies import Tallies, with_rows
from .tuning import Tuner


class Phase(Enum):
    GATHERING = auto()
    TRAINING = auto()
    POLLING = auto()
    COLLECTING = auto()
    FINISHED = auto()


_BETWEEN_ROUNDS = (Phase.GATHERING, Phase.FINISHED)


@dataclass(frozen=True)
class RoundClosed:
    """A round's result, for the driver to record and publish."""

    commit: Commit
    subrounds: int
    sites: int
    mean_steps: float
    #: Whether it ended because its safe zone was used up.
    used_up: bool
    #: The mean drift, as a share of the radius.
    drift: float
    #: The radius relative to ‖E‖. None under a baseline.
    threshold: float | None
    #: Each site's mean test-then-train loss, and the weight of the rows behind it.
    losses: dict[int, tuple[float, float]]
    #: What each site has logged, if anything.
    logs: dict[int, dict[str, float]]
    #: The changes in their data that sites have noticed.
    changes: dict[int, m.Changes]


Output = m.Order | RoundClosed


class Coordinator:
    """Events go in; orders and closed rounds come out, to be acted on in that order."""

    # Each round has its own, so there are none before the first.
    _round: Round
    _drifts: DriftCollection

    def __init__(
        self,
        rules: Rules,
        sites: Iterable[int],
        commit: Commit,
        epoch: int = 1,
        weights: int | None = None,
    ) -> None:
        self.rules = rules
        self.phase = Phase.GATHERING
        #: The stamp on every order. Subround 0 is a round's opening poll, or an unmonitored round.
        self.epoch, self.round, self.subround = epoch, commit.round, 0
        #: The run's bytes so far. For a budget, the driver sets it before it passes on a drift.
        self.bytes_spent = 0
        self.roster = Roster(sites, commit, rules)
        self._start_from(replace(commit, weights=commit.weights or weights))
        self._costs = SubroundCosts()
        self._gate = PaceGate(self.roster)
        self._stopping = EarlyStopping(rules.stopping, commit.passes, self.roster.slowest)
        self._syncs = SyncRequests()
        self._tallies = commit.tallies
        self._is_alarmed = False  # whether a loss rose in the last round
        self._stop_asked = False
        self._now = 0.0
        self._overdue_at = math.inf  # when the round has lasted `max_round_seconds`
        self._last_means = (0.0, 0.0)  # the last round's mean steps and rows
        self._out: list[Output] = []

    def _start_from(self, commit: Commit) -> None:
        self._weights = commit.weights
        self._outer = OuterStep(self.rules, commit.estimate, commit.weights)
        self._tuner = Tuner(self.rules, commit.tuning, commit.scale, commit.weights)

    # What a driver reads

    @property
    def estimate(self) -> np.ndarray | None:
        return self._outer.estimate

    @property
    def zone(self) -> Zone:
        return self._round.zone

    @property
    def members(self) -> set[int]:
        return self.roster.members

    @property
    def regroupings(self) -> int:
        return self.roster.regroupings

    @property
    def synced(self) -> int:
        """The latest ticket of `sync` whose rows are in E."""
        return self._syncs.served

    @property
    def commit(self) -> Commit:
        closed = self.round if self.phase in _BETWEEN_ROUNDS else self.round - 1
        return replace(
            self.roster.commit(closed, self.estimate),
            tuning=self._tuner.tuning,
            scale=self._tuner.scale,
            passes=self._stopping.passes,
            weights=self._weights,
            tallies=self._tallies,
        )

    @property
    def latest_tallies(self) -> Tallies:
        """The commit's, with what sites have told of the round that is under way."""
        if self.phase in _BETWEEN_ROUNDS:
            return self._tallies
        return with_rows(self._tallies, self._drifts.early_tallies)

    @property
    def needs_every_commit(self) -> bool:
        """Whether a round must be saved before the next starts, as some site can't replay it."""
        return not all(record.replayable for record in self.roster.records.values())

    @property
    def zone_used(self) -> float:
        return 0.0 if self.phase in _BETWEEN_ROUNDS else self._round.zone_used

    @property
    def deadline(self) -> float:
        """When `tick` next has something to do."""
        ahead = self.phase is Phase.TRAINING and self._overdue_at > self._now
        return self._overdue_at if ahead else math.inf

    # Events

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
        self._syncs.request(ticket, steps)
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
        record = self.roster.records.get(site)
        if record is None or record.leaving:
            return []
        self.roster.ask_to_leave(site)
        return self._advance()

    def lose(self, site: int, incarnation: int) -> list[Output]:
        """Give up the site's incarnations up to this one: they are dead, frozen or cut off."""
        if site in self.roster.records:
            self._dismiss(site, incarnation)
        return self._advance()

    def receive(self, notice: m.Notice) -> list[Output]:
        record = self.roster.records.get(notice.site)
        if record is None or self.phase is Phase.FINISHED or isinstance(notice, m.Heartbeat):
            return []
        alive = record.present and notice.incarnation == record.incarnation
        if isinstance(notice, m.Join):
            self._on_join(notice)
        elif alive and notice.epoch == self.epoch:
            if isinstance(notice, m.Supply):
                record.is_short_of_data = notice.is_short
            self.roster.note(notice.site, notice.steps, notice.status)
            if isinstance(notice, m.Offer) and self.estimate is None:
                estimate = vectors.unpack(notice.state)
                self._start_from(Commit(estimate=estimate, weights=notice.weights or None))
            if notice.site in self.roster.members:
                self._on_member_notice(notice)
        return self._advance()

    def _on_join(self, join: m.Join) -> None:
        site, incarnation = join.site, join.incarnation
        record = self.roster.records[site]
        if record.leaving and record.finished and not record.present:  # it has left for good
            self._send(m.Dismiss, site, incarnation)
        elif incarnation > record.incarnation:
            self._dismiss(site, incarnation - 1)
            self.roster.admit(site, incarnation, join.replayable)
            wants_offer = self.estimate is None
            self._send(m.Admit, site, incarnation, record.mark, wants_offer, record.finished)
            if self._stop_asked:
                self._send(m.Drain)

    def _dismiss(self, site: int, incarnation: int) -> None:
        """Exclude the site's incarnations up to this one, unless they are excluded already."""
        record = self.roster.records[site]
        first_allowed = record.incarnation if record.present else record.incarnation + 1
        if incarnation < first_allowed:
            return
        record.incarnation = incarnation
        self._send(m.Dismiss, site, incarnation)
        if site in self.roster.members:
            self._drifts.discard(site)
        if record.present:
            self.roster.drop(site)
            self._syncs.roll_back()

    def _on_member_notice(self, notice: m.Notice) -> None:
        """Take an increment, a φ or a drift unless it is stale, and resume who may go on."""
        site, fgm = notice.site, self._round
        training = self.phase is Phase.TRAINING
        if notice.round == self.round:
            current = notice.subround == self.subround
            if isinstance(notice, m.Increment) and current and training:
                fgm.count(site, notice.amount)
                if not fgm.needs_poll():
                    self._resume(site)
            elif isinstance(notice, m.Fs) and current:
                fgm.record_phi(site, notice.phi)
            elif isinstance(notice, m.Xs):
                self._drifts.add(notice)
            elif isinstance(notice, m.Scored):
                self._drifts.early_tallies[site] = notice.tally
        self._drifts.note(notice)
        if training and not fgm.needs_poll():
            for released in self._gate.release(site):
                self._resume(released)

    def _resume(self, site: int) -> None:
        self._send(m.Resume, site, self._round.counters[site], self._gate.grant(site))

    # Transitions

    def _advance(self) -> list[Output]:
        """Make every transition that is due, and hand over what there is to send."""
        self._syncs.check_steps(self.roster.records)
        while self.roster.moved:
            record = self.roster.records[site := self.roster.moved.pop()]
            self._send(m.Place, site, record.steps, record.place)
        while self._transition():
            pass
        out, self._out = self._out, []
        return out

    def _transition(self) -> bool:
        """Make the one transition that is due, if any."""
        match self.phase:
            case Phase.TRAINING | Phase.POLLING if self._round_is_due():
                self._end_round()
            case Phase.TRAINING if self._round.needs_poll():
                self._end_subround()
            case Phase.TRAINING:  # most events end here, so it comes early
                return False
            case Phase.POLLING if self._round.poll_is_complete():
                self._finish_poll()
            case Phase.COLLECTING if not self.members:  # all are lost: the round didn't happen
                self.phase, self.round = Phase.GATHERING, self.round - 1
            case Phase.COLLECTING if len(self._drifts.received) == len(self.members):
                self._close_round()
            case Phase.GATHERING:
                return self._gather()
            case _:
                return False
        return True

    def _gather(self) -> bool:
        """Between rounds: let sites leave, and then finish the run, start a round, or wait."""
        roster = self.roster
        owed = self._sites_hold_more()
        for site in sorted(roster.leaving):
            if not (owed and roster.records[site].present):
                roster.retire(site)
                self._send(m.Dismiss, site, sys.maxsize)

        expected = [record for record in roster.records.values() if not record.finished]
        all_here = all(record.present for record in expected)
        any_here = any(record.present for record in expected)
        # The first round waits for every site. A stop ends that wait, except after a restart,
        # when any site may hold a drift.
        ready = all_here or roster.started or (self._stop_asked and self.epoch == 1)
        can_start = ready and self.estimate is not None and (owed or any_here)
        # A site that trained under the last coordinator may be out of data, with its offer to come.
        may_offer = roster.unfinished or any(one.present and one.steps for one in expected)
        no_data = ready and self.estimate is None and not may_offer
        drained = all(record.replayable or not record.present for record in expected)
        stopped = self._stop_asked and ready and drained and (roster.started or not can_start)

        if not owed and (not expected or no_data or stopped):
            self.phase = Phase.FINISHED
            self._outer.settle()
            self._syncs.serve_due()
            self._send(m.Stop)
        elif can_start:
            self._start_round()
        else:
            if roster.started or (all_here and not roster.active):
                self._syncs.serve_due()
            return False
        return True

    def _sites_hold_more(self) -> bool:
        """Whether compression's errors or newer steps need one more round to reach E."""
        roster = self.roster
        return bool(self._outer.site_errors and roster.present()) or roster.any_runs_ahead()

    def _start_round(self) -> None:
        assert self.estimate is not None
        rules, roster, tuner = self.rules, self.roster, self._tuner
        zone, rows = tuner.zone(self.estimate), roster.rows
        # Top-k's errors wait in buffers, and are no part of the drifts.
        errors = [] if rules.density else list(self._outer.site_errors.values())
        regrouped = roster.regrouped or self._outer.needs_full_broadcast
        # Sites that outlived the last coordinator bring their drifts with them, and after a
        # regrouping the errors may be those of other sites. Then only a poll can find ψ.
        must_poll = (self.epoch > 1 and not roster.started) or (regrouped and bool(errors))

        roster.start_round()
        mean_steps, mean_rows = self._last_means
        roster.pace.start_round(
            int(mean_steps),
            self._stopping.pass_end,
            tuner.fixed_period,
            rules.packed_bytes(self.estimate),
        )
        self._drifts = DriftCollection(rules, roster.round_start(), self._outer.site_errors)
        self._round = fgm = Round(zone, len(roster.members))
        self.phase, self.round, self.subround = Phase.TRAINING, self.round + 1, 0
        self._overdue_at = self._now + (rules.max_round_seconds or math.inf)
        self._costs.ask(None)

        period = tuner.longest
        if rules.sync != "fgm" or (rules.warm_up and not rows) or tuner.needs_warm_up:
            fgm.leave_unmonitored()
            period = {"fgm": 1, "periodic": rules.period, "once": 0}[rules.sync]
        elif tuner.probe.wants_poll:
            self.phase = Phase.POLLING
            tuner.probe.poll_started(self._now)
        elif must_poll or (psi := fgm.opening_psi(errors)) is None or not fgm.has_room(psi):
            self.phase = Phase.POLLING
        else:
            fgm.start_subround(psi)
            self.subround = 1
        if self._sites_hold_more() and self._needs_exact_estimate():
            period = 0  # a drift sent unasked would leave more again, so wait for EndRound

        self._send(
            m.Initialize,
            **self._outer.broadcast(full=regrouped)._asdict(),
            theta=fgm.theta,
            limit=self._gate.grant_all(paced=fgm.monitored),
            period=period,
            rows=rows,
            sites=fgm.k,
            mean_steps=mean_steps * rules.correction,
            mean_rows=mean_rows * rules.correction,
            regrouped=regrouped,
            radius=zone.radius if rules.tuned or rules.measured else 0.0,
            alarmed=self._is_alarmed,
        )

    def _subround_pays(self, room: float) -> bool:
        """With no lag, FGM runs as published: it takes every subround that there is room for."""
        if self.rules.max_lag == 0 or not self.subround:
            return True
        return self._costs.pays(room, self.rules.packed_bytes(self.zone.estimate))

    def _end_subround(self) -> None:
        if self._subround_pays(self._round.expected_room(len(self.roster.active))):
            self.phase = Phase.POLLING
            self._costs.ask(self._now)
            self._send(m.EndSubRound)
        else:
            self._round.used_up = True
            self._end_round()

    def _finish_poll(self) -> None:
        self._costs.poll_ended(self._now)
        if not self.subround:
            self._tuner.probe.poll_ended(self._now)
        self._round.finish_poll(self._subround_pays)
        if self._round.used_up:
            self._end_round()
        else:
            self.phase, self.subround = Phase.TRAINING, self.subround + 1
            self._send(m.Theta, self._round.theta, self._gate.grant_all())

    def _round_is_due(self) -> bool:
        """Whether the round must end although its safe zone may have room left."""
        roster, drifts = self.roster, self._drifts
        if roster.regrouped or roster.leaving or not roster.unfinished or self._syncs.pending():
            return True
        if roster.pace.all_at_ceiling:
            return True
        # A site that can't replay its rows must first train on all that it has read.
        if self._stop_asked and all(roster.records[s].replayable for s in roster.unfinished):
            return True
        if drifts.received and not self._awaits_drifts():
            return True
        return self._now >= self._overdue_at and (drifts.trained or bool(roster.active))

    def _awaits_drifts(self) -> bool:
        """Whether, now that a drift has come unasked, other sites are to finish their periods."""
        roster, received = self.roster, self._drifts.received
        if not self._round.monitored:
            return not roster.active <= received.keys()
        if not self._tuner.fixed_period:  # one site has reached a round's longest length
            return False
        if self.phase is Phase.POLLING:  # that site won't answer
            return False
        rest = roster.active - received.keys()
        return any(site in roster.pace and not self._gate.is_waiting(site) for site in rest)

    def _needs_exact_estimate(self) -> bool:
        """Whether someone waits for E to hold all that the sites have."""
        return self._stop_asked or self._syncs.pending() or bool(self.roster.leaving)

    def _end_round(self) -> None:
        self.phase = Phase.COLLECTING
        self._syncs.collect()
        # Only a collection that starts with the order, and with every site training, is typical.
        self._costs.ask(self._now if self._round.used_up else None)
        if len(self._drifts.received) < len(self.roster.members):
            # With no room from the start, it is the sites' errors that fill the zone.
            filled_by_errors = self._round.used_up and not self.subround
            self._send(m.EndRound, self._needs_exact_estimate() or filled_by_errors)

    def _close_round(self) -> None:
        assert self.estimate is not None
        roster, used_up, threshold = self.roster, self._round.used_up, self._tuner.threshold
        self._costs.collection_ended(self._now)
        mean = self._drifts.take_mean(self.estimate)
        drift = self.zone.reached(mean.vector, mean.shrink)
        roster.close_round(mean.messages, self._stop_asked)
        is_last = self._needs_exact_estimate() or not roster.unfinished
        self._outer.apply(mean, is_last, self._tuner.probe.is_near)
        if self._syncs.pending():
            self._outer.forget_mean()
        self._tuner.update(mean, used_up, roster.rows, self.bytes_spent, self.estimate)
        best = self._stopping.update(mean.losses.values(), roster.slowest, self.estimate)
        if best is not None:
            self._outer.end_with(best)
            roster.finish_all()
        self._last_means = (mean.mean_steps, mean.mean_rows)
        self._tallies = with_rows(self._tallies, {xs.site: xs.tally for xs in mean.messages})
        changes = {xs.site: xs.changes for xs in mean.messages if xs.changes}
        self._is_alarmed = any(one.is_rise for some in changes.values() for one in some) or (
            self._is_alarmed and not mean.rows
        )
        if not self._sites_hold_more():
            self._syncs.serve_collected()
        self.phase = Phase.GATHERING
        self._out.append(
            RoundClosed(
                commit=self.commit,
                subrounds=self.subround,
                sites=len(mean.messages),
                mean_steps=mean.mean_steps,
                used_up=used_up,
                drift=drift,
                threshold=threshold,
                losses=mean.losses,
                logs={xs.site: dict(xs.logs) for xs in mean.messages if xs.logs},
                changes=changes,
            )
        )

    def _send(self, kind: type[m.Order], *fields: Any, **named: Any) -> None:
        self._out.append(kind(self.epoch, self.round, self.subround, *fields, **named))
