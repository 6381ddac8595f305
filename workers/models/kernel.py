"""The compiled loop for dense rows: scikit-learn's SGD updates, the drift correction and φ."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import float64

from ...protocol.safe_functions import built_in_phi
from .jit import compile_once, inlined, inlined_strict, prefetch, prefetch_span, read_only, writable
from .kernel_settings import SETTINGS
from .sgd import (
    MIN_SCALE,
    WORK_PER_CALL,
    WORK_PER_ROW,
    Outcome,
    is_finite,
    learning_rate,
    row_ahead,
    row_at,
    take_step,
    target_and_gain,
    total_weight,
    truncated,
)

_PREFETCH_ROWS = 8


@functools.cache
def kernel_for(dtype: np.dtype) -> Callable[..., Outcome]:
    """`_train` for float32 or float64 data."""
    return compile_once(_train, (read_only(dtype, 2), *shared_signature(dtype)))


def shared_signature(dtype: np.dtype) -> tuple[Any, ...]:
    """The types of `_train`'s arguments from ``y`` on."""
    return (
        *(read_only(dtype), read_only(dtype), read_only(np.int64), read_only(np.int64)),
        *(writable(np.float64, 2), writable(dtype), read_only(dtype), read_only(dtype)),
        *(read_only(np.float64, 2), read_only(SETTINGS), float64, float64),
    )


def _train(
    X: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    order: np.ndarray,
    bounds: np.ndarray,
    margins: np.ndarray,
    state: np.ndarray,
    estimate: np.ndarray,
    correction: np.ndarray,
    class_weights: np.ndarray,
    settings: np.ndarray,
    t: float,
    phi_limit: float,
) -> Outcome:
    """Train ``state`` in place on the minibatches between ``bounds``, until φ reaches its limit.

    An empty ``weight`` or ``order`` stands for none. ``settings`` holds one `SETTINGS` record,
    which is ``s`` from here on, and ``t`` is the place in the learning-rate schedule. Unless
    ``margins`` is empty, it gets each row's outputs from before the row's minibatch.
    """
    s = settings[0]
    outputs, width = len(class_weights), X.shape[1]
    intercepts = len(state) - outputs
    moved = np.empty(width if s.l1 > 0.0 else 0, state.dtype)
    steps = work = 0
    phi = loss = loss_weight = 0.0
    while steps < len(bounds) - 1:
        first, last = bounds[steps], bounds[steps + 1]
        # One-vs-rest models are independent, so each takes the whole minibatch in turn and its
        # weights stay in the nearest cache.
        for output in range(outputs if last > first else 0):
            w = state[output * width : (output + 1) * width]
            for place in range(first, last if len(margins) else first):
                margin = _dot(w, X[row_at(order, place)]) + state[intercepts + output]
                margins[place - bounds[0], output] = margin
            positive = output if outputs > 1 else 1
            state[intercepts + output], part = _descend(
                X, y, weight, order, first, last, w, np.float64(state[intercepts + output]),
                positive, class_weights[output, 0], class_weights[output, 1], moved, s, t,
            )  # fmt: skip
            loss += part
        square, dot = _correct(state, estimate, correction)
        if not is_finite(square):
            return steps, 0, phi, loss, loss_weight, False
        phi = built_in_phi(s.safe_function, square, dot, s.length, s.radius)
        loss_weight += total_weight(weight, order, first, last)
        t += s.sites * (last - first)
        steps += 1
        work += (last - first + 2) * (len(state) + outputs * WORK_PER_ROW)
        if not phi < phi_limit or work >= WORK_PER_CALL:
            break
    return steps, bounds[steps] - bounds[0], phi, loss, loss_weight, True


@inlined_strict
def _descend(
    X: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    order: np.ndarray,
    first: int,
    last: int,
    w: np.ndarray,
    intercept: float,
    positive: int,
    outside: float,
    inside: float,
    moved: np.ndarray,
    s: Any,
    t: float,
) -> tuple[float, float]:
    """One ``partial_fit`` of one output. Returns the intercept (NaN on failure) and the loss.

    Each row waits for the last one's step, so the arithmetic is laid out, and kept in order, to
    put as little as possible between ``p`` and ``step``.
    """
    scale = 1.0
    loss = l1_due = 0.0
    product = 1.0  # its logarithm is still to be added to the loss
    for j in range(len(moved)):
        moved[j] = 0.0
    for place in range(first, last):
        ahead = row_ahead(order, place + _PREFETCH_ROWS, len(y))
        prefetch_span(X, ahead * X.shape[1], X.shape[1])
        prefetch(y, ahead * y.itemsize)
        row = row_at(order, place)
        x = X[row]
        p = scale * _dot(w, x) + intercept
        if not is_finite(p):
            return math.nan, loss
        row_weight = np.float64(weight[row]) if len(weight) else 1.0
        eta = learning_rate(s, t)
        t += s.sites
        target, gain = target_and_gain(s, y[row], positive, eta, row_weight, outside, inside)
        scale *= max(0.0, 1.0 - eta * s.l2)
        if scale < MIN_SCALE or len(moved):
            _multiply(w, scale)
            scale = 1.0
        inverse = 1.0 / scale
        step, loss, product = take_step(s, target, p, gain, row_weight, loss, product)
        if step != 0.0:
            _add(w, x, step * inverse)
            if s.fit_intercept:
                intercept += step
        l1_due += eta * s.l1
        _truncate(w, moved, l1_due)
    _multiply(w, scale)
    return intercept, loss + math.log(product)


@inlined
def _dot(w: np.ndarray, x: np.ndarray) -> float:
    total = w.dtype.type(0.0)
    for j in range(len(x)):
        total += w[j] * x[j]
    return total


@inlined
def _add(w: np.ndarray, x: np.ndarray, factor: float) -> None:
    narrow = w.dtype.type(factor)
    for j in range(len(x)):
        w[j] += narrow * x[j]


@inlined
def _multiply(w: np.ndarray, factor: float) -> None:
    if factor != 1.0:
        narrow = w.dtype.type(factor)
        for j in range(len(w)):
            w[j] *= narrow


@inlined
def _truncate(w: np.ndarray, moved: np.ndarray, penalty: float) -> None:
    zero, due = w.dtype.type(0.0), w.dtype.type(penalty)
    for j in range(len(moved)):
        before, so_far = w[j], moved[j]
        after = truncated(before, so_far, due, zero)
        w[j] = after
        moved[j] = so_far + (after - before)


@inlined
def _correct(state: np.ndarray, estimate: np.ndarray, step: np.ndarray) -> tuple[float, float]:
    """Add the correction. Returns ‖x‖² and x·E of the drift x."""
    square = dot = 0.0
    for j in range(len(state)):
        state[j] += step[j]
        drift = np.float64(state[j] - estimate[j])
        square += drift * drift
        dot += drift * estimate[j]
    return square, dot
