"""The outer step: from a round's mean drift to the next E."""

from __future__ import annotations

import numpy as np

from . import vectors
from .collection import MeanDrift
from .momentum import Momentum
from .rules import DivergedError, Rules


class OuterStep:
    """Holds E, and moves it by each round's mean drift: first compressed, then with momentum.

    E moves by just what the sites will decode, so that all hold the same E.
    """

    def __init__(self, rules: Rules, estimate: np.ndarray | None, weights: int | None) -> None:
        #: None until a site offers a state to start from.
        self.estimate = estimate
        #: The lengths of the rounding errors that sites kept back from their latest drifts.
        self.site_errors: list[float] = []
        #: Whether the sites need E itself, because they can't work it out from the latest change.
        self.needs_full_broadcast = False
        self._bits = rules.bits
        self._weights = weights
        self._momentum = Momentum(rules.momentum)
        self._packed_change = b""
        self._error: np.ndarray | None = None  # what rounding left out of that change

    def apply(self, mean: MeanDrift, last: bool) -> None:
        """Move E. A ``last`` step has no momentum, as no later round may come to correct it."""
        assert self.estimate is not None
        trained = mean.most_steps > 0
        if self._momentum.pushed and not trained:  # so the step before had the last rows
            self.estimate = self._momentum.retract(self.estimate)
            self.needs_full_broadcast = True
        self.site_errors = [xs.error for xs in mean.messages if xs.error]
        with np.errstate(over="ignore", invalid="ignore"):
            change = self._compress(mean.vector, self.estimate.dtype)
            step = self._momentum.step(change, self._weights, push=trained and not last)
            estimate = self.estimate + step
        if not np.isfinite(estimate).all():
            raise DivergedError
        self.estimate = estimate

    def end_with(self, estimate: np.ndarray) -> None:
        """Go back to an earlier E, as the run's last. What rounding has kept back is void."""
        self.estimate, self.site_errors = estimate, []

    def broadcast(self, full: bool) -> tuple[bytes, bool]:
        """The packed vector to send to the sites, and whether they must add momentum to it.

        It is the latest change in E. If ``full`` it is E itself, and momentum starts again.
        """
        assert self.estimate is not None
        if not full:
            return self._packed_change, self._momentum.pushed
        self._momentum.reset()
        self.needs_full_broadcast = False
        return vectors.pack(self.estimate), False

    def _compress(self, change: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """The change as the sites will decode it. What rounding leaves out joins the next one."""
        # If the sites have kept nothing back, neither does the coordinator.
        bits = self._bits if self.site_errors else 0
        due = change if self._error is None else change + self._error
        sent = due.astype(dtype)
        self._packed_change = vectors.pack(sent, bits, self._weights)
        self._error = None
        if bits:
            sent = vectors.unpack(self._packed_change)
            self._error = due - sent
        return sent
