"""The compiled loop for CSR rows, whose cost follows the non-zeros rather than the width.

The L2 penalty and the correction h move every weight, but all alike. So an output's weights are
kept as w = a·v + b·h: the penalty multiplies a and b, the correction adds 1 to b, and a row changes
v in its own columns alone. With u = v − E, the drift is

    x = a·u + (a − 1)·E + b·h

and ‖x‖² and x·E, which are all that φ needs, follow from the six products of u, E and h. Those are
of u rather than v so that a small drift isn't the difference of large numbers.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...protocol.safe_functions import built_in_phi
from .jit import compile_once, inlined, inlined_strict, prefetch, prefetch_span, read_only, writable
from .kernel import shared_signature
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

#: What is kept for each column, side by side so that one load from memory brings it all: v, E, h,
#: and how far the L1 penalty has moved the weight in this minibatch. A model with no use for the
#: last ones goes without them, so that more of it fits in the cache.
_V, _E, _H, _MOVED = range(4)
#: What is kept for each output. ``age`` counts the non-zeros and minibatches since `_fold`.
#: ``decay`` is the product of the penalty's factors since `LazyWeights.take_decay`.
_NAMES = "a", "b", "uu", "ue", "uh", "ee", "eh", "hh", "age", "decay"
_SUMS = np.dtype([(name, "f8") for name in _NAMES])
#: Rounding errors are cleared at this age per column, which adds little to a non-zero's cost.
_MAX_AGE = 8
_WORK_PER_NONZERO = 16
_PREFETCH_ROWS = 4
#: scikit-learn slows the intercept on sparse data, since every row moves it and few move a weight.
_INTERCEPT_DECAY = 0.01


class LazyWeights:
    """A state's weights in the kernel's form. Its intercepts stay in the state."""

    def __init__(self, outputs: int, width: int, dtype: np.dtype, has_h: bool, has_l1: bool):
        self.form = outputs, width, dtype, has_h, has_l1
        self.columns = np.empty((outputs, width, 1 + (_MOVED if has_l1 else _E + has_h)), dtype)
        self.sums = np.empty(outputs, _SUMS)

    def load(self, state: np.ndarray, estimate: np.ndarray, correction: np.ndarray) -> None:
        _loader(state.dtype)(self.columns, self.sums, state, estimate, correction)

    def take_decay(self) -> float:
        """The factor by which the L2 penalty has shrunk the weights since the last call."""
        decay, self.sums["decay"] = float(self.sums["decay"][0]), 1.0
        return decay

    def store(self, state: np.ndarray) -> None:
        """Write the weights into ``state``. Training goes on as if this hadn't happened."""
        _storer(state.dtype)(self.columns, self.sums, state)


@functools.cache
def sparse_kernel_for(dtype: np.dtype, index: np.dtype) -> Callable[..., Outcome]:
    """`_train` for float32 or float64 data, with int32 or int64 column indices."""
    matrix = read_only(dtype), read_only(index), read_only(np.int64)
    return compile_once(_train, (*_lazy_signature(dtype), *matrix, *shared_signature(dtype)))


@functools.cache
def _loader(dtype: np.dtype) -> Callable[..., None]:
    return compile_once(_load, (*_lazy_signature(dtype), *[read_only(dtype)] * 3))


@functools.cache
def _storer(dtype: np.dtype) -> Callable[..., None]:
    return compile_once(_store, (*_lazy_signature(dtype), writable(dtype)))


def _lazy_signature(dtype: np.dtype) -> tuple[Any, Any]:
    return writable(dtype, 3), writable(_SUMS)


def _load(
    columns: np.ndarray,
    sums: np.ndarray,
    state: np.ndarray,
    estimate: np.ndarray,
    correction: np.ndarray,
) -> None:
    outputs, width, _ = columns.shape
    for output in range(outputs):
        table = columns[output]
        for j in range(width):
            at = np.uint64(output * width + j)
            table[j, _V], table[j, _E] = state[at], estimate[at]
            if table.shape[1] > _H:
                table[j, _H] = correction[at]
            if table.shape[1] > _MOVED:
                table[j, _MOVED] = 0.0
        sums[output].a, sums[output].b, sums[output].decay = 1.0, 0.0, 1.0
        _fold(table, sums[output])


def _store(columns: np.ndarray, sums: np.ndarray, state: np.ndarray) -> None:
    outputs, width, _ = columns.shape
    for output in range(outputs):
        table, a, b = columns[output], sums[output].a, sums[output].b
        for j in range(width):
            state[np.uint64(output * width + j)] = a * table[j, _V] + b * _h(table, j)


def _train(
    columns: np.ndarray,
    sums: np.ndarray,
    values: np.ndarray,
    indices: np.ndarray,
    starts: np.ndarray,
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
    """As the dense kernel, for `LazyWeights` and the three arrays of a well-formed CSR matrix."""
    s = settings[0]
    outputs, width, _ = columns.shape
    steps = work = 0
    phi = loss = loss_weight = 0.0
    while steps < len(bounds) - 1:
        first, last = bounds[steps], bounds[steps + 1]
        square = dot = 0.0
        for output in range(outputs):
            table, z, at = columns[output], sums[output], outputs * width + output
            for place in range(first, last if len(margins) else first):
                row = np.int64(row_at(order, place))
                span = slice(starts[row], starts[row + 1])
                margin = _dot(table, z, values[span], indices[span], indices[:0]) + state[at]
                margins[place - bounds[0], output] = margin
            state[at], part, nonzeros = _descend(
                values, indices, starts, y, weight, order, first, last, table, z,
                np.float64(state[at]), output if outputs > 1 else 1,
                class_weights[output, 0], class_weights[output, 1], s, t,
            )  # fmt: skip
            loss += part
            state[at] += correction[at]
            z.b += 1.0
            z.age += nonzeros + 1
            if z.age > _MAX_AGE * width:
                _fold(table, z)
            a, b, c, drift = z.a, z.b, z.a - 1.0, np.float64(state[at] - estimate[at])
            square += a * a * z.uu + c * c * z.ee + b * b * z.hh + drift * drift
            square += 2.0 * (a * c * z.ue + a * b * z.uh + c * b * z.eh)
            dot += a * z.ue + c * z.ee + b * z.eh + drift * estimate[at]
            work += nonzeros * _WORK_PER_NONZERO + (last - first + 2) * WORK_PER_ROW
        if not is_finite(square):
            return steps, 0, phi, loss, loss_weight, False
        # Rounding can leave a square of zero just below it.
        phi = built_in_phi(s.safe_function, abs(square), dot, s.length, s.radius)
        loss_weight += total_weight(weight, order, first, last)
        t += s.sites * (last - first)
        steps += 1
        if not phi < phi_limit or work >= WORK_PER_CALL:
            break
    return steps, bounds[steps] - bounds[0], phi, loss, loss_weight, True


@inlined_strict
def _descend(
    values: np.ndarray,
    indices: np.ndarray,
    starts: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    order: np.ndarray,
    first: int,
    last: int,
    table: np.ndarray,
    z: Any,
    intercept: float,
    positive: int,
    outside: float,
    inside: float,
    s: Any,
    t: float,
) -> tuple[float, float, int]:
    """One ``partial_fit`` of the output whose columns are ``table``, and whose `_SUMS` are ``z``.

    Returns the intercept (NaN on failure), the loss, and the number of non-zeros.
    """
    loss = l1_due = 0.0
    product = 1.0
    nonzeros = 0
    for place in range(first, last):
        _prefetch_rows(values, indices, starts, y, order, place)
        ahead = row_ahead(order, place + 1, len(y))
        upcoming = indices[starts[ahead] : starts[ahead + 1]]
        row = np.int64(row_at(order, place))
        x, where = values[starts[row] : starts[row + 1]], indices[starts[row] : starts[row + 1]]
        nonzeros += len(x)
        p = _dot(table, z, x, where, upcoming) + intercept
        if not is_finite(p):
            return math.nan, loss, nonzeros
        row_weight = np.float64(weight[row]) if len(weight) else 1.0
        eta = learning_rate(s, t)
        t += s.sites
        target, gain = target_and_gain(s, y[row], positive, eta, row_weight, outside, inside)
        decay = max(0.0, 1.0 - eta * s.l2)
        z.a *= decay
        z.b *= decay
        z.decay *= decay
        if z.a < MIN_SCALE:
            _fold(table, z)
        step, loss, product = take_step(s, target, p, gain, row_weight, loss, product)
        if step != 0.0:
            _add(table, z, x, where, step / z.a)
            if s.fit_intercept:
                intercept += step * _INTERCEPT_DECAY
        if s.l1 > 0.0:
            l1_due += eta * s.l1
            _truncate(table, z, where, l1_due)
    for place in range(first, last if s.l1 > 0.0 else first):
        row = np.int64(row_at(order, place))
        for k in range(starts[row], starts[row + 1]):
            table[indices[k], _MOVED] = 0.0
    return intercept, loss + math.log(product), nonzeros


@inlined
def _h(table: np.ndarray, j: Any) -> Any:
    return table[j, _H] if table.shape[1] > _H else table.dtype.type(0.0)


@inlined
def _dot(
    table: np.ndarray, z: Any, x: np.ndarray, where: np.ndarray, upcoming: np.ndarray
) -> float:
    """w·x. Meanwhile it starts to load the ``upcoming`` columns, which are the next row's."""
    with_v = with_h = x.dtype.type(0.0)
    column_bytes = table.shape[1] * table.itemsize
    for k in range(len(x)):
        if k < len(upcoming):
            prefetch(table, np.int64(upcoming[k]) * column_bytes)
        j = np.uint64(where[k])
        with_v += table[j, _V] * x[k]
        with_h += _h(table, j) * x[k]
    return z.a * with_v + z.b * with_h


@inlined
def _add(table: np.ndarray, z: Any, x: np.ndarray, where: np.ndarray, factor: float) -> None:
    """v += factor·x. One row's share of each product is summed in the weights' own precision."""
    narrow = x.dtype.type(factor)
    uu = ue = uh = x.dtype.type(0.0)
    for k in range(len(x)):
        j = np.uint64(where[k])
        before, e = table[j, _V], table[j, _E]
        table[j, _V] = after = before + narrow * x[k]
        change = _difference(after, before)
        uu += change * (_difference(after, e) + _difference(before, e))
        ue += change * e
        uh += change * _h(table, j)
    z.uu, z.ue, z.uh = z.uu + uu, z.ue + ue, z.uh + uh


@inlined_strict
def _difference(a: Any, b: Any) -> Any:
    """a − b, which the compiler may not merge with the sums around it."""
    return a - b


@inlined
def _truncate(table: np.ndarray, z: Any, where: np.ndarray, due: float) -> None:
    """The L1 penalty, which scikit-learn applies to a sparse row's own columns alone."""
    a, b, products = z.a, z.b, (z.uu, z.ue, z.uh)
    for k in range(len(where)):
        j = np.uint64(where[k])
        carried = b * table[j, _H]
        before = a * table[j, _V] + carried
        after = truncated(before, np.float64(table[j, _MOVED]), due, 0.0)
        table[j, _MOVED] += after - before
        products = _set(table, j, table.dtype.type((after - carried) / a), products)
    z.uu, z.ue, z.uh = products


@inlined
def _set(
    table: np.ndarray, j: Any, v: float, products: tuple[float, float, float]
) -> tuple[float, float, float]:
    """Set one entry of v. Returns u·u, u·E and u·h, brought up to date."""
    uu, ue, uh = products
    before, e = np.float64(table[j, _V]), np.float64(table[j, _E])
    table[j, _V] = v
    change = np.float64(v) - before
    return uu + change * (2.0 * (before - e) + change), ue + change * e, uh + change * table[j, _H]


@inlined
def _fold(table: np.ndarray, z: Any) -> None:
    """Make v the weights themselves, and take the products afresh. This visits every column."""
    a, b = z.a, z.b
    uu = ue = uh = ee = eh = hh = 0.0
    for j in range(len(table)):
        e, h = np.float64(table[j, _E]), np.float64(_h(table, j))
        table[j, _V] = a * table[j, _V] + b * h
        u = table[j, _V] - e
        uu, ue, uh = uu + u * u, ue + u * e, uh + u * h
        ee, eh, hh = ee + e * e, eh + e * h, hh + h * h
    z.uu, z.ue, z.uh, z.ee, z.eh, z.hh = uu, ue, uh, ee, eh, hh
    z.a, z.b, z.age = 1.0, 0.0, 0.0


@inlined
def _prefetch_rows(
    values: np.ndarray,
    indices: np.ndarray,
    starts: np.ndarray,
    y: np.ndarray,
    order: np.ndarray,
    place: int,
) -> None:
    """Start to load where a late row starts, and a nearer row."""
    prefetch(starts, row_ahead(order, place + 2 * _PREFETCH_ROWS, len(y)) * starts.itemsize)
    row = row_ahead(order, place + _PREFETCH_ROWS, len(y))
    prefetch_span(values, starts[row], starts[row + 1] - starts[row])
    prefetch_span(indices, starts[row], starts[row + 1] - starts[row])
    prefetch(y, row * y.itemsize)
