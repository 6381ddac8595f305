"""Getting `Predictions` from a model that has scikit-learn's methods."""

from __future__ import annotations

from typing import Any

import numpy as np

from .batches import class_numbers
from .predictions import Detail, Predictions, as_logits
from .trainer import BatchError

_METHODS = {
    "predict_proba": Detail.PROBABILITIES,
    "decision_function": Detail.RANKS,
    "predict": Detail.LABELS,
}


def detail_of(model: Any, classes: np.ndarray | None) -> Detail | None:
    """The most that the model's methods tell, or None if it has none that would do."""
    method = _best_method(model, classes)
    return _METHODS[method] if method else None


def ask(model: Any, X: Any, y: np.ndarray, classes: np.ndarray | None) -> Predictions:
    """``y`` has classes by their numbers."""
    method = _best_method(model, classes)
    assert method is not None
    outputs = np.asarray(getattr(model, method)(X))
    if classes is not None and method == "predict":
        outputs = np.eye(len(classes))[class_numbers(outputs.ravel(), classes)]
    elif method == "predict_proba":
        outputs = as_logits(outputs if outputs.size > len(y) else np.c_[1 - outputs, outputs])
    return checked(y, outputs, classes, f"{type(model).__name__}.{method}")


def checked(y: np.ndarray, outputs: Any, classes: np.ndarray | None, what: str) -> Predictions:
    """Predictions from numbers or logits, of which two classes may have one column or two."""
    rows, columns = len(y), 1 if classes is None else len(classes)
    shapes = {(rows, columns), *([(rows,), (rows, 1)] if columns <= 2 else [])}
    if outputs.shape not in shapes or y.ndim != 1:
        raise BatchError(
            f"to be scored against y of the shape {y.shape}, {what} must give the shape "
            f"{(rows, columns)}, not {outputs.shape}"
        )
    outputs = np.array(outputs, float).reshape(rows, -1)
    return Predictions(y, np.diff(outputs) if outputs.shape[1] == 2 else outputs)


def _best_method(model: Any, classes: np.ndarray | None) -> str | None:
    names = ["predict"] if classes is None else _METHODS
    return next((name for name in names if hasattr(model, name)), None)
