"""Safe functions, and the zone that one of them draws around E."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

#: ``phi(drift, estimate, radius)``: convex in ``drift``, and negative where that is zero.
SafeFunction = Callable[[np.ndarray, np.ndarray, float], float]

BUILT_IN = ("ball", "variance", "norm")
BALL, VARIANCE, NORM = range(3)


def built_in_phi(kind: int, square: float, dot: float, length: float, radius: float) -> float:
    """φ(x) from ‖x‖² (``square``), x·E (``dot``), ‖E‖ (``length``) and T (``radius``).

    - ball: ‖x‖ − T
    - variance: ‖x‖² − T²
    - norm: max(−T − x·E/‖E‖, ‖x + E‖ − ‖E‖ − T)

    It uses scalars alone, so that the kernel compiles this very function.
    """
    if kind == BALL:
        return math.sqrt(square) - radius
    if kind == VARIANCE:
        return square - radius * radius
    outward = math.sqrt(abs(square + 2.0 * dot + length * length)) - length - radius
    inward = -radius - dot / length if length > 0.0 else -radius
    return inward if inward > outward else outward  # in this order a NaN comes through


def as_number(phi: Any) -> float:
    try:
        return float(phi)
    except (TypeError, ValueError):
        raise TypeError(f"a safe function must return one number; got {phi!r}") from None


class Zone:
    """The safe zone of one round.

    Only the first ``weights`` entries of a state count (all, if None). The rest are buffers,
    which are averaged but not watched.
    """

    def __init__(
        self,
        function: str | SafeFunction,
        estimate: np.ndarray,
        threshold: float,
        min_radius: float,
        weights: int | None = None,
    ) -> None:
        self.estimate = estimate
        self.weights = len(estimate) if weights is None else weights
        self._function = function
        self._centre = estimate[: self.weights].astype(np.float64)
        #: BALL, VARIANCE or NORM; None for a user's function.
        self.kind = BUILT_IN.index(function) if isinstance(function, str) else None
        self.length = float(np.linalg.norm(self._centre))
        self.radius = max(threshold * self.length, min_radius)
        self.phi_zero = (
            self.phi(np.zeros(self.weights))
            if self.kind is None
            else built_in_phi(self.kind, 0.0, 0.0, self.length, self.radius)
        )
        # θ is a small share of φ(0), and travels as a float32.
        if not -math.inf < self.phi_zero < -1e-30:
            raise ValueError(
                f"a safe function must be negative at zero drift, but φ(0) = {self.phi_zero}"
            )

    def phi(self, drift: np.ndarray) -> float:
        """φ of a drift from this zone's E."""
        x = drift[: self.weights].astype(np.float64, copy=False)
        if callable(self._function):
            return as_number(self._function(x, self._centre, self.radius))
        assert self.kind is not None
        dot = float(x @ self._centre) if self.kind == NORM else 0.0
        return built_in_phi(self.kind, float(x @ x), dot, self.length, self.radius)

    def phi_at_length(self, length: float) -> float | None:
        """φ of any drift of this length, if the length is all that it depends on."""
        if not length:
            return self.phi_zero
        if self.kind not in (BALL, VARIANCE):
            return None
        return built_in_phi(self.kind, length * length, 0.0, self.length, self.radius)

    def reached(self, drift: np.ndarray) -> float:
        """A drift's length as a share of the radius."""
        return float(np.linalg.norm(drift[: self.weights].astype(np.float64))) / self.radius
