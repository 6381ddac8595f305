"""A site's state machine. The numbered steps are those in round.py.

========  ===================  ===========================  ==========
phase     event                answer                       next phase
========  ===================  ===========================  ==========
any       Hello, a new epoch   Join                         JOINING
JOINING   Admit                                             ADMITTED
ADMITTED  Initialize                                        TRAINING
SENT      Initialize                                        TRAINING
either    Initialize, θ = 0    Fs                           POLLED
TRAINING  the counter rises    Increment; await Resume      TRAINING
TRAINING  the pace limit       StatusUpdate; await Resume   TRAINING
TRAINING  EndSubRound          Fs                           POLLED
POLLED    Theta                                             TRAINING
either    EndRound, or period  Xs                           SENT
TRAINING  an alarm, under FGM  Xs                           SENT
any       Stop, Dismiss                                     STOPPED
========  ===================  ===========================  ==========

`Allowance` says how far it may train on while it awaits an answer, and `Replica` holds its vectors.
"""

from __future__ import annotations

import math
import sys
from enum import Enum, auto
from typing import Any

import numpy as np

from . import messages as m
from . import vectors
from .allowance import NO_LIMIT, Allowance
from .replica import Model, Replica
from .round import SiteCounter
from .rules import DivergedError, Rules
from .safe_functions import Zone
from .tallies import RowMonitor
from .wire import round_up


class SitePhase(Enum):
    JOINING = auto()
    ADMITTED = auto()
    TRAINING = auto()
    POLLED = auto()
    SENT = auto()
    STOPPED = auto()


_IN_A_ROUND = (SitePhase.TRAINING, SitePhase.POLLED)
_MAY_TRAIN = (*_IN_A_ROUND, SitePhase.SENT)


class Site:
    """Events go in and messages come out. The driver trains while `allowance` is above zero."""

    def __init__(
        self,
        site: int,
        incarnation: int,
        rules: Rules,
        model: Model,
        replayable: bool = True,
        monitor: RowMonitor | None = None,
    ) -> None:
        self.site = site
        self.incarnation = incarnation
        self.rules = rules
        self.model = model
        self.replayable = replayable
        self.phase = SitePhase.JOINING
        self.status = m.Status.ACTIVE
        self.epoch = self.round = self.subround = 0
        #: Where the site stands. `Admit` may move it, and the driver then reads on from there.
        self.mark = m.Mark()
        #: The rows up to here are in E, and the later ones are in the drift.
        self.in_estimate = m.Mark()
        self._sent: m.Mark | None = None  # the end of the drift that is with the coordinator
        self._replica = Replica(rules, model)
        self._monitor = monitor
        self._allowance = Allowance(rules)
        self._phi = 0.0
        self._counter = SiteCounter(theta=0.0, z=0.0, k=0)  # each subround has its own
        self._known = (0, 0.0)  # the step whose φ the coordinator knows, and that φ
        self._sites = 0
        self._period_end = NO_LIMIT  # the step after which it sends its drift unasked
        self._loss = self._loss_weight = 0.0

    @property
    def zone(self) -> Zone:
        return self._replica.zone

    @property
    def allowance(self) -> int:
        """How many minibatches the site may train on before it must hear more."""
        if self.phase not in _MAY_TRAIN or self._phi >= self._allowance.last_phi:
            return 0
        last = min(self._allowance.last_step, self._period_end)
        return last if last == NO_LIMIT else max(0, last - self.mark.steps)

    @property
    def phi_limit(self) -> float:
        """The φ at which the counter rises or the site stops. While infinite, φ isn't needed."""
        last = self._allowance.last_phi
        if self.phase is SitePhase.TRAINING:
            return min(last, self._counter.next_phi())
        return min(last, sys.float_info.max) if self.phase is SitePhase.POLLED else last

    @property
    def _is_admitted(self) -> bool:
        """Until then it only asks to join, since `Admit` may take back the steps that it has."""
        return self.phase is not SitePhase.JOINING

    def start(self) -> list[m.Notice]:
        return [self._notice(m.Join, self.replayable)]

    def offer(self, state: np.ndarray) -> list[m.Notice]:
        return [self._notice(m.Offer, vectors.pack(state), self.model.weights or 0)]

    def set_status(self, status: m.Status) -> list[m.Notice]:
        changed, self.status = status is not self.status, status
        return [self._notice(m.StatusUpdate)] if changed and self._is_admitted else []

    def set_supply(self, is_short: bool) -> list[m.Notice]:
        """Say whether the site spends much of its time waiting for data."""
        if not (self.rules.open_ended and self._is_admitted) or is_short == self._allowance.excused:
            return []
        self._allowance.excused = is_short
        return [self._notice(m.Supply, is_short)]

    def scored(self, tally: bytes) -> list[m.Notice]:
        """Tell the scores of a round that is lasting long."""
        return [self._notice(m.Scored, tally)] if self.phase in _IN_A_ROUND else []

    def trained(
        self, mark: m.Mark, phi: float, loss: float, loss_weight: float, done: bool
    ) -> list[m.Notice]:
        """Record that the model is trained up to ``mark``, and now has this φ."""
        was = self.status
        self.mark, self.status = mark, m.Status.DONE if done else m.Status.ACTIVE
        self._loss += loss
        self._loss_weight += loss_weight
        if math.isfinite(self.phi_limit):
            if not math.isfinite(phi):
                raise DivergedError
            self._phi = phi
        return self._check_drift(mark.steps) or self._check_pace(self.status is not was)

    def receive(self, order: m.Order) -> list[m.Notice]:
        if order.epoch < self.epoch or self.phase is SitePhase.STOPPED:
            return []
        match order:
            case m.Stop():
                self.phase = SitePhase.STOPPED
            case m.Dismiss() if order.incarnation >= self.incarnation:
                self.phase = SitePhase.STOPPED
            case m.Hello() if order.epoch > self.epoch or self.phase is SitePhase.JOINING:
                self.epoch, self.phase = order.epoch, SitePhase.JOINING
                return self.start()
            case m.Admit() if order.incarnation == self.incarnation:
                return self._admit(order)
            case _ if order.epoch > self.epoch or self.phase is SitePhase.JOINING:
                pass
            case m.Initialize():
                return self._start_round(order)
            case m.Place():
                self._allowance.offset = order.place - order.steps
            case _ if self.phase not in _IN_A_ROUND or order.round != self.round:
                pass
            case m.EndRound():
                return self._send_drift(order.exact)
            case m.Theta() if order.subround > self.subround:
                return self._start_subround(order)
            case m.EndSubRound() if order.subround == self.subround:
                return self._send_phi()
            case m.Resume() if order.subround == self.subround:
                self._allowance.acknowledge(order.counter, order.limit)
        return self._check_pace()

    def _admit(self, order: m.Admit) -> list[m.Notice]:
        self.epoch, self.phase = order.epoch, SitePhase.ADMITTED
        # If E ends where a drift of this site begins, that drift is still good, and is kept.
        if order.mark != self._sent:
            has_sent, self._sent = self._sent is not None, None
            if order.mark == self.in_estimate:
                self._replica.take_back()
                if self._monitor and has_sent:
                    self._monitor.take_back()
            else:
                self.mark, self.status = order.mark, m.Status.ACTIVE
                self._replica.forget()
                self._loss = self._loss_weight = 0.0
                if self._monitor:
                    self._monitor.forget()
        self.in_estimate = order.mark
        self._allowance = Allowance(self.rules)
        self._allowance.reported = order.mark.steps
        if order.finished:
            self.status = m.Status.DONE
        return [] if self.status is m.Status.ACTIVE else [self._notice(m.StatusUpdate)]

    def _start_round(self, order: m.Initialize) -> list[m.Notice]:
        """Step 1: adopt E, and keep whatever the site has learnt that isn't in it."""
        mark, before, has_sent = self.mark, self.in_estimate, self._sent is not None
        self.in_estimate = base = self._sent or before
        self._sent, self.round, self._sites = None, order.round, order.sites
        unsent = (
            None if mark == base else m.Mark((), mark.steps - base.steps, mark.rows - base.rows)
        )
        self._phi = self._replica.start_round(order, base.rows - before.rows, unsent)
        if order.alarmed:
            self.model.renew()
        self._known = base.steps, self._replica.opening_phi
        since = base if has_sent or math.isinf(order.theta) else mark
        self._period_end = since.steps + order.period if order.period else NO_LIMIT
        self._allowance.start_round(base.steps, order.period)
        return self._start_subround(order)

    def _start_subround(self, order: m.Initialize | m.Theta) -> list[m.Notice]:
        """Step 2: start a counter at 0, from the zᵢ that the coordinator has added to ψ."""
        self.phase, self.subround = SitePhase.TRAINING, order.subround
        self._allowance.start_subround(order.limit)
        if not order.theta:
            return self._send_phi()
        step, z = self._known
        self._counter = SiteCounter(order.theta, z, self._sites)
        # Any of the steps since then may have been the one to raise the counter.
        return self._check_drift(step + 1) or self._check_pace()

    def _check_drift(self, since: int) -> list[m.Notice]:
        """Step 3: send a rise of the counter; or the drift, at the period's end or an alarm."""
        is_counting = self.phase is SitePhase.TRAINING and math.isfinite(self._counter.theta)
        rise = self._counter.update(self._phi) if is_counting and self.mark.steps >= since else 0
        if rise:
            self._allowance.wait(since, self._furthest_phi(), self._counter.value)
        is_alarmed = is_counting and self._monitor is not None and self._monitor.has_alarm
        if self.mark.steps >= self._period_end or is_alarmed:
            return self._send_drift()
        return [self._notice(m.Increment, rise)] if rise else []

    def _check_pace(self, has_news: bool = False) -> list[m.Notice]:
        is_due = self.phase in _MAY_TRAIN and self._allowance.must_report(self.mark.steps)
        return [self._notice(m.StatusUpdate)] if has_news or is_due else []

    def _send_phi(self) -> list[m.Notice]:
        self.phase, self._phi = SitePhase.POLLED, round_up(self._phi)
        self._known = self.mark.steps, self._phi
        self._allowance.wait(self.mark.steps, self._furthest_phi())
        return [self._notice(m.Fs, self._phi)]

    def _send_drift(self, exact: bool = False) -> list[m.Notice]:
        rules, (position, steps, rows) = self.rules, self.mark
        exact = exact or self.status is m.Status.DONE
        is_warm_up = rules.sync == "fgm" and math.isinf(self._counter.theta)
        self._allowance.wait(steps, self._furthest_phi(), lag=not (exact or is_warm_up))
        self.phase, self._sent, self._period_end = SitePhase.SENT, self.mark, NO_LIMIT
        allowance = self._allowance
        goes_on = allowance.last_unanswered_step > steps and allowance.last_phi > self._phi
        has_rows = self.mark != self.in_estimate or self.status is m.Status.ACTIVE
        drift = self._replica.pack_drift(exact, has_rows, goes_on)
        weight = self._loss_weight
        loss = self._loss / weight if weight else 0.0
        self._loss = self._loss_weight = 0.0
        tally, changes = self._monitor.take() if self._monitor else (b"", ())
        xs = self._notice(
            m.Xs,
            **drift._asdict(),
            position=position,
            rows=rows,
            loss=loss,
            loss_weight=weight,
            goes_on=goes_on,
            # Without the correction, long rounds would ruin a model whose sites differ.
            worthwhile_steps=self.model.worthwhile_steps * (rules.measured and rules.correction),
            weight=0.0 if self.model.site_weight == 1 else self.model.site_weight,
            logs=self.model.take_logs(),
            optimizer=self.model.describe_optimizer() * rules.momentum_is_tentative,
            tally=tally,
            changes=changes,
        )
        return [xs]

    def _furthest_phi(self) -> float:
        """The φ at which the site stops, if a message that is sent now goes unanswered."""
        return self._phi - self.rules.lag_in_zones * self.zone.phi_zero

    def _notice(self, kind: type[m.Notice], *fields: Any, **named: Any) -> m.Notice:
        stamp = (self.site, self.incarnation, self.epoch, self.round, self.subround)
        self._allowance.reported = self.mark.steps
        return kind(*stamp, self.mark.steps, self.status, *fields, **named)
