"""The outer step: from a round's mean drift to the next E."""

from __future__ import annotations

import math
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from . import arrays, vectors
from .collection import MeanDrift
from .messages import Optimizer, Xs
from .momentum import Momentum
from .rules import DivergedError, Rules

#: The running mean of E gives round r the weight 10/(r + 9), but no less than this.
_LEAST_WEIGHT = 0.2
#: β for an optimiser that has momentum itself, and for one with none at sites that don't run ahead.
_BESIDE_MOMENTUM, _NEAR_AND_PLAIN = 0.5, 0.85
#: A network's gradients grow for about this many steps, as it leaves its random start.
_SETTLING_STEPS = 100


class Overshoot:
    """Tells that momentum does harm: the sites' drifts have grown to twice their least."""

    def __init__(self) -> None:
        self.is_seen = False
        self._square: float | None = None  # a running mean of ‖Xᵢ‖² a step
        self._least = math.inf

    def update(self, mean: MeanDrift) -> None:
        if mean.most_steps <= 1:  # a warm-up says little, since drift outgrows √steps at first
            return
        if any(map(_is_settling, mean.messages)):
            self._square, self._least = None, math.inf
            return
        square = sum(xs.length * xs.length for xs in mean.messages) / (mean.k * mean.mean_steps)
        self._square = square if self._square is None else (self._square + square) / 2
        self._least = min(self._least, self._square)
        self.is_seen |= self._square > 4 * self._least


def _is_settling(xs: Xs) -> bool:
    """Whether its drifts are to be expected to grow."""
    is_young = xs.optimizer and xs.steps < _SETTLING_STEPS
    return bool(is_young or xs.optimizer & Optimizer.WARMING_UP)


def _suited_momentum(mean: MeanDrift, is_near: bool) -> float | None:
    """β for these sites' optimisers, or None if the rules' own will do."""
    kinds = reduce(or_, (xs.optimizer for xs in mean.messages))
    if kinds & Optimizer.ADAPTIVE:  # on its steps, which top-k delays, any does a transformer harm
        return 0.0
    if kinds & Optimizer.WITH_MOMENTUM:
        return _BESIDE_MOMENTUM
    return _NEAR_AND_PLAIN if kinds and is_near else None


class Broadcast(NamedTuple):
    """What the sites need to work out E. The fields are those of `messages.Initialize`."""

    estimate: vectors.Packed
    shrink: float = 0.0
    pushed: bool = False
    momentum: float = 0.0


class OuterStep:
    """Holds E, and moves it by each round's mean drift: first compressed, then with momentum.

    E moves by just what the sites will decode, so that all hold the same E. Each E is a new array,
    since commits keep the old one.
    """

    def __init__(self, rules: Rules, estimate: np.ndarray | None, weights: int | None) -> None:
        #: None until a site offers a state to start from.
        self.estimate = estimate
        #: By site, the length of what compression kept back from its latest drift.
        self.site_errors: dict[int, float] = {}
        self._rules = rules
        self._weights = weights
        self._momentum = Momentum(rules.momentum, rules.outer_rate)
        self._change: Broadcast | None = None  # the latest, until it is sent
        self._error: np.ndarray | None = None  # what compression left out of that change
        self._unpushed: np.ndarray | None = None  # E + Δ, if the latest step went further
        self._mean: np.ndarray | None = None  # of the latest few E, for `settle`
        self._averages = bool(rules.density and rules.momentum)
        self._rounds = 0
        self._overshoot = Overshoot()

    @property
    def needs_full_broadcast(self) -> bool:
        """Whether the sites need E itself, because they can't work it out from a change."""
        return self._change is None

    def apply(self, mean: MeanDrift, last: bool, is_near: bool = False) -> None:
        """Move E, and use up ``mean.vector``.

        A ``last`` step is the plain mean, as no later round may come to correct a push.
        """
        assert self.estimate is not None
        trained = mean.most_steps > 0
        # If nobody trained, the step before had the last rows.
        retracted = None if trained else self._unpushed
        estimate = self.estimate if retracted is None else retracted
        suited = _suited_momentum(mean, is_near)
        self._momentum.beta = beta = self._rules.momentum if suited is None else suited
        if self._rules.momentum_is_tentative:
            self._overshoot.update(mean)
        push = trained and not (last or self._momentum.is_plain or self._overshoot.is_seen)
        self.site_errors = {xs.site: xs.error for xs in mean.messages if xs.error}
        with np.errstate(over="ignore", invalid="ignore"):
            packed, change = self._compress(mean.vector, estimate.dtype)
            arrays.add_multiple(change, mean.shrink, estimate)
            self._unpushed = estimate + change if push and not self._averages else None
            step = self._momentum.step(change, self._weights, push)
            estimate = np.add(estimate, step, out=step)
        if not arrays.all_finite(estimate):
            raise DivergedError
        self.estimate = estimate
        chosen = beta if self._rules.momentum_is_tentative and push else 0.0
        self._change = Broadcast(packed, mean.shrink, push, chosen) if retracted is None else None
        if self._averages and trained:
            self._add_to_mean(estimate)

    def settle(self) -> None:
        """End the run with the mean of the latest few E, if one was kept.

        Top-k delays most of each change by some rounds, and momentum on delayed changes makes E
        swing about its course. The mean is on it.
        """
        if self._mean is not None:
            self.estimate, self._mean = self._mean, None

    def forget_mean(self) -> None:
        """Start the mean anew, so that the final model has all that E has now."""
        self._mean = None

    def end_with(self, estimate: np.ndarray) -> None:
        """Go back to an earlier E, as the run's last. What compression has kept back is void."""
        self.estimate, self.site_errors, self._mean = estimate, {}, None

    def broadcast(self, full: bool) -> Broadcast:
        """The latest change in E. If ``full`` it is E itself, and momentum starts again."""
        assert self.estimate is not None
        change, self._change = self._change, None
        if change and not full:
            return change
        del change  # so that it is freed before E is packed
        self._momentum.reset()
        self._unpushed = None
        return Broadcast(vectors.pack(self.estimate))

    def _add_to_mean(self, estimate: np.ndarray) -> None:
        self._rounds += 1
        if self._mean is None:
            self._mean = estimate.copy()
            return
        weight, weights = max(_LEAST_WEIGHT, 10 / (self._rounds + 9)), self._mean[: self._weights]
        weights *= 1 - weight
        arrays.add_multiple(weights, weight, estimate[: self._weights])
        self._mean[len(weights) :] = estimate[len(weights) :]  # buffers are not averaged

    def _compress(self, due: np.ndarray, dtype: np.dtype) -> tuple[vectors.Packed, np.ndarray]:
        """The change, packed and as the sites will decode it. What is left out joins the next."""
        # If the sites have kept nothing back, neither does the coordinator.
        bits = self._rules.bits if self.site_errors else 0
        if self._error is not None:
            due += self._error
        sent = due.astype(dtype, copy=False)
        packed, self._error = vectors.pack(sent, bits, self._weights, self._rules.density), None
        if bits:
            sent = vectors.unpack(packed)
            self._error = np.subtract(due, sent, out=due)
        return packed, sent
