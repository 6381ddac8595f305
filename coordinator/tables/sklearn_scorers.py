"""scikit-learn's scorers, applied to a model's outputs in place of the model.

Importing this takes about a second, so it is left until a metric needs it.
"""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import class_likelihood_ratios, get_scorer, get_scorer_names


def scorer_names() -> list[str]:
    return list(get_scorer_names())


def apply_scorer(
    classes: Any, method: str, name: str, y: np.ndarray, output: np.ndarray, weights: Any
) -> float:
    """The score of a model whose ``method`` returned ``output``."""
    if name.endswith("_likelihood_ratio") and weights is not None:  # Their scorers take no weights.
        positive, negative = class_likelihood_ratios(y, output, sample_weight=weights)
        return float(positive if name.startswith("positive") else -negative)
    if method != "predict" and len(absent := np.setdiff1d(classes, y)):
        # Scorers match columns to the labels in y, so absent ones join with no weight.
        weights = np.r_[np.ones(len(y)), np.zeros(len(absent))]
        y, output = np.r_[y, absent], np.r_[output, output[:1].repeat(len(absent), axis=0)]
    options = {} if weights is None else {"sample_weight": weights}
    return float(get_scorer(name)(_StubEstimator(classes, method), output, y, **options))


def scores_numbers(name: str) -> bool:
    """Whether this is a regression metric: the others refuse, or warn of, fractional targets."""
    y = np.array([0.5, 1.5, 2.5])
    try:
        with warnings.catch_warnings(action="error", category=UserWarning):
            apply_scorer(None, "predict", name, y, y, None)
    except (AttributeError, ValueError, UserWarning):
        return False
    return True


def methods_taken(name: str, n_classes: int) -> list[str]:
    """The methods of a classifier whose output this scorer takes, the one that it prefers first.

    They are found by scoring made-up outputs. A scorer of two classes raises `ValueError` for more.
    """
    n_classes = min(n_classes, 3)  # to a scorer, any more are like three
    classes, certain = np.arange(n_classes), np.eye(n_classes)
    made_up = {
        "predict": classes,
        "decision_function": certain[:, 1] if n_classes == 2 else certain,
        "predict_proba": certain,
    }
    taken = []
    for method, output in made_up.items():
        try:
            with warnings.catch_warnings(action="ignore"):
                apply_scorer(classes, method, name, classes, output, None)
        except AttributeError:  # the scorer wants another
            continue
        taken.append(method)
    return taken


class _StubEstimator(BaseEstimator):
    """Looks to a scorer like a fitted estimator with one method, which returns its X."""

    def __init__(self, classes: Any, method: str) -> None:
        def repeat(X: Any) -> Any:
            return X

        repeat.__name__ = method  # a scorer reads it
        self.classes_ = classes
        setattr(self, method, repeat)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor" if self.classes_ is None else "classifier"
        return tags
