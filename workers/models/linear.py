"""scikit-learn's linear SGD models, as a flat state: ``coef_`` row by row, then ``intercept_``."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model._stochastic_gradient import BaseSGDClassifier, BaseSGDRegressor
from sklearn.utils.class_weight import compute_class_weight

from ..learning.rows import Rows
from .batches import describe
from .stepwise import DIVERGED
from .trainer import BatchError


class LinearFamily:
    """The `Family` of SGDClassifier, SGDRegressor, Perceptron and the passive-aggressive models."""

    gradient = True

    @staticmethod
    def includes(estimator: Any) -> bool:
        return isinstance(estimator, BaseSGDClassifier | BaseSGDRegressor)

    def __init__(self, estimator: Any, classes: Any) -> None:
        _check_settings(estimator)
        self.fitted = getattr(estimator, "coef_", None) is not None
        self.rows_before = int(getattr(estimator, "t_", 1)) - 1 if self.fitted else 0
        self.classes: np.ndarray | None = None
        if isinstance(estimator, BaseSGDClassifier):
            self.classes = _all_classes(estimator, classes)
        #: For each row of ``coef_``, what a row of data weighs outside its class, and inside it.
        self.class_weights = _class_weights(estimator, self.classes)
        self._outputs = len(self.class_weights)
        self._takes_weights = _takes_weights(estimator)

    def start(self, width: int, dtype: np.dtype) -> np.ndarray:
        return np.zeros(self._outputs * (width + 1), dtype)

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

    def learn(self, estimator: Any, batch: Rows) -> None:
        X, y = batch.X, batch.y
        assert y is not None
        if self.classes is not None:
            y = self.classes[y.astype(np.intp)]
        if batch.weight is not None and not self._takes_weights:
            raise BatchError(f"{type(estimator).__name__}.partial_fit takes no sample_weight")
        if sparse.issparse(X) and X.indices.dtype != np.int32:  # scikit-learn refuses wider ones
            X = sparse.csr_matrix((X.data, X.indices, X.indptr), X.shape)
        options = {} if batch.weight is None else {"sample_weight": batch.weight}
        try:
            estimator.partial_fit(X, y, **options)
        except ValueError as error:
            if "under-/overflow" in str(error):
                raise BatchError(DIVERGED) from None
            raise


def _check_settings(estimator: Any) -> None:
    name = type(estimator).__name__
    estimator._validate_params()
    if estimator.average:
        raise ValueError(
            f"average must be False, got {estimator.average!r}: {name} would ignore the shared "
            "model that each round starts from"
        )
    if estimator.early_stopping:
        raise ValueError("early_stopping must be False, got True: sites hold no validation set")
    if getattr(estimator, "class_weight", None) == "balanced":
        raise ValueError(
            "class_weight must be a dict or None, got 'balanced': a stream's class counts aren't "
            "known. sklearn.utils.compute_class_weight gives the weights from a sample"
        )
    estimator._more_validate_params(for_partial_fit=True)


def _all_classes(estimator: Any, given: Any) -> np.ndarray:
    name = type(estimator).__name__
    known: Any = getattr(estimator, "classes_", None)
    if given is None and known is None:
        raise ValueError(f"{name} needs classes=, the list of every label that the data may hold")
    try:
        classes = np.unique(known if given is None else list(given))
    except TypeError as error:
        raise ValueError(f"classes must be a list of labels of one type: {error}") from None
    if known is not None:
        if not set(classes.tolist()) <= set(known.tolist()):
            raise ValueError(
                f"{name} was fitted on the classes {describe(known)}, got {describe(classes)}"
            )
        return known.copy()
    if classes.dtype.kind == "f" and not np.isfinite(classes).all():
        raise ValueError(f"classes can't hold NaN or infinity, got {describe(classes)}")
    if len(classes) < 2:
        count = "one class" if len(classes) else "none"
        raise ValueError(f"{name} needs at least two classes, got {count}: {describe(classes)}")
    return classes


def _class_weights(estimator: Any, classes: np.ndarray | None) -> np.ndarray:
    if classes is None:
        return np.ones((1, 2))
    weights = compute_class_weight(estimator.class_weight, classes=classes, y=classes)
    if len(classes) == 2:
        return weights.reshape(1, 2)
    return np.column_stack([np.ones(len(classes)), weights])


def _takes_weights(estimator: Any) -> bool:
    parameters = inspect.signature(estimator.partial_fit).parameters.values()
    return any(p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in parameters)
