"""Trains scikit-learn's linear models on the compiled kernel."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import Perceptron, SGDClassifier, SGDRegressor

from ...protocol.rules import DIVERGED
from ...protocol.safe_functions import BALL, Zone
from .batches import check_finite, check_width
from .estimator import EstimatorTrainer
from .kernel_settings import LOSSES, SCHEDULES, read_settings
from .linear import LinearAdapter
from .predictions import Detail, FrozenLoss, OutputKind, Predictions, one_vs_rest
from .rows import Block, Rows
from .trainer import BatchError, Trained

if TYPE_CHECKING:
    from .sparse_kernel import LazyWeights

#: A subclass that replaces one of these may train in a way of its own.
_FITTING = (
    *("fit", "partial_fit", "_partial_fit", "_fit_binary", "_fit_multiclass", "_fit_regressor"),
    *("loss_functions", "_get_loss_function"),
)
#: A round passes over all the weights a few times. That is a small part of the time once a site's
#: rows have had this many entries for each weight.
_ROUND_COST = 32


def kernel_covers(estimator: Any) -> bool:
    """Whether the kernel does what this estimator's ``partial_fit`` does."""
    kind = type(estimator)
    base = next((b for b in (SGDClassifier, SGDRegressor, Perceptron) if issubclass(kind, b)), None)
    return (
        base is not None
        and all(getattr(kind, name, None) is getattr(base, name, None) for name in _FITTING)
        and estimator.loss in LOSSES
        and estimator.learning_rate in SCHEDULES
    )


class KernelTrainer(EstimatorTrainer):
    """Runs minibatches through the dense or the sparse kernel, in any mix."""

    path = "kernel"

    def __init__(self, estimator: Any, adapter: LinearAdapter) -> None:
        super().__init__(estimator, adapter)
        self._settings = read_settings(estimator, classifies=adapter.classes is not None)
        self._class_weights = adapter.class_weights
        self._input: _KernelInput | None = None
        self._lazy: LazyWeights | None = None  # its memory is reused in every round
        self._is_lazy = False  # whether `_lazy` holds the current weights
        self._stale = False  # whether the weights in `_state` are older than those

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_input": None}

    def load_code(self) -> None:
        from .kernel import kernel_for

        for dtype in (np.float32, np.float64):
            kernel_for(np.dtype(dtype))

    def get_state(self) -> np.ndarray:
        if self._lazy and self._stale:
            self._lazy.store(self._state)
            self._stale = False
        return self._state

    def begin_round(
        self, zone: Zone, state: np.ndarray, correction: np.ndarray | None, rows: int, sites: int
    ) -> None:
        super().begin_round(zone, state, correction, rows, sites)
        self._is_lazy = self._stale = False
        self._estimate = np.ascontiguousarray(zone.estimate, state.dtype)
        self._step = np.zeros(len(state), state.dtype)
        if correction is not None:
            self._step = correction.astype(state.dtype)
        if not len(state) == len(self._estimate) == len(self._step):  # the kernel has no checks
            raise ValueError("the state, E and the correction must have the same length")
        settings = self._settings[0]
        settings["sites"] = sites
        settings["safe_function"] = BALL if zone.kind is None else zone.kind
        settings["length"], settings["radius"] = zone.length, zone.radius

    def train(self, block: Block, start: int, stop: int, phi_limit: float) -> Trained:
        data, state, inputs = block.data, self._state, self._input
        if inputs is None or inputs.data is not data or inputs.dtype != state.dtype:
            inputs = self._input = _KernelInput(data, state.dtype)
        if len(data):
            check_width(data.X, self._width, start)
        users_phi = self._zone.kind is None and phi_limit < math.inf
        bounds = np.ascontiguousarray(block.bounds[start : (start + 1 if users_phi else stop) + 1])
        tested = bounds[-1] - bounds[0] if self.tests_first else 0
        margins = np.empty((tested, len(self._class_weights)))
        steps, rows, phi, loss, loss_weight, finite = inputs.kernel(
            *self._arrange_weights(lazy=inputs.is_sparse),
            *inputs.arrays,
            block.kernel_order,
            bounds,
            margins,
            state,
            self._estimate,
            self._step,
            self._class_weights,
            self._settings,
            self._seen + 1.0,
            math.inf if users_phi else phi_limit,
        )
        if not finite:
            check_finite(block.minibatch(start + steps).X, "X", start + steps)
            raise BatchError(DIVERGED, start + steps)
        self._seen += self._sites * rows
        if self._lazy and inputs.is_sparse:
            self.decay *= self._lazy.take_decay()
            if rows and not self.worthwhile_steps:
                entries = max(1.0, data.X.nnz / len(data)) * rows / steps
                self.worthwhile_steps = int(_ROUND_COST * self._width / entries)
        if users_phi:
            phi = self._phi(self.get_state(), phi_limit)
        if not tested:
            return Trained(steps, phi, loss, loss_weight)
        predictions = Predictions.of(block, start, start + steps, one_vs_rest(margins[:rows]))
        return Trained(steps, phi, loss, loss_weight, predictions=predictions)

    def output_kind(self) -> OutputKind:
        is_logistic = self._original.loss == "log_loss"
        return OutputKind(
            self._adapter.classes, Detail.PROBABILITIES if is_logistic else Detail.RANKS
        )

    def freeze(self) -> FrozenLoss:
        state, outputs = self.get_state(), len(self._class_weights)
        weights, intercepts = (
            state[:-outputs].reshape(outputs, -1).T.copy(),
            state[-outputs:].copy(),
        )
        classifies = self._adapter.classes is not None

        def losses(block: Block, start: int, stop: int) -> np.ndarray:
            if not (rows := block.rows_between(start, stop)):
                return np.empty(0)
            check_width(block.data.X, len(weights), start)
            is_whole = block.order is None and rows == len(block.data)  # SciPy slices slowly
            X = block.data.X if is_whole else block.minibatch(start, stop - start).X
            with np.errstate(invalid="ignore", over="ignore"):  # training will say what is wrong
                logits = one_vs_rest(X @ weights + intercepts)
                return Predictions.of(block, start, stop, logits).losses(classifies)

        return losses

    def _arrange_weights(self, lazy: bool) -> tuple[np.ndarray, ...]:
        """Put the weights in the dense or the sparse kernel's form. Returns its extra arguments."""
        if not lazy:
            self._state, self._is_lazy = self.get_state(), False
            return ()
        if self._lazy is None or not self._is_lazy:
            from .sparse_kernel import LazyWeights

            needs = self._correction is not None, bool(self._settings["l1"][0])
            form = len(self._class_weights), self._width, self._state.dtype, *needs
            if self._lazy is None or self._lazy.form != form:
                self._lazy = LazyWeights(*form)
            self._lazy.load(self._state, self._estimate, self._step)
        self._is_lazy = self._stale = True
        return self._lazy.columns, self._lazy.sums


class _KernelInput:
    """Rows as the kernel for one dtype takes them. They are converted once, not at every call."""

    def __init__(self, data: Rows, dtype: np.dtype) -> None:
        from .kernel import kernel_for  # only a process that trains pays for importing numba
        from .sparse_kernel import sparse_kernel_for

        self.data, self.dtype, X = data, dtype, data.X
        self.is_sparse = sparse.issparse(X)
        if self.is_sparse:
            index = np.dtype(np.int32 if X.indices.dtype == np.int32 else np.int64)
            self.kernel = sparse_kernel_for(dtype, index)
            features = [(X.data, dtype), (X.indices, index), (X.indptr, np.dtype(np.int64))]
        else:
            self.kernel, features = kernel_for(dtype), [(X, dtype)]
        weight = () if data.weight is None else data.weight
        self.arrays = [
            np.ascontiguousarray(*pair) for pair in (*features, (data.y, dtype), (weight, dtype))
        ]
