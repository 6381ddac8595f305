"""Safe functions, and the zone that one of them draws around E."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from . import arrays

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
        #: BALL, VARIANCE or NORM; None for a user's function.
        self.kind = BUILT_IN.index(function) if isinstance(function, str) else None
        self.length = arrays.norm(estimate[: self.weights])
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
        if callable(self._function):
            x = drift[: self.weights].astype(np.float64, copy=False)
            return as_number(self._function(x, self._centre, self.radius))
        return self._built_in_phi(lambda at: drift[at])

    def phi_of(self, state: np.ndarray) -> float:
        """φ of a model's drift from this zone's E."""
        if callable(self._function):
            return self.phi(state - self.estimate)
        return self._built_in_phi(lambda at: state[at] - self.estimate[at])

    def phi_at_length(self, length: float) -> float | None:
        """φ of any drift of this length, if the length is all that it depends on."""
        if not length:
            return self.phi_zero
        if self.kind not in (BALL, VARIANCE):
            return None
        return built_in_phi(self.kind, length * length, 0.0, self.length, self.radius)

    def reached(self, drift: np.ndarray, shrink: float = 0.0) -> float:
        """The length of ``drift + shrink * E``, as a share of the radius."""
        x = drift[: self.weights]
        square = arrays.dot(x, x)
        if shrink:
            square += 2 * shrink * arrays.dot(x, self.estimate) + (shrink * self.length) ** 2
        return math.sqrt(abs(square)) / self.radius

    @cached_property
    def _centre(self) -> np.ndarray:
        return self.estimate[: self.weights].astype(np.float64)

    def _built_in_phi(self, drift_at: Callable[[slice], np.ndarray]) -> float:
        assert self.kind is not None
        dtype, square, dot = arrays.product_type(self.estimate), 0.0, 0.0
        with np.errstate(over="ignore", invalid="ignore"):  # the caller reports the divergence
            for at in arrays.blocks(self.weights):
                x = drift_at(at).astype(dtype, copy=False)
                square += float(x @ x)
                if self.kind == NORM:
                    dot += float(x @ self.estimate[at].astype(dtype, copy=False))
        return built_in_phi(self.kind, square, dot, self.length, self.radius)
