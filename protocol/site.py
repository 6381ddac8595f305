"""A site's state machine. The numbered steps are those in round.py.

========  ===================  =================================  ==========
phase     event                answer                             next phase
========  ===================  =================================  ==========
any       Hello, a new epoch   Join                               JOINING
JOINING   Admit                                                   WAITING
WAITING   Initialize                                              TRAINING
WAITING   Initialize, θ = 0    Fs                                 POLLED
TRAINING  the counter rises    Increment, and wait for Resume     TRAINING
TRAINING  the pace limit       StatusUpdate, and wait for Resume  TRAINING
TRAINING  EndSubRound          Fs                                 POLLED
POLLED    Theta                                                   TRAINING
either    EndRound, or period  Xs                                 WAITING
any       Stop, Dismiss                                           STOPPED
========  ===================  =================================  ==========
"""

from __future__ import annotations

import math
import sys
from enum import Enum, auto
from typing import Any, Protocol

import numpy as np

from . import messages as m
from . import vectors
from .momentum import Momentum
from .round import SiteCounter
from .rules import DivergedError, Rules
from .safe_functions import Zone
from .wire import round_up


class Model(Protocol):
    """The site's copy of the model. Whoever drives the machine trains it."""

    weights: int | None

    def get_state(self) -> np.ndarray: ...

    def begin_round(
        self, zone: Zone, state: np.ndarray, correction: np.ndarray | None, rows: int, sites: int
    ) -> None: ...


class SitePhase(Enum):
    JOINING = auto()
    WAITING = auto()
    TRAINING = auto()
    POLLED = auto()
    STOPPED = auto()


class Site:
    """Events go in and messages come out. The driver trains while `allowance` is above zero."""

    zone: Zone

    def __init__(
        self, site: int, incarnation: int, rules: Rules, model: Model, replayable: bool = True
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
        self._in_estimate = m.Mark()  # the rows up to here are in E; the later ones in the drift
        self._sent = False  # whether this round's drift is with the coordinator
        self._phi = 0.0
        self._counter = SiteCounter(theta=0.0, z=0.0, k=0)  # each subround has its own
        self._limit = self._sites = 0
        self._last_step = sys.maxsize  # after which it sends its drift unasked
        self._correction: np.ndarray | None = None
        self._momentum = Momentum(rules.momentum)
        self._error: np.ndarray | None = None  # what rounding left out of the drift last sent
        self._error_length = 0.0
        self._loss = self._loss_weight = 0.0

    @property
    def allowance(self) -> int:
        """How many minibatches the site may train on before it must hear more."""
        counter = self._counter
        if self.phase is not SitePhase.TRAINING or counter.value > counter.acknowledged:
            return 0
        last = min(self._limit or sys.maxsize, self._last_step)
        return last if last == sys.maxsize else max(0, last - self.mark.steps)

    @property
    def phi_limit(self) -> float:
        """The φ at which the counter rises next."""
        return self._counter.next_phi()

    def start(self) -> list[m.Notice]:
        return [self._notice(m.Join, self.replayable)]

    def offer(self, state: np.ndarray) -> list[m.Notice]:
        return [self._notice(m.Offer, vectors.pack(state))]

    def set_status(self, status: m.Status) -> list[m.Notice]:
        changed, self.status = status is not self.status, status
        return [self._notice(m.StatusUpdate)] if changed else []

    def trained(
        self, mark: m.Mark, phi: float, loss: float, loss_weight: float, done: bool
    ) -> list[m.Notice]:
        """Step 3: record that the model is trained up to ``mark``, and now has this φ."""
        was = self.status
        self.mark, self.status = mark, m.Status.DONE if done else m.Status.ACTIVE
        self._loss += loss
        self._loss_weight += loss_weight
        monitored = math.isfinite(self._counter.theta)
        if monitored and not math.isfinite(phi):
            raise DivergedError
        if mark.steps >= self._last_step:
            return self._send_drift()
        if monitored:
            self._phi = phi
            if increase := self._counter.update(phi):
                return [self._notice(m.Increment, increase)]
        if self.status is not was or not self.allowance:
            return [self._notice(m.StatusUpdate)]
        return []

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
            case _ if self.phase is SitePhase.WAITING or order.round != self.round:
                pass
            case m.EndRound():
                return self._send_drift(order.exact)
            case m.Theta() if order.subround > self.subround:
                self._start_subround(order)
            case m.EndSubRound() if order.subround == self.subround:
                return self._send_phi()
            case m.Resume() if order.subround == self.subround:
                self._counter.acknowledged, self._limit = order.counter, order.limit
        return []

    def _admit(self, order: m.Admit) -> list[m.Notice]:
        self.epoch, self.phase, self._sent = order.epoch, SitePhase.WAITING, False
        # If E ends where this site's drift begins, the drift is still good, and is kept.
        if order.mark not in (self._in_estimate, self.mark):
            self.mark, self.status, self._error = order.mark, m.Status.ACTIVE, None
        self._in_estimate = order.mark
        if order.finished:
            self.status = m.Status.DONE
        return [] if self.status is m.Status.ACTIVE else [self._notice(m.StatusUpdate)]

    def _start_round(self, order: m.Initialize) -> list[m.Notice]:
        """Step 1: adopt E, plus whatever of the site's last drift didn't get into it."""
        estimate = vectors.unpack(order.estimate)
        if order.regrouped:
            self._correction = None
            self._momentum.reset()
        else:
            if order.mean_rows:
                self._correct(estimate, order)
            estimate = self._momentum.step(estimate, self.zone.weights, order.pushed)
            estimate += self.zone.estimate
        if self._sent:
            self._in_estimate, self._sent = self.mark, False
        kept = self.mark != self._in_estimate
        carried = self._drift() if kept else self._error
        state = estimate if carried is None else estimate + carried
        self.zone = self.rules.zone(estimate, self.model.weights, order.radius)
        self.model.begin_round(self.zone, state, self._correction, order.rows, order.sites)
        self.round, self._sites = order.round, order.sites
        since = self.mark if math.isfinite(order.theta) else self._in_estimate
        self._last_step = since.steps + order.period if order.period else sys.maxsize
        if carried is None:
            self._phi = self.zone.phi_zero
        else:  # the coordinator works φ out from the error's length, and the two must agree
            known = None if kept else self.zone.phi_at_length(self._error_length)
            self._phi = self.zone.phi(state - estimate) if known is None else known
        self._start_subround(order)
        if not order.theta:
            return self._send_phi()
        return self._send_drift() if self.mark.steps >= self._last_step else []

    def _correct(self, change: np.ndarray, order: m.Initialize) -> None:
        """Update the drift correction: hᵢ ← hᵢ + 0.5·((rᵢ/r̄)·Δ − Xᵢ)/s̄, which keeps Σhᵢ = 0."""
        rows = self.mark.rows - self._in_estimate.rows
        sent = self._drift() if self._error is None else self._drift() - self._error
        pull = (rows / order.mean_rows * change - sent)[: self.zone.weights]
        pull *= 0.5 / order.mean_steps
        self._correction = pull if self._correction is None else self._correction + pull

    def _start_subround(self, order: m.Initialize | m.Theta) -> None:
        """Step 2: note zᵢ = φ(Xᵢ), and start a counter at 0."""
        self.phase, self.subround = SitePhase.TRAINING, order.subround
        self._limit = order.limit if math.isfinite(order.theta) else 0
        self._counter = SiteCounter(order.theta, self._phi, self._sites)

    def _send_phi(self) -> list[m.Notice]:
        self.phase, self._phi = SitePhase.POLLED, round_up(self._phi)
        return [self._notice(m.Fs, self._phi)]

    def _send_drift(self, exact: bool = False) -> list[m.Notice]:
        drift = self._drift()
        if not np.isfinite(drift).all():
            raise DivergedError
        bits = 0 if exact or self.status is m.Status.DONE else self.rules.bits
        packed = vectors.pack(drift, bits, self.zone.weights)
        self._error, self._error_length = None, 0.0
        if bits and (error := drift - vectors.unpack(packed)).any():
            self._error = error
            self._error_length = round_up(float(np.linalg.norm(error.astype(np.float64))))
        weight = self._loss_weight
        loss = self._loss / weight if weight else 0.0
        self.phase, self._sent = SitePhase.WAITING, True
        self._loss = self._loss_weight = 0.0
        position, _, rows = self.mark
        return [self._notice(m.Xs, packed, position, rows, loss, weight, self._error_length)]

    def _drift(self) -> np.ndarray:
        estimate = self.zone.estimate
        return (self.model.get_state() - estimate).astype(estimate.dtype, copy=False)

    def _notice(self, kind: type[m.Notice], *fields: Any) -> m.Notice:
        stamp = (self.site, self.incarnation, self.epoch, self.round, self.subround)
        return kind(*stamp, self.mark.steps, self.status, *fields)
