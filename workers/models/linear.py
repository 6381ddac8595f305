"""scikit-learn's linear SGD models, as a flat state: ``coef_`` row by row, then ``intercept_``."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model._stochastic_gradient import BaseSGDClassifier, BaseSGDRegressor
from sklearn.utils.class_weight import compute_class_weight

from .batches import total_weight
from .estimator import EstimatorAdapter, all_classes, partial_fit, refuse_early_stopping
from .rows import Rows

#: Losses of the error e = |prediction − y|, and of the margin z = y·prediction with y = ±1.
_ON_ERRORS = {
    "squared_error": lambda e, epsilon: e * e / 2,
    "huber": lambda e, epsilon: np.where(e <= epsilon, e * e / 2, epsilon * (e - epsilon / 2)),
    "epsilon_insensitive": lambda e, epsilon: np.maximum(e - epsilon, 0),
    "squared_epsilon_insensitive": lambda e, epsilon: np.maximum(e - epsilon, 0) ** 2,
}
_LOSSES = _ON_ERRORS | {
    "hinge": lambda z, _: np.maximum(1 - z, 0),
    "perceptron": lambda z, _: np.maximum(-z, 0),
    "squared_hinge": lambda z, _: np.maximum(1 - z, 0) ** 2,
    "log_loss": lambda z, _: np.logaddexp(0, -z),
    "modified_huber": lambda z, _: np.where(z < -1, -4 * z, np.maximum(1 - z, 0) ** 2),
}


class LinearAdapter(EstimatorAdapter):
    """Adapts SGDClassifier, SGDRegressor, Perceptron and the passive-aggressive models."""

    kinds = (BaseSGDClassifier, BaseSGDRegressor)
    is_linear = True

    def __init__(self, estimator: Any, classes: Any) -> None:
        _check_settings(estimator)
        self.fitted = getattr(estimator, "coef_", None) is not None
        self.rows_before = int(getattr(estimator, "t_", 1)) - 1 if self.fitted else 0
        if isinstance(estimator, BaseSGDClassifier):
            self.classes = all_classes(estimator, classes)
        #: For each row of ``coef_``, what a row of data weighs outside its class, and inside it.
        self.class_weights = _class_weights(estimator, self.classes)
        self._outputs = len(self.class_weights)

    def start(self, data: Rows) -> np.ndarray:
        return np.zeros(self._outputs * (data.X.shape[1] + 1), data.X.dtype)

    def width(self, state: np.ndarray) -> int:
        return len(state) // self._outputs - 1

    def read(self, estimator: Any) -> np.ndarray:
        coef = estimator.coef_
        coef = coef.toarray() if sparse.issparse(coef) else coef
        return np.concatenate([coef.ravel(), estimator.intercept_], dtype=coef.dtype)

    def write(self, estimator: Any, state: np.ndarray, rows: int) -> None:
        estimator.coef_, estimator.intercept_ = state[: -self._outputs], state[-self._outputs :]
        if self.classes is not None:
            estimator.coef_ = estimator.coef_.reshape(self._outputs, -1)
            estimator.classes_ = self.classes.copy()
        estimator.n_features_in_ = self.width(state)
        estimator.n_iter_ = 1
        estimator.t_ = rows + 1.0

    def learn(self, estimator: Any, batch: Rows) -> float | None:
        loss = self._loss(estimator, batch) if estimator.loss in _LOSSES else None
        estimator.shuffle = False
        partial_fit(estimator, batch, self.classes)
        return loss

    def _loss(self, estimator: Any, batch: Rows) -> float:
        """The mean loss as in the kernel: summed over outputs, with no class weights or penalty."""
        assert batch.y is not None
        scores = batch.X @ estimator.coef_.reshape(self._outputs, -1).T + estimator.intercept_
        y, loss = batch.y[:, None], _LOSSES[estimator.loss]
        if self.classes is None:
            losses = loss(np.abs(scores - y, dtype=float), estimator.epsilon)
        else:
            inside = y == np.arange(len(self.classes))[-self._outputs :]
            margins = np.where(inside, scores, -scores).astype(float)
            if estimator.loss in _ON_ERRORS:
                margins = np.abs(margins - 1)
            losses = loss(margins, estimator.epsilon)
        total = losses.sum() if batch.weight is None else batch.weight @ losses.sum(axis=1)
        return float(total / total_weight(batch))


def _check_settings(estimator: Any) -> None:
    name = type(estimator).__name__
    estimator._validate_params()
    if estimator.average:
        raise ValueError(
            f"average must be False, got {estimator.average!r}: {name} would ignore the shared "
            "model that each round starts from"
        )
    refuse_early_stopping(estimator)
    if getattr(estimator, "class_weight", None) == "balanced":
        raise ValueError(
            "class_weight must be a dict or None, got 'balanced': a stream's class counts aren't "
            "known. sklearn.utils.compute_class_weight gives the weights from a sample"
        )
    estimator._more_validate_params(for_partial_fit=True)


def _class_weights(estimator: Any, classes: np.ndarray | None) -> np.ndarray:
    if classes is None:
        return np.ones((1, 2))
    weights = compute_class_weight(estimator.class_weight, classes=classes, y=classes)
    if len(classes) == 2:
        return weights.reshape(1, 2)
    return np.column_stack([np.ones(len(classes)), weights])
