"""scikit-learn's neural networks, as a flat state: each layer's weights, then its intercepts."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils import check_random_state

from .batches import drop_zero_weights, total_weight
from .estimator import EstimatorAdapter, all_classes, partial_fit, refuse_early_stopping
from .rows import Rows

#: The most rows in one step under ``batch_size="auto"``.
_AUTO_BATCH = 200


class MLPAdapter(EstimatorAdapter):
    """Adapts MLPClassifier and MLPRegressor. It holds its site's optimiser."""

    kinds = (MLPClassifier, MLPRegressor)

    def __init__(self, estimator: Any, classes: Any, seed: int) -> None:
        _check_settings(estimator)
        self.fitted = hasattr(estimator, "coefs_")
        self.rows_before = int(estimator.t_) if self.fitted else 0
        outputs = 1
        self._activation = "exp" if estimator.loss == "poisson" else "identity"
        if isinstance(estimator, MLPClassifier):
            self.classes = all_classes(estimator, classes)
            self._binarizer = LabelBinarizer().fit(self.classes)
            outputs = len(self.classes) if len(self.classes) > 2 else 1
            self._activation = "softmax" if outputs > 1 else "logistic"
        self._units = [*_hidden_sizes(estimator), outputs]
        if self.fitted:
            if (estimator.n_outputs_, estimator.out_activation_) != (outputs, self._activation):
                raise ValueError(f"{type(estimator).__name__} must be fitted on a single target")
            self._units = [len(intercepts) for intercepts in estimator.intercepts_]
        self._step_rows = _AUTO_BATCH if estimator.batch_size == "auto" else estimator.batch_size
        self._optimizer = copy.deepcopy(getattr(estimator, "_optimizer", None))
        random_state = seed if estimator.random_state is None else estimator.random_state
        self._seeded = MLPRegressor(activation=estimator.activation)
        self._seeded._random_state = copy.deepcopy(check_random_state(random_state))

    def start(self, data: Rows) -> np.ndarray:
        """The weights that scikit-learn itself would draw from this seed."""
        draw = copy.deepcopy(self._seeded)._init_coef
        return _flatten(draw(*shape, data.X.dtype) for shape in self._shapes(data.X.shape[1]))

    def width(self, state: np.ndarray) -> int:
        others = sum((inputs + 1) * outputs for inputs, outputs in self._shapes(0))
        return (len(state) - others) // self._units[0]

    def read(self, estimator: Any) -> np.ndarray:
        return _flatten(zip(estimator.coefs_, estimator.intercepts_, strict=True))

    def write(self, estimator: Any, state: np.ndarray, rows: int) -> None:
        estimator.n_features_in_ = self.width(state)
        estimator.coefs_, estimator.intercepts_ = [], []
        for inputs, outputs in self._shapes(estimator.n_features_in_):
            layer, state = np.split(state, [(inputs + 1) * outputs])
            estimator.coefs_.append(layer[:-outputs].reshape(inputs, outputs))
            estimator.intercepts_.append(layer[-outputs:])
        if self.classes is not None and not hasattr(estimator, "classes_"):
            estimator.classes_ = self.classes.copy()
            estimator._label_binarizer = copy.deepcopy(self._binarizer)
        estimator.n_layers_, estimator.n_outputs_ = len(self._units) + 1, self._units[-1]
        estimator.out_activation_ = self._activation
        estimator.n_iter_, estimator.t_ = 1, rows
        # A minibatch isn't an epoch: its loss must neither pile up nor lower an adaptive rate.
        estimator.loss_curve_, estimator.best_loss_ = [], np.inf
        estimator._no_improvement_count = 0
        vars(estimator).pop("_optimizer", None)

    def learn(self, estimator: Any, batch: Rows) -> float | None:
        batch = drop_zero_weights(batch)
        if not total_weight(batch):  # negative weights may cancel, and the gradient is a mean
            return None
        estimator.shuffle = estimator.warm_start = False
        estimator.batch_size = min(self._step_rows, len(batch))
        if self._optimizer is not None:
            estimator._optimizer = self._optimizer
        partial_fit(estimator, batch, self.classes)
        if not estimator.loss_curve_:  # scikit-learn has swallowed a Ctrl-C
            raise KeyboardInterrupt
        self._optimizer = estimator._optimizer
        return float(estimator.loss_)

    def _shapes(self, width: int) -> Iterator[tuple[int, int]]:
        return pairwise([width, *self._units])


def _flatten(layers: Iterator[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    return np.concatenate([array.ravel() for layer in layers for array in layer])


def _check_settings(estimator: Any) -> None:
    estimator._validate_params()
    if estimator.solver == "lbfgs":
        raise ValueError("solver must be 'adam' or 'sgd', got 'lbfgs', which needs all the rows")
    refuse_early_stopping(estimator)


def _hidden_sizes(estimator: Any) -> list[int]:
    sizes = np.atleast_1d(estimator.hidden_layer_sizes).tolist()
    if not all(isinstance(size, int) and size > 0 for size in sizes):
        raise ValueError(
            f"hidden_layer_sizes must be integers above 0, got {estimator.hidden_layer_sizes!r}"
        )
    return sizes
