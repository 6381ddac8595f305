"""Nesterov momentum on E."""

from __future__ import annotations

import numpy as np


class Momentum:
    """Nesterov momentum on the mean drift Δ: v ← βv + Δ, and E ← E + Δ + βv.

    Only Δ travels. The coordinator and every site keep a v of their own, and work out the same E.
    """

    def __init__(self, beta: float) -> None:
        self._beta = beta
        self._velocity: np.ndarray | None = None

    @property
    def pushed(self) -> bool:
        """Whether the latest step had momentum."""
        return self._velocity is not None

    def reset(self) -> None:
        self._velocity = None

    def retract(self, estimate: np.ndarray) -> np.ndarray:
        """E without the latest step's βv."""
        plain = estimate.copy()
        if self._velocity is not None:
            plain[: len(self._velocity)] -= self._beta * self._velocity
        return plain

    def step(self, change: np.ndarray, weights: int | None, push: bool) -> np.ndarray:
        """How far E moves for this Δ. Without ``push`` that is Δ, and v restarts from zero.

        Buffers, which follow the first ``weights`` entries, are never pushed: a running variance
        could turn negative.
        """
        if not (push and self._beta):
            self.reset()
            return change
        velocity = change[:weights].copy()
        if self._velocity is not None:
            velocity += self._beta * self._velocity
        self._velocity, step = velocity, change.copy()
        step[:weights] += self._beta * velocity
        return step
