"""scikit-learn's SGD arithmetic for one row, which the dense and the sparse kernel share."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .jit import inlined, inlined_strict
from .kernel_settings import (
    CONSTANT,
    HINGE,
    HUBER,
    INSENSITIVE,
    LOG,
    MODIFIED_HUBER,
    OPTIMAL,
    SQUARED,
    SQUARED_HINGE,
)

#: A call returns after this many weights × rows, which is about a millisecond.
WORK_PER_CALL = 4_000_000
#: What a row costs beside its features, in the same unit.
WORK_PER_ROW = 64
#: Weights are kept as scale·w, which makes the L2 penalty one multiplication, down to this scale.
MIN_SCALE = 1e-6
#: scikit-learn's bound on the loss's derivative.
_MAX_SLOPE = 1e12
_LOG_2 = math.log(2.0)

#: The minibatches and rows done, φ, the summed loss, its weight, and False if the next minibatch
#: met a number that isn't finite.
Outcome = tuple[int, int, float, float, float, bool]


@inlined_strict
def target_and_gain(
    s: Any, y: float, positive: int, eta: float, weight: float, outside: float, inside: float
) -> tuple[float, float]:
    """A row's target, and its gain: the step for a loss whose derivative is 1.

    ``outside`` and ``inside`` are what rows weigh outside the class ``positive``, and inside it.
    """
    target: Any = np.float64(y)
    if s.classifies:
        target = 1.0 if target == positive else -1.0
    return target, -eta * weight * (inside if target > 0.0 else outside)


@inlined_strict
def take_step(
    s: Any, target: float, p: float, gain: float, weight: float, loss: float, product: float
) -> tuple[float, float, float]:
    """The step after predicting ``p``, then the running loss, which is loss + log product."""
    value, factor, slope = _loss(s.loss, s.margin, target, p)
    loss += weight * value
    if weight == 1.0 and product < 1e300:
        product *= factor
    elif factor != 1.0:
        loss += weight * math.log(factor)
    step = gain * (slope if abs(slope) < _MAX_SLOPE else math.copysign(_MAX_SLOPE, slope))
    return step, loss, product


@inlined
def _loss(kind: int, margin: float, y: float, p: float) -> tuple[float, float, float]:
    """The loss of predicting ``p`` for ``y``, and its derivative in ``p``. Classes are ±1.

    It returns (a, b, derivative), where the loss is a + log b: rows can then share a logarithm.
    """
    z = y * p
    if kind == LOG:
        above, below = exp_as_fraction(-abs(z))
        total = above + below
        return max(-z, 0.0), total / below, -y * (above if z > 0.0 else below) / total
    if kind == HINGE:
        return (margin - z, 1.0, -y) if z <= margin else (0.0, 1.0, 0.0)
    if kind == MODIFIED_HUBER and z < -1.0:
        return -4.0 * z, 1.0, -4.0 * y
    if kind == MODIFIED_HUBER or kind == SQUARED_HINGE:  # noqa: SIM109
        short = max(1.0 - z, 0.0)
        return short * short, 1.0, -2.0 * y * short
    error = p - y
    if kind == SQUARED or (kind == HUBER and abs(error) <= margin):
        return 0.5 * error * error, 1.0, error
    sign = 1.0 if error > 0.0 else -1.0
    if kind == HUBER:
        return margin * (abs(error) - 0.5 * margin), 1.0, sign * margin
    excess = max(abs(error) - margin, 0.0)
    if kind == INSENSITIVE:
        return excess, 1.0, sign if excess > 0.0 else 0.0
    return excess * excess, 1.0, 2.0 * sign * excess


@inlined
def exp_as_fraction(x: float) -> tuple[float, float]:
    """The numerator and denominator of eˣ for x ≤ 0. It is 0 from −709 down.

    Each row waits for the last one's sigmoid, and this makes dense rows about a tenth quicker than
    ``exp`` does. It is 2ᵏ·eʳ, with the Padé approximant of order 5 for eʳ, off by under 10⁻¹⁵.
    """
    x = max(x, -709.0)
    k = np.rint(x * (1.0 / _LOG_2))
    r = x - k * _LOG_2
    square = r * r
    even = 30240.0 + square * (3360.0 + square * 30.0)
    odd = r * (15120.0 + square * (420.0 + square))
    power = np.int64((np.int64(k) + 1023) << 52).view(np.float64)
    return power * (even + odd), even - odd


@inlined
def is_finite(value: float) -> bool:
    """Replaces numba's ``isfinite``, which computes x − x: reordering turns that into 0."""
    return abs(value) < math.inf


@inlined
def learning_rate(s: Any, t: float) -> float:
    if s.schedule == CONSTANT:
        return s.eta0
    if s.schedule == OPTIMAL:
        return 1.0 / (s.alpha * (s.t0 + t))
    return s.eta0 / t**s.power_t


@inlined
def truncated(w: Any, moved: Any, due: Any, zero: Any) -> Any:
    """``w`` after the cumulative L1 penalty (Tsuruoka, Tsujii and Ananiadou, 2009).

    ``due`` is the total so far, and ``moved`` is how far that has moved ``w``. It stops at
    ``zero``, whose type is that of the others.
    """
    lowered, raised = max(zero, w - (due + moved)), min(zero, w + (due - moved))
    return lowered if w > zero else raised if w < zero else w


@inlined
def row_at(order: np.ndarray, place: int) -> Any:
    """The row at ``place``. It is unsigned, which spares numba's test for a negative index."""
    return np.uint64(order[np.uint64(place)] if len(order) else place)


@inlined
def row_ahead(order: np.ndarray, place: int, rows: int) -> Any:
    """The row at ``place``, or the last one if that is past the end."""
    return np.int64(row_at(order, min(place, (len(order) or rows) - 1)))


@inlined
def total_weight(weight: np.ndarray, order: np.ndarray, first: int, last: int) -> float:
    if not len(weight):
        return float(last - first)
    total = 0.0
    for place in range(first, last):
        total += weight[row_at(order, place)]
    return total
