"""The compiled loop: scikit-learn's SGD updates, the drift correction and φ."""

from __future__ import annotations

import functools
import inspect
import math
import zlib
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_jitable

from ...protocol import safe_functions
from ...protocol.safe_functions import built_in_phi
from . import settings as settings_module
from .settings import (
    CONSTANT,
    HINGE,
    HUBER,
    INSENSITIVE,
    LOG,
    MODIFIED_HUBER,
    OPTIMAL,
    SETTINGS,
    SQUARED,
    SQUARED_HINGE,
)

# Sums may be reordered, which SIMD needs. NaN and infinity still come through.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
_inlined = register_jitable(forceinline=True, _nrt=False, **_OPTIONS)
_in_order = register_jitable(forceinline=True, _nrt=False, fastmath=False, error_model="numpy")
_inlined(built_in_phi)

#: A call returns after this many weights × rows, which is about a millisecond.
_WORK_PER_CALL = 4_000_000
#: What a row costs beside its features, in the same unit.
_WORK_PER_ROW = 64
_PREFETCH_ROWS = 8
_PREFETCH_BYTES = 1024
_CACHE_LINE = 64
#: scikit-learn's bound on the loss's derivative.
_MAX_SLOPE = 1e12


@functools.cache
def kernel_for(dtype: np.dtype) -> Callable[..., tuple[int, int, float, float, float, bool]]:
    """`_train` for float32 or float64 data. It is compiled once per machine."""

    def given(element: Any, dimensions: int = 1) -> Any:
        return types.Array(element, dimensions, "C", readonly=True)  # takes writable ones too

    real, whole, double = numba.from_dtype(dtype), types.int64, types.float64
    signature = (
        *(given(real, 2), given(real), given(real), given(whole), given(whole)),
        *(real[::1], given(real), given(real)),
        *(given(double, 2), given(numba.from_dtype(SETTINGS)), double, double),
    )
    # numba names its cache files after the function, and watches only this file. So the name keeps
    # processes that compile different dtypes apart, and stands for the other files compiled in.
    sources = inspect.getsource(safe_functions) + inspect.getsource(settings_module)
    function = FunctionType(_train.__code__, globals())
    function.__qualname__ = f"train_{dtype.name}_{zlib.crc32(sources.encode()):08x}"
    try:
        kernel = numba.njit(cache=True, nogil=True, **_OPTIONS)(function)
        kernel.compile(signature)
    except (RuntimeError, OSError):  # neither the package nor the user's cache can be written to
        kernel = numba.njit(nogil=True, **_OPTIONS)(function)
        kernel.compile(signature)
    kernel.disable_compile()
    return kernel


def _train(
    X: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    order: np.ndarray,
    bounds: np.ndarray,
    state: np.ndarray,
    estimate: np.ndarray,
    correction: np.ndarray,
    class_weights: np.ndarray,
    settings: np.ndarray,
    t: float,
    phi_limit: float,
) -> tuple[int, int, float, float, float, bool]:
    """Train ``state`` in place on the minibatches between ``bounds``, until φ reaches its limit.

    An empty ``weight`` or ``order`` stands for none. Returns the minibatches and rows done, φ,
    the summed loss, its weight, and False if the next minibatch met a number that isn't finite.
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
            positive = output if outputs > 1 else 1
            state[intercepts + output], part = _descend(
                X, y, weight, order, first, last, w, np.float64(state[intercepts + output]),
                positive, class_weights[output, 0], class_weights[output, 1], moved, s, t,
            )  # fmt: skip
            loss += part
        square, dot = _correct(state, estimate, correction)
        if not _finite(square):
            return steps, 0, phi, loss, loss_weight, False
        phi = built_in_phi(s.safe_function, square, dot, s.length, s.radius)
        if len(weight):
            for place in range(first, last):
                loss_weight += weight[_row(order, place)]
        else:
            loss_weight += last - first
        t += s.sites * (last - first)
        steps += 1
        work += (last - first + 2) * (len(state) + outputs * _WORK_PER_ROW)
        if not phi < phi_limit or work >= _WORK_PER_CALL:
            break
    return steps, bounds[steps] - bounds[0], phi, loss, loss_weight, True


@_in_order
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
    weight_outside: float,
    weight_inside: float,
    moved: np.ndarray,
    s: Any,
    t: float,
) -> tuple[float, float]:
    """One ``partial_fit`` of one output. Returns the intercept (NaN on failure) and the loss.

    Each row waits for the last one's step, so the arithmetic is laid out, and kept in order, to
    put as little as possible between ``p`` and ``step``.
    """
    scale = 1.0  # the weights are scale·w, which makes the L2 penalty one multiplication
    loss = l1_due = 0.0
    product = 1.0  # its logarithm is still to be added to the loss
    for j in range(len(moved)):
        moved[j] = 0.0
    for place in range(first, last):
        _prefetch_row(X, y, order, place + _PREFETCH_ROWS)
        row = _row(order, place)
        x = X[row]
        p = scale * _dot(w, x) + intercept
        if not _finite(p):
            return math.nan, loss
        target: Any = np.float64(y[row])
        if s.classifies:
            target = 1.0 if target == positive else -1.0
        row_weight = np.float64(weight[row]) if len(weight) else 1.0
        eta = _rate(s, t)
        t += s.sites
        gain = -eta * row_weight * (weight_inside if target > 0.0 else weight_outside)
        scale *= max(0.0, 1.0 - eta * s.l2)
        if scale < 1e-6 or len(moved):
            _multiply(w, scale)
            scale = 1.0
        inverse = 1.0 / scale
        value, factor, slope = _loss(s.loss, s.margin, target, p)
        loss += row_weight * value
        if row_weight == 1.0 and product < 1e300:
            product *= factor
        elif factor != 1.0:
            loss += row_weight * math.log(factor)
        step = gain * (slope if abs(slope) < _MAX_SLOPE else math.copysign(_MAX_SLOPE, slope))
        if step != 0.0:
            _add(w, x, step * inverse)
            if s.fit_intercept:
                intercept += step
        l1_due += eta * s.l1
        _truncate(w, moved, l1_due)
    _multiply(w, scale)
    return intercept, loss + math.log(product)


@_inlined
def _loss(kind: int, margin: float, y: float, p: float) -> tuple[float, float, float]:
    """The loss of predicting ``p`` for ``y``, and its derivative in ``p``. Classes are ±1.

    It returns (a, b, derivative), where the loss is a + log b: rows can then share a logarithm.
    """
    z = y * p
    if kind == LOG:
        e = math.exp(-abs(z))
        return max(-z, 0.0), 1.0 + e, -y * (e if z > 0.0 else 1.0) / (1.0 + e)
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


@_inlined
def _finite(value: float) -> bool:
    """numba's ``isfinite`` computes x − x, which reordering turns into 0."""
    return abs(value) < math.inf


@_inlined
def _rate(s: Any, t: float) -> float:
    if s.schedule == CONSTANT:
        return s.eta0
    if s.schedule == OPTIMAL:
        return 1.0 / (s.alpha * (s.t0 + t))
    return s.eta0 / t**s.power_t


@_inlined
def _dot(w: np.ndarray, x: np.ndarray) -> float:
    total = w.dtype.type(0.0)
    for j in range(len(x)):
        total += w[j] * x[j]
    return total


@_inlined
def _add(w: np.ndarray, x: np.ndarray, factor: float) -> None:
    narrow = w.dtype.type(factor)
    for j in range(len(x)):
        w[j] += narrow * x[j]


@_inlined
def _multiply(w: np.ndarray, factor: float) -> None:
    if factor != 1.0:
        narrow = w.dtype.type(factor)
        for j in range(len(w)):
            w[j] *= narrow


@_inlined
def _truncate(w: np.ndarray, moved: np.ndarray, penalty: float) -> None:
    """The cumulative L1 penalty (Tsuruoka, Tsujii and Ananiadou, 2009), which stops at zero.

    ``penalty`` is the total due so far, and ``moved`` is how far it has moved each weight.
    """
    zero, due = w.dtype.type(0.0), w.dtype.type(penalty)
    for j in range(len(moved)):
        before, so_far = w[j], moved[j]
        lowered, raised = max(zero, before - (due + so_far)), min(zero, before + (due - so_far))
        after = lowered if before > zero else raised if before < zero else before
        w[j] = after
        moved[j] = so_far + (after - before)


@_inlined
def _correct(state: np.ndarray, estimate: np.ndarray, step: np.ndarray) -> tuple[float, float]:
    """Add the correction. Returns ‖x‖² and x·E of the drift x."""
    square = dot = 0.0
    for j in range(len(state)):
        state[j] += step[j]
        drift = np.float64(state[j] - estimate[j])
        square += drift * drift
        dot += drift * estimate[j]
    return square, dot


@_inlined
def _row(order: np.ndarray, place: int) -> Any:
    """Unsigned, which spares the test for a negative index."""
    return np.uint64(order[np.uint64(place)] if len(order) else place)


@_inlined
def _prefetch_row(X: np.ndarray, y: np.ndarray, order: np.ndarray, place: int) -> None:
    """Start to load a row. The processor follows on by itself in a long one."""
    row = np.int64(_row(order, min(place, len(order) - 1) if len(order) else place))
    size = X.shape[1] * X.itemsize
    for offset in range(0, min(size + _CACHE_LINE - 1, _PREFETCH_BYTES), _CACHE_LINE):
        _prefetch(X, row * size + offset)
    _prefetch(y, row * y.itemsize)


def _type_prefetch(typing_context: Any, array: Any, offset: Any) -> Any:
    """``_prefetch(array, offset)`` hints that a byte will be read. It is safe past the end."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.gep(builder.bitcast(data, pointer), [arguments[1]])
        function = builder.module.declare_intrinsic(
            "llvm.prefetch", [pointer], ir.FunctionType(ir.VoidType(), [pointer, *[flag] * 3])
        )
        builder.call(function, [address, flag(0), flag(3), flag(1)])  # read, keep close, data
        return context.get_dummy_value()

    return types.void(array, offset), generate


_prefetch = intrinsic(_type_prefetch)
