"""Trains the table model on the compiled kernel."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...common.errors import InputError
from ...protocol.rules import DIVERGED
from ...protocol.safe_functions import BALL, Zone
from .batches import BatchChecker, format_classes
from .predictions import FrozenLoss, OutputKind, Predictions
from .rows import Block, Rows
from .table_layout import (
    KINDS,
    MEMBERS,
    UNITS,
    DriftTally,
    Rates,
    StateLayout,
    aligned_floats,
)
from .table_network import Architecture, TableClassNetwork, TableNetwork, TableParameters, as_csr
from .trainer import BatchError, Trained, Trainer

#: AdaGrad's rates, as multiples of ``learning_rate``.
RATES = Rates(linear=2.0, hidden=4.0, output=5.0, gate=2.0, kind=2.0)
#: The deviations of the first hidden and output weights.
START = {"hidden": 0.05, "output": 0.15}
#: The first gate of each `FeatureKind`.
KIND_GATES = [1.0, 0.5, 1.0, 2.0, 1.0, 1.0]
#: The features' rates and first weights hold for rows of this ‖x‖², and shrink as 1/‖x‖.
_USUAL_SQUARED_NORM = 12.0
#: In a model that adapts, AdaGrad's sums start each round at no more than this, so its steps stop
#: shrinking. The gates' sums are left to grow: noisy gates cost a steady stream accuracy.
_LARGEST_LINEAR_SUM, _LARGEST_DEEP_SUM = 300.0, 3000.0
_NOTHING = np.empty(0, np.float32)


class TableTrainer(Trainer):
    """A site's copy of the table model, on encoded rows.

    It starts from ``start`` if that is given, and otherwise from random hidden weights and from
    outputs that give each class its share of ``class_counts``.
    """

    path = "kernel"
    # The drift correction doesn't help it, and would cost a pass over all weights in every step.
    gradient = False
    short_start = 100  # AdaGrad's first steps are long
    threshold = 0.2  # its random start is scaled to its steps, so ‖E‖ is a fair measure
    can_adapt = True
    least_lead = 8  # it makes many passes over a small table, which would be all messages

    def __init__(
        self,
        architecture: Architecture,
        parameters: TableParameters,
        seed: int = 0,
        class_counts: np.ndarray | None = None,
        start: np.ndarray | None = None,
    ) -> None:
        self.architecture = architecture
        # A random start gives the safe zone a size, so it needs no warm-up either.
        self.fitted = True
        self.weights = architecture.layout.gates
        self._learning_rate, self._seed, self._start = parameters.learning_rate, seed, start
        self._class_counts = class_counts
        self._class_weights = _class_weights(parameters, architecture.classes, class_counts)
        self._checker = BatchChecker(architecture.classes, len(architecture.inputs))
        self._site: _SiteModel | None = None

    def load_code(self) -> None:
        from .table_kernel import training_kernel

        training_kernel(self.architecture.layout)

    @property
    def baseline_loss(self) -> float:
        """The loss of a model that ignores X. A regression's target is standardised."""
        if self.architecture.classes is None:
            return 1.0
        shares = self._class_shares()
        return float(-shares @ np.log(shares))

    def initial_state(self, data: Any = None) -> np.ndarray:
        if self._start is not None:
            return self._start.copy()
        model, random = self.architecture, np.random.default_rng(self._seed)
        layout = model.layout
        output, linear, gates = layout.output, layout.linear, layout.gates
        state = np.ones(layout.size, np.float32)
        state[:linear], state[linear:gates] = random.standard_normal(linear, np.float32), 0
        state[:output] *= START["hidden"] * self._feature_scale
        state[output:linear] *= START["output"]
        state[layout.hidden_sums - KINDS : layout.hidden_sums] = KIND_GATES
        if spare := -model.hidden_units % UNITS:  # with no weights they never get a gradient
            state[:linear].reshape(-1, layout.blocks, MEMBERS, UNITS)[:, -1, :, -spare:] = 0
        if model.classes is not None:
            logits = np.log(self._class_shares())
            logits = logits[1:] - logits[0] if layout.outputs == 1 else logits - logits.mean()
            state[gates - layout.outputs * MEMBERS : gates] = logits.repeat(MEMBERS)
        return state

    def prepare(self, batch: Any) -> tuple[Rows, int]:
        rows = self._checker.check(batch)
        assert rows.y is not None
        X, y, weight = as_csr(rows.X), rows.y.astype(np.float32, copy=False), rows.weight
        if weight is not None and (weight < 0).any():
            raise BatchError("sample_weight can't be negative for the table model")
        if self._class_weights is not None:
            weight = self._class_weights[y.astype(np.intp)] * (1 if weight is None else weight)
        weight = None if weight is None else weight.astype(np.float32, copy=False)
        # The folds depend on the rows alone, so they are the same in every pass and incarnation.
        random = np.random.default_rng([self._seed, zlib.crc32(X.data, zlib.crc32(y.data))])
        fold = (random.permutation(len(y)) + random.integers(MEMBERS)) % MEMBERS
        return Rows(X, y, weight, fold.astype(np.int8)), len(y)

    def get_state(self) -> np.ndarray:
        assert self._site is not None
        return self._site.state

    def begin_round(
        self, zone: Zone, state: np.ndarray, correction: np.ndarray | None, rows: int, sites: int
    ) -> None:
        if self._site is None:
            scale, rates = self._feature_scale, Rates(*(self._learning_rate * r for r in RATES))
            rates = rates._replace(linear=scale * rates.linear, hidden=scale * rates.hidden)
            self._site = _SiteModel(self.architecture, rates)
        self._site.begin_round(zone, state, correction)
        self._site.limit_sums = _bound_sums if self.adapts else None

    def train(self, block: Block, start: int, stop: int, phi_limit: float) -> Trained:
        assert self._site is not None
        return self._site.train(block, start, stop, phi_limit, self.tests_first)

    def output_kind(self) -> OutputKind:
        return OutputKind(self.architecture.classes)

    def freeze(self) -> FrozenLoss:
        assert self._site is not None
        return partial(self._site.losses, self._site.state.copy())

    def renew(self) -> None:
        assert self._site is not None
        if self.adapts:
            self._site.limit_sums = _reset_sums

    def model(self, state: np.ndarray, rows: int) -> Any:
        kind = TableNetwork if self.architecture.classes is None else TableClassNetwork
        return kind(self.architecture, state)

    @property
    def _feature_scale(self) -> float:
        return math.sqrt(_USUAL_SQUARED_NORM / (1 + self.architecture.inputs.squared_norm))

    def _class_shares(self) -> np.ndarray:
        """Each class's share of the rows' weight, with half a row added so that none is 0."""
        counts = self._class_counts
        counts = np.ones(max(2, self.architecture.layout.outputs)) if counts is None else counts
        weights = counts * (1 if self._class_weights is None else self._class_weights) + 0.5
        shares: np.ndarray = weights / weights.sum()
        return shares


class _SiteModel:
    """A site's copy of the state, with the arrays that the kernel works in."""

    def __init__(self, architecture: Architecture, rates: Rates) -> None:
        self._architecture, self._rates = architecture, tuple(np.array(rates, np.float32))
        self.state = aligned_floats(architecture.layout.size)
        self._tally = tuple(DriftTally.of(architecture.inputs, architecture.layout))
        self._rows: Rows | None = None
        #: What to do to AdaGrad's sums before the round's first row. A site without rows must leave
        #: them alone: its drift is added to the mean, but it isn't counted in it.
        self.limit_sums: Callable[[np.ndarray, StateLayout], None] | None = None

    def begin_round(self, zone: Zone, state: np.ndarray, correction: np.ndarray | None) -> None:
        if not len(state) == len(zone.estimate) == len(self.state):  # the kernel has no checks
            raise ValueError("the state and E must have the length of the table model's state")
        self.state[:] = state
        self._zone, self._all_stale = zone, True
        self._round_arguments = (
            *(BALL if zone.kind is None else zone.kind, zone.length, zone.radius),
            np.ascontiguousarray(zone.estimate, np.float32),
            _NOTHING if correction is None else correction.astype(np.float32),
        )

    def losses(self, state: np.ndarray, block: Block, start: int, stop: int) -> np.ndarray:
        """Each row's loss under another state."""
        from .table_kernel import prediction_kernel

        self._take(block.data)
        layout, first = self._architecture.layout, block.bounds[start]
        outputs = np.empty((block.bounds[stop] - first, layout.outputs), np.float32)
        prediction_kernel(layout)(*self._arguments, state, block.kernel_order, first, outputs)
        return Predictions.of(block, start, stop, outputs).losses(bool(layout.classifies))

    def train(
        self, block: Block, start: int, stop: int, phi_limit: float, tests_first: bool
    ) -> Trained:
        self._take(block.data)
        if self.limit_sums:
            self.limit_sums(self.state, self._architecture.layout)
            self.limit_sums = None
        users_phi = self._zone.kind is None and phi_limit < math.inf
        bounds = np.ascontiguousarray(block.bounds[start : (start + 1 if users_phi else stop) + 1])
        tested = bounds[-1] - bounds[0] if tests_first else 0
        outputs = np.empty((tested, self._architecture.layout.outputs), np.float32)
        steps, phi, loss, loss_weight = self._kernel(
            *self._round_arguments,
            self.state,
            block.kernel_order,
            bounds,
            outputs,
            self._all_stale,
            math.inf if users_phi else phi_limit,
        )
        self._all_stale = False
        if not math.isfinite(phi + loss):
            raise BatchError(DIVERGED, start + steps - 1)
        if users_phi:
            phi = self._zone.phi_of(self.state)
        predictions = Predictions.of(block, start, start + steps, outputs) if tested else None
        return Trained(steps, phi, loss, loss_weight, predictions=predictions)

    def _take(self, rows: Rows) -> None:
        if rows is self._rows:
            return
        from .table_kernel import training_kernel  # only a process that trains imports numba

        self._rows, weight = rows, _NOTHING if rows.weight is None else rows.weight
        self._arguments = self._architecture.kernel_arguments(rows.X)
        self._kernel = partial(
            training_kernel(self._architecture.layout),
            *self._arguments,
            *(rows.y, weight, rows.fold, self._rates, self._tally),
        )


def _bound_sums(state: np.ndarray, s: StateLayout) -> None:
    deep, linear = state[s.hidden_sums : s.linear_sums], state[s.linear_sums : s.gate_sums]
    np.minimum(deep, _LARGEST_DEEP_SUM, out=deep)
    np.minimum(linear, _LARGEST_LINEAR_SUM, out=linear)
    # A site that lowers a sum may be averaged with an E that others have lowered already.
    np.maximum(state[s.hidden_sums :], 1, out=state[s.hidden_sums :])


def _reset_sums(state: np.ndarray, s: StateLayout) -> None:
    """It also opens the gates of the groups, as a column that was useless may matter now."""
    state[s.hidden_sums :] = 1
    gates = state[s.gates : s.hidden_sums - KINDS]
    np.maximum(gates, 1, out=gates)


def weights_of_classes(given: Any, classes: np.ndarray) -> np.ndarray:
    """The weights of a dict by label, in the order of ``classes``. A label that it lacks has 1."""
    if unknown := [label for label in given if label not in classes.tolist()]:
        raise InputError(
            f"class_weight has {unknown[0]!r}, which isn't in classes {format_classes(classes)}"
        )
    return np.array([given.get(label, 1.0) for label in classes.tolist()], float)


def _class_weights(
    parameters: TableParameters, classes: np.ndarray | None, counts: np.ndarray | None
) -> np.ndarray | None:
    """Each class's weight, scaled so that the rows weigh 1 on average."""
    if (given := parameters.class_weight) is None:
        return None
    if classes is None:
        raise InputError("class_weight is for classification, and the target is a number")
    counts = np.ones(len(classes)) if counts is None else counts
    is_balanced = isinstance(given, str)
    weights = 1 / np.maximum(counts, 1) if is_balanced else weights_of_classes(given, classes)
    if not weights @ counts:
        raise InputError("class_weight gives every row the weight 0")
    scaled: np.ndarray = weights * counts.sum() / (weights @ counts)
    return scaled
