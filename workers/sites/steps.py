"""Runs scikit-learn's steps and models on the rows that a worker holds."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from .columns import as_matrix, sparse_as_csr


def transform(steps: Sequence[Any], X: Any) -> Any:
    """X after fitted steps. They get a copy, since one may work in place (``copy=False``)."""
    if steps:
        X = X.copy() if hasattr(X, "copy") else list(X)
    for step in steps:
        X = step.transform(X)
    return X


def transform_to_matrix(steps: Sequence[Any], X: Any) -> Any:
    return as_matrix(transform(steps, X))


def fit_copy(step: Any, before: Sequence[Any], X: Any) -> Any:
    """A copy of ``step`` that is fitted on X, as the steps before it leave X."""
    return copy.deepcopy(step).fit(transform(before, X))


def predict_block(model: Any, method: str, empty: Any, X: Any) -> Any:
    """``model.method(X)`` in the type of ``empty``, which scikit-learn can't give for no rows."""
    if not X.shape[0]:
        return empty
    return getattr(model, method)(sparse_as_csr(X)).astype(empty.dtype, copy=False)
