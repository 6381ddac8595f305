"""The outer optimiser: Nesterov momentum and a rate, on the mean drift."""

from __future__ import annotations

import numpy as np

from .arrays import add_multiple


class Momentum:
    """From the mean drift Δ to E's step: v ← βv + Δ, and E ← E + rate·(Δ + βv).

    Only Δ travels. The coordinator and every site keep a v of their own, and work out the same E.
    """

    def __init__(self, beta: float, rate: float = 1.0) -> None:
        self.beta, self._rate = beta, rate
        self._velocity: np.ndarray | None = None

    @property
    def is_plain(self) -> bool:
        """Whether every step is just Δ."""
        return not self.beta and self._rate == 1

    def reset(self) -> None:
        self._velocity = None

    def step(self, change: np.ndarray, weights: int | None, push: bool) -> np.ndarray:
        """Turn Δ into E's step, in place. Without ``push`` it stays Δ, and v restarts from zero.

        Buffers, which follow the first ``weights`` entries, are never pushed: a running variance
        could turn negative.
        """
        if not push:
            self.reset()
            return change
        step = change[:weights]
        if self.beta:
            if self._velocity is None:
                self._velocity = np.zeros_like(step)
            self._velocity *= self.beta
            self._velocity += step
            add_multiple(step, self.beta, self._velocity)
        if self._rate != 1:
            step *= self._rate
        return change
