"""A site's copy of the model, seen as E plus a drift: what it sends, and how it takes a new E."""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

import numpy as np

from . import arrays, vectors
from . import messages as m
from .momentum import Momentum
from .rules import DivergedError, Rules
from .safe_functions import Zone
from .wire import round_up


class Readable(Protocol):
    """A flat vector that gives one piece at a time. An array is one."""

    def __getitem__(self, at: slice, /) -> np.ndarray: ...


class Model(Protocol):
    """What is trained. Whoever drives the site does that. `Trainer` documents each member."""

    weights: int | None
    decay: float
    worthwhile_steps: int
    site_weight: float

    def read_state(self) -> Readable: ...

    def take_logs(self) -> m.Logs: ...

    def describe_optimizer(self) -> int: ...

    def renew(self) -> None: ...

    def begin_round(
        self, zone: Zone, state: np.ndarray, correction: np.ndarray | None, rows: int, sites: int
    ) -> None: ...


class PackedDrift(NamedTuple):
    """The fields of `messages.Xs` that describe the drift."""

    drift: vectors.Packed
    shrink: float
    error: float
    length: float


class Replica:
    """The vectors of a site.

    What int8 and int4 leave out of a drift stays in the model, as the start of the next drift.
    What top-k leaves out is most of it, so that goes into a buffer, which φ doesn't see.
    """

    zone: Zone

    def __init__(self, rules: Rules, model: Model) -> None:
        self.model = model
        #: φ of the drift that the coordinator takes the site to start this round with.
        self.opening_phi = 0.0
        self._rules = rules
        self._momentum = Momentum(rules.momentum, rules.outer_rate)
        self._correction: np.ndarray | None = None
        self._error: np.ndarray | None = None
        self._error_length = 0.0
        self._sent: PackedDrift | None = None  # kept only if it may be needed again
        self._sent_state: np.ndarray | None = None  # the model then, if training went on

    def pack_drift(self, exact: bool, has_rows: bool, goes_on: bool) -> PackedDrift:
        """The drift, to be sent. If training ``goes_on``, the next drift starts here."""
        rules, estimate, state = self._rules, self.zone.estimate, self.model.read_state()
        weights, bits = self.zone.weights, 0 if exact else rules.bits
        shrink, self.model.decay = self.model.decay - 1, 1.0
        # A site with no rows doesn't count in the mean, so its buffer must wait until it does.
        keeps_buffer = bool(rules.density and bits and not has_rows)
        bits, buffer = (0, None) if keeps_buffer else (bits, self._error if rules.density else None)
        error = (np.zeros_like(estimate) if buffer is None else buffer) if bits else None
        packed: vectors.Packed = []
        square = 0.0
        sent_state = np.empty_like(estimate) if goes_on else None
        for at, piece_bits in vectors.piece_spans(len(estimate), bits, weights):
            piece = state[at]
            if sent_state is not None:
                sent_state[at] = piece
            drift = (piece - estimate[at]).astype(estimate.dtype, copy=False)
            if not arrays.all_finite(drift):
                raise DivergedError
            if rules.measured or rules.momentum_is_tentative:
                square += arrays.norm(drift[: max(0, weights - at.start)]) ** 2
            if shrink:
                arrays.remove_multiple(drift, shrink, estimate[at])
            if buffer is not None:
                drift += buffer[at]
            packed.append(vectors.pack_piece(drift, piece_bits, rules.density))
            if error is not None:
                error[at] = drift
                vectors.add(error[at], packed[-1:], -1)
        if not keeps_buffer:
            self._error_length = 0.0 if error is None else round_up(arrays.norm(error))
            self._error = error if self._error_length else None
        sent = PackedDrift(packed, shrink, self._error_length, math.sqrt(square))
        self._sent = sent._replace(drift=[*packed]) if rules.correction or rules.density else None
        self._sent_state = sent_state
        return sent

    def take_back(self) -> None:
        """The drift that was sent never got into E. It is still in the model, too."""
        if self._rules.density and self._sent:
            # Put the buffer back as it was before that drift joined it.
            at_sending = self.model.read_state() if self._sent_state is None else self._sent_state
            buffer = self._unpack(self._sent.drift, self._sent.shrink)
            buffer -= at_sending[:] - self.zone.estimate
            self._error = buffer if self._error is None else buffer + self._error
            self._error_length = round_up(arrays.norm(self._error))
        self._sent = self._sent_state = None

    def forget(self) -> None:
        """Drop all that is left of earlier drifts, since their rows will be trained on again."""
        self._error = self._sent = self._sent_state = None
        self._error_length = 0.0

    def start_round(self, order: m.Initialize, sent_rows: int, unsent: m.Mark | None) -> float:
        """Adopt the new E, plus whatever the site has that isn't in it. Returns φ.

        ``sent_rows`` were in the last drift. ``unsent`` counts the steps and rows that are in the
        model and not in E, if there are any.
        """
        model = self.model
        is_ahead = self._sent_state is not None
        state = self._unsent_drift() if unsent else None
        estimate = self._next_estimate(order, sent_rows)
        self._sent = self._sent_state = None
        self.zone = zone = self._rules.zone(estimate, model.weights, order.radius)
        self.opening_phi = phi = zone.phi_zero
        # A drift that was never sent, or was taken back, has the last rounding error in it.
        error = None if self._rules.density or (unsent and not is_ahead) else self._error
        if state is None:
            model.decay, state = 1.0, estimate.copy() if error is None else estimate + error
        else:
            arrays.add_multiple(state, model.decay if is_ahead else 1.0, estimate)
            if error is not None:
                state += error
        if error is not None:  # the coordinator works φ out from its length, and the two must agree
            known = zone.phi_at_length(self._error_length)
            self.opening_phi = phi = zone.phi_of(state) if known is None else known
        if unsent:
            phi = zone.phi_of(state)
        rows = order.rows + (order.sites * unsent.rows if unsent and is_ahead else 0)
        model.begin_round(zone, state, self._correction, rows, order.sites)
        return phi

    def _unsent_drift(self) -> np.ndarray:
        """What training has added since the drift was sent, or else since E."""
        state, sent = self.model.read_state(), self._sent_state
        drift = self.zone.estimate.copy() if sent is None else sent
        for at, _ in vectors.piece_spans(len(drift), 0, None):
            newer = state[at] - drift[at]
            # The weights' decay since the sending is left out, and applied to the new E instead.
            if sent is not None and self.model.decay != 1:
                arrays.remove_multiple(newer, self.model.decay - 1, sent[at])
            drift[at] = newer
        return drift

    def _next_estimate(self, order: m.Initialize, sent_rows: int) -> np.ndarray:
        if order.regrouped:
            self._correction = None
            self._momentum.reset()
            return vectors.unpack(order.estimate)
        estimate = self.zone.estimate
        if not (order.shrink or order.mean_rows or order.pushed):  # the usual case needs no copy
            self._momentum.reset()
            vectors.add(estimate, order.estimate)
            return estimate
        change = self._unpack(order.estimate, order.shrink)
        if order.mean_rows:
            self._correct(sent_rows / order.mean_rows * change, order.mean_steps)
        if self._rules.momentum_is_tentative:
            self._momentum.beta = order.momentum
        estimate += self._momentum.step(change, self.zone.weights, order.pushed)
        return estimate

    def _correct(self, fair_part: np.ndarray, mean_steps: float) -> None:
        """Update the drift correction: hᵢ ← hᵢ + 0.5·((rᵢ/r̄)·Δ − Xᵢ)/s̄, which keeps Σhᵢ = 0."""
        assert self._sent is not None
        vectors.add(fair_part, self._sent.drift, -1)
        arrays.add_multiple(fair_part, -self._sent.shrink, self.zone.estimate)
        pull = fair_part[: self.zone.weights]
        pull *= 0.5 / mean_steps
        if self._correction is not None:
            pull += self._correction
        self._correction = pull

    def _unpack(self, packed: vectors.Packed, shrink: float) -> np.ndarray:
        vector = vectors.unpack(packed)
        arrays.add_multiple(vector, shrink, self.zone.estimate)
        return vector
