"""The table model's compiled loops: AdaGrad on sparse rows with φ kept up to date, and predicting.

Every row has a fold, and the member of that number never trains on it. So that member's loss on
the row is a cross-validated one, in any pass. That loss is what is reported, and the gates, which
scale each group of features, descend it: a group that only helps to memorise rows is turned down.

table_layout.py has the arrays' shapes. ``s`` is a `StateLayout`, and ``features`` are `FEATURE`s.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import boolean, float32, float64, int64, types

from ...protocol.safe_functions import built_in_phi
from .jit import (
    compile_once,
    inlined,
    prefetch,
    prefetch_span,
    read_only,
    vector_operations,
    writable,
)
from .table_layout import (
    FEATURE,
    KINDS,
    LANES,
    MEMBERS,
    SHARE,
    UNITS,
    Csr,
    DriftTally,
    FeatureKind,
    Rates,
    RowBuffers,
    StateLayout,
    Structure,
)

_add_members, _dot_members = vector_operations(MEMBERS)
_add_units, _dot_units = vector_operations(UNITS)
_add_lanes, _dot_lanes = vector_operations(LANES)

_ZERO, _ONE, _MEMBERS = np.array([0, 1, MEMBERS], np.float32)
#: A gate never closes altogether, since its features could then not learn their way back.
_LEAST_GATE, _LEAST_KIND_GATE, _LARGEST_GATE = np.array([0.02, 0.1, 10], np.float32)
#: A call returns after this many entries × blocks and outputs, which is about a millisecond.
_WORK_PER_CALL = 200_000
_PREFETCH_ROWS = 4
_OFFSET = int(FeatureKind.OFFSET)


#: Each kernel is compiled for its own values of these, which makes it twice as fast. With more
#: than one output their number is left open, as 0.
_OUTPUTS = _BLOCKS = 0


def training_kernel(layout: StateLayout) -> Callable[..., tuple[int, float, float, float]]:
    return _compiled(_train, layout.outputs == 1, layout.blocks)


def prediction_kernel(layout: StateLayout) -> Callable[..., None]:
    return _compiled(_predict, layout.outputs == 1, layout.blocks)


@functools.cache
def _compiled(function: Any, one_output: bool, blocks: int) -> Callable[..., Any]:
    """Named tuples are passed as plain ones, which numba's dispatcher recognises much sooner."""
    floats, integers, outputs = read_only(np.float32), read_only(np.int64), writable(np.float32, 2)
    layout = [int64] * len(StateLayout._fields)
    structure = read_only(FEATURE), integers, read_only(np.float32, 2)
    X = floats, read_only(np.int32), integers
    row = writable(np.uint32), *[writable(np.float32)] * (len(RowBuffers._fields) - 1)
    signature = list(map(types.Tuple, (layout, structure, X, row)))
    if function is _predict:
        signature += floats, integers, int64, outputs
    else:
        tally = types.Tuple([writable(kind) for kind in (SHARE, "f8", "i4", "f4")])
        rates, zone = types.Tuple([float32] * len(Rates._fields)), (int64, float64, float64)
        signature += floats, floats, read_only(np.int8), rates, tally, *zone
        signature += floats, floats, writable(np.float32), integers, integers, outputs
        signature += boolean, float64
    return compile_once(function, signature, _OUTPUTS=int(one_output), _BLOCKS=blocks)


def _predict(
    layout: Any,
    structure: Any,
    matrix: Any,
    buffers: Any,
    state: np.ndarray,
    order: np.ndarray,
    first: int,
    out: np.ndarray,
) -> None:
    X, model, row = Csr(*matrix), Structure(*structure), RowBuffers(*buffers)
    s = StateLayout(_OUTPUTS or layout[0], _BLOCKS, *layout[2:])
    _write_outputs(X, model, row, s, state, order, first, out)


@inlined
def _write_outputs(
    X: Csr,
    model: Structure,
    row: RowBuffers,
    s: StateLayout,
    state: np.ndarray,
    order: np.ndarray,
    first: int,
    out: np.ndarray,
) -> None:
    """Write the mean of the members' outputs, for the rows from the place ``first`` on."""
    for at in range(len(out)):
        count, offset = _gather(X, order[first + at] if len(order) else first + at, model, row)
        _forward(state, s, model.features, row, count, offset)
        for output in range(s.outputs):
            total = _ZERO
            for member in range(MEMBERS):
                total += row.outputs[output * MEMBERS + member]
            out[at, output] = total / _MEMBERS


def _train(
    layout: Any,
    structure: Any,
    matrix: Any,
    buffers: Any,
    y: np.ndarray,
    weight: np.ndarray,
    fold: np.ndarray,
    rate_values: Any,
    tallies: Any,
    safe_function: int,
    length: float,
    radius: float,
    estimate: np.ndarray,
    correction: np.ndarray,
    state: np.ndarray,
    order: np.ndarray,
    bounds: np.ndarray,
    tested: np.ndarray,
    all_stale: bool,
    phi_limit: float,
) -> tuple[int, float, float, float]:
    """Train ``state`` in place on the minibatches between ``bounds``, until φ reaches its limit.

    Returns the minibatches done, φ, the summed loss and its weight. An empty ``weight``, ``order``
    or ``correction`` stands for none. With ``all_stale``, the tally is of an earlier state.
    Unless ``tested`` is empty, it gets each row's outputs from before the row's minibatch.
    """
    X, model, row = Csr(*matrix), Structure(*structure), RowBuffers(*buffers)
    s = StateLayout(_OUTPUTS or layout[0], _BLOCKS, *layout[2:])
    features, rates, tally = model.features, Rates(*rate_values), DriftTally(*tallies)
    steps = work = 0
    phi = loss = loss_weight = 0.0
    while steps < len(bounds) - 1:
        touched, first, last = 0, bounds[steps], bounds[steps + 1]
        if len(tested):
            out = tested[first - bounds[0] : last - bounds[0]]
            _write_outputs(X, model, row, s, state, order, first, out)
        for place in range(first, last):
            _prefetch_rows(X, y, fold, order, place)
            at = order[place] if len(order) else place
            row_weight = weight[at] if len(weight) else _ONE
            if row_weight == 0:
                continue
            count, offset = _gather(X, at, model, row)
            _forward(state, s, features, row, count, offset)
            loss += row_weight * _loss_slopes(s, row.outputs, y[at], row_weight, fold[at])
            loss_weight += row_weight
            _train_output_layer(state, s, rates, row, fold[at])
            _train_features(state, s, rates, features, row, count, fold[at], tally.slopes)
            for entry in range(count):
                share = tally.shares[row.features[entry]]
                tally.touched[_at(touched)] = row.features[entry]
                touched, share.stale = touched + 1 - share.stale, 1
            work += (count + 8) * (s.blocks + s.outputs)
        _train_gates(state, s, rates, features, tally, touched)
        for place in range(len(correction)):
            state[place] += correction[place]
        everything = all_stale or len(correction) > 0
        for place in range(len(features) if everything else touched):
            number = place if everything else tally.touched[place]
            _measure(state, estimate, s, number, features[number].row, tally)
        square, dot = _drift(state, estimate, s.output, s.linear - s.output, LANES)
        square, dot = abs(square + tally.totals[0]), dot + tally.totals[1]
        phi = built_in_phi(safe_function, square, dot, length, radius)
        steps, work, all_stale = steps + 1, work + len(correction) // UNITS, False
        if not phi < phi_limit or work >= _WORK_PER_CALL:
            break
    return steps, phi, loss, loss_weight


@inlined
def _prefetch_rows(X: Csr, y: np.ndarray, fold: np.ndarray, order: np.ndarray, place: int) -> None:
    """Start to load a row that is soon due, and the bounds of one that is due after that."""
    if place + 2 * _PREFETCH_ROWS < len(order):
        soon, later = order[place + _PREFETCH_ROWS], order[place + 2 * _PREFETCH_ROWS]
        first, count = X.starts[soon], X.starts[soon + 1] - X.starts[soon]
        prefetch_span(X.values, first, count)
        prefetch_span(X.indices, first, count)
        prefetch(X.starts, later * X.starts.itemsize)
        prefetch(y, later * y.itemsize)
        prefetch(fold, later)


@inlined
def _gather(X: Csr, at: int, model: Structure, row: RowBuffers) -> tuple[int, float]:
    """List a row's entries, whitened and with the constant. Returns their count, and its offset."""
    count, offset, width = 0, _ZERO, len(row.whitened)
    _clear(row.whitened, width)
    for place in range(np.uint64(X.starts[at]), np.uint64(X.starts[at + 1])):
        feature, value = np.uint32(X.indices[place]), X.values[place]
        slot = model.features[feature].whitened
        if model.features[feature].kind == _OFFSET:
            offset += value
        elif slot < 0:
            row.features[count], row.values[count] = feature, value
            count += 1
        else:
            for start in range(0, width, UNITS):
                _add_units(row.whitened, start, model.whitening, slot * width + start, value)
    for slot in range(len(model.whitened)):
        row.features[count], row.values[count] = model.whitened[slot], row.whitened[slot]
        count += 1
    row.features[count], row.values[count] = len(model.features) - 1, _ONE
    return count + 1, offset


@inlined
def _forward(
    state: np.ndarray,
    s: StateLayout,
    features: np.ndarray,
    row: RowBuffers,
    count: int,
    offset: float,
) -> None:
    blocks, outputs, gates, kind_gates = s.blocks, s.outputs, s.gates, s.hidden_sums - KINDS
    _clear(row.hidden, blocks * LANES)
    for place in range(outputs * MEMBERS):
        row.outputs[place] = offset
    for entry in range(count):
        number = row.features[entry]
        feature = features[number]
        x = row.values[entry] * state[_at(gates + feature.group)]
        row.gated[entry] = x = x * state[_at(kind_gates + feature.kind)]
        linear = s.linear + np.int64(number) * outputs * MEMBERS
        for output in range(outputs):
            _add_members(row.outputs, output * MEMBERS, state, linear + output * MEMBERS, x)
        for block in range(blocks if feature.row >= 0 else 0):
            _add_lanes(row.hidden, block * LANES, state, (feature.row * blocks + block) * LANES, x)
    for lane in range(blocks * LANES):
        row.hidden[lane] = max(row.hidden[lane], _ZERO)
    for output in range(outputs):
        weights = s.output + output * blocks * LANES
        for member in range(MEMBERS):
            for lane in range(member * UNITS, blocks * LANES, LANES):
                part = _dot_units(row.hidden, lane, state, weights + lane)
                row.outputs[_at(output * MEMBERS + member)] += part


@inlined
def _loss_slopes(s: StateLayout, outputs: np.ndarray, y: float, weight: float, fold: int) -> float:
    """Replace the outputs by the weighted loss's slopes in them. Returns the fold's member's loss.

    It is the log loss for classes. For numbers it is the squared error, with half its slope.
    """
    if s.outputs > 1:
        return _softmax_slopes(outputs, int(y), weight, fold)
    if s.classifies:
        margin = -outputs[fold] if y else outputs[fold]
        loss = max(margin, _ZERO) + math.log(_ONE + math.exp(-abs(margin)))
    else:
        loss = (outputs[fold] - y) ** 2
    for member in range(MEMBERS):
        output = outputs[member]
        outputs[member] = weight * (
            (_ONE / (_ONE + math.exp(-output)) if s.classifies else output) - y
        )
    return loss


@inlined
def _softmax_slopes(outputs: np.ndarray, label: int, weight: float, fold: int) -> float:
    loss = _ZERO
    for member in range(MEMBERS):
        true_output = largest = outputs[label * MEMBERS + member]
        for place in range(member, len(outputs), MEMBERS):
            largest = max(largest, outputs[place])
        total = _ZERO
        for place in range(member, len(outputs), MEMBERS):
            outputs[place] = math.exp(outputs[place] - largest)
            total += outputs[place]
        for place in range(member, len(outputs), MEMBERS):
            outputs[place] *= weight / total
        outputs[label * MEMBERS + member] -= weight
        if member == fold:
            loss = math.log(total) + largest - true_output
    return float(loss)


@inlined
def _train_output_layer(
    state: np.ndarray, s: StateLayout, rates: Rates, row: RowBuffers, fold: int
) -> None:
    """Take the slopes back to the hidden units, step, and set the fold's member's slopes aside."""
    lanes = s.blocks * LANES
    _clear(row.back, lanes)
    for member in range(MEMBERS):
        square = _ZERO
        for lane in range(member * UNITS, lanes, LANES):
            square += _dot_units(row.hidden, lane, row.hidden, lane)
        for output in range(s.outputs):
            place, weights = output * MEMBERS + member, s.output + output * lanes
            slope = row.outputs[_at(place)]
            own = _ZERO if member == fold else slope
            step = own * _adagrad(state, s.output_sums + place, own * own * square, rates.output)
            for lane in range(member * UNITS, lanes, LANES):
                _add_units(row.back, lane, state, weights + lane, slope)
                _add_units(state, weights + lane, row.hidden, lane, -step)
    for lane in range(lanes):
        row.back[lane] = row.back[lane] if row.hidden[lane] > 0 else _ZERO
    _clear(row.held_back, s.blocks * UNITS)
    for block in range(s.blocks):
        _add_units(row.held_back, block * UNITS, row.back, block * LANES + fold * UNITS, _ONE)
        _add_units(row.back, block * LANES + fold * UNITS, row.held_back, block * UNITS, -_ONE)
    for output in range(s.outputs):
        place = _at(output * MEMBERS + fold)
        row.held_outputs[output], row.outputs[place] = row.outputs[place], _ZERO


@inlined
def _train_features(
    state: np.ndarray,
    s: StateLayout,
    rates: Rates,
    features: np.ndarray,
    row: RowBuffers,
    count: int,
    fold: int,
    slopes: np.ndarray,
) -> None:
    """Step the weights of the row's features, and add to the slopes of their groups' gates."""
    blocks, outputs = s.blocks, s.outputs
    output_square = hidden_square = _ZERO  # each is the mean over the members
    for start in range(0, outputs * MEMBERS, MEMBERS):
        output_square += _dot_members(row.outputs, start, row.outputs, start) / _MEMBERS
    for start in range(0, blocks * LANES, LANES):
        hidden_square += _dot_lanes(row.back, start, row.back, start) / _MEMBERS
    for entry in range(count):
        number, x, slope = row.features[entry], row.gated[entry], _ZERO
        feature, linear = features[number], s.linear + np.int64(number) * outputs * MEMBERS
        step = x * _adagrad(state, s.linear_sums + number, x * x * output_square, rates.linear)
        for output in range(outputs):
            weights = linear + output * MEMBERS
            slope += state[_at(weights + fold)] * row.held_outputs[output]
            _add_members(state, weights, row.outputs, output * MEMBERS, -step)
        if feature.row >= 0:
            square = x * x * hidden_square
            step = x * _adagrad(state, s.hidden_sums + feature.row, square, rates.hidden)
            for block in range(blocks):
                weights = (feature.row * blocks + block) * LANES
                slope += _dot_units(state, weights + fold * UNITS, row.held_back, block * UNITS)
                _add_lanes(state, weights, row.back, block * LANES, -step)
        slopes[_at(feature.group)] += slope * row.values[entry]


@inlined
def _train_gates(
    state: np.ndarray,
    s: StateLayout,
    rates: Rates,
    features: np.ndarray,
    tally: DriftTally,
    count: int,
) -> None:
    """Step the gates of a minibatch's groups, and of their kinds. A feature is scaled by both."""
    slopes = tally.slopes
    kinds = len(slopes) - KINDS
    for place in range(count):
        feature = features[tally.touched[place]]
        group, kind, slope = feature.group, feature.kind, slopes[feature.group]
        if slope != 0:
            slopes[kinds + kind] += slope * state[s.gates + group]
            slopes[group] = slope * state[s.gates + kinds + kind]
            _step_gate(state, s, slopes, group, rates.gate, _LEAST_GATE)
    for gate in range(kinds, len(slopes)):
        _step_gate(state, s, slopes, gate, rates.kind, _LEAST_KIND_GATE)


@inlined
def _step_gate(
    state: np.ndarray, s: StateLayout, slopes: np.ndarray, gate: int, rate: float, least: float
) -> None:
    slope, slopes[gate] = slopes[gate], _ZERO
    step = slope * _adagrad(state, s.gate_sums + gate, slope * slope, rate)
    state[s.gates + gate] = min(max(state[s.gates + gate] - step, least), _LARGEST_GATE)


@inlined
def _adagrad(state: np.ndarray, place: int, square: float, rate: float) -> float:
    """Add a squared gradient to the sum at ``place``, and return the step size."""
    state[_at(place)] = total = state[_at(place)] + square
    return rate / math.sqrt(total)


@inlined
def _measure(
    state: np.ndarray,
    estimate: np.ndarray,
    s: StateLayout,
    number: int,
    row: int,
    tally: DriftTally,
) -> None:
    """Bring one feature's share of ‖x‖² and x·E up to date. ``row`` is of its hidden weights."""
    linear, hidden = s.outputs * MEMBERS, s.blocks * LANES
    square, dot = _drift(state, estimate, s.linear + number * linear, linear, MEMBERS)
    if row >= 0:
        hidden_square, hidden_dot = _drift(state, estimate, row * hidden, hidden, LANES)
        square, dot = square + hidden_square, dot + hidden_dot
    share = tally.shares[number]
    tally.totals[0] += np.float64(square) - share.square
    tally.totals[1] += np.float64(dot) - share.dot
    share.square, share.dot, share.stale = square, dot, 0


@inlined
def _drift(
    state: np.ndarray, estimate: np.ndarray, start: int, count: int, stride: int
) -> tuple[float, float]:
    """‖x‖² and x·E over a stretch of the drift x, whose length is a multiple of ``stride``."""
    square = dot = _ZERO
    for first in range(start, start + count, stride):
        for offset in range(stride):
            place = _at(first + offset)
            drift = state[place] - estimate[place]
            square += drift * drift
            dot += drift * estimate[place]
    return square, dot


@inlined
def _clear(values: np.ndarray, count: int) -> None:
    for place in range(count):
        values[place] = _ZERO


@inlined
def _at(place: int) -> Any:
    """An index that numba needn't test for being negative."""
    return np.uint64(place)
