"""How a round's mean drift moves E."""

from __future__ import annotations

import numpy as np

from . import vectors
from .momentum import Momentum
from .rules import DivergedError


class Mover:
    """Moves E by just what the sites will decode, so that all hold the same E."""

    def __init__(self, beta: float, weights: int | None) -> None:
        self.momentum = Momentum(beta)
        #: The latest round's change, as the sites get it.
        self.packed = b""
        self._weights = weights
        self._remainder: np.ndarray | None = None  # what rounding left out of it

    def move(self, estimate: np.ndarray, change: np.ndarray, bits: int, push: bool) -> np.ndarray:
        """The new E. What rounding to ``bits`` leaves out of ``change`` joins the next one."""
        with np.errstate(over="ignore", invalid="ignore"):
            due = change if self._remainder is None else change + self._remainder
            moved = due.astype(estimate.dtype)
            self.packed = vectors.pack(moved, bits, self._weights)
            moved = vectors.unpack(self.packed) if bits else moved
            estimate = estimate + self.momentum.step(moved, self._weights, push)
        if not np.isfinite(estimate).all():
            raise DivergedError
        self._remainder = due - moved if bits else None
        return estimate
