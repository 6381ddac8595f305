"""Runs scikit-learn's steps and models on the rows that a worker holds."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..models import Part, Rows
from .columns import as_matrix, tidy


def transform(steps: Sequence[Any], X: Any) -> Any:
    """X after fitted steps. They get a copy, since one may work in place (``copy=False``)."""
    if steps:
        X = X.copy()
    for step in steps:
        X = step.transform(X)
    return X


@dataclass(frozen=True)
class TransformedPart:
    """Another part, whose X goes through fitted steps (if any) and becomes a matrix."""

    part: Part
    steps: Sequence[Any]

    @property
    def n_rows(self) -> int:
        return self.part.n_rows

    def load(self) -> Rows:
        rows = self.part.load()
        return Rows(as_matrix(transform(self.steps, rows.X)), rows.y, rows.weight)


def fit_on_each(step: Any, before: Sequence[Any], blocks: Sequence[Any]) -> list[Any]:
    """For each block, a copy of ``step`` fitted on it, as the steps before it leave it."""
    return [copy.deepcopy(step).fit(transform(before, X)) for X in blocks]


def predict_block(model: Any, method: str, empty: Any, X: Any) -> Any:
    """``model.method(X)`` in the type of ``empty``, which scikit-learn can't give for no rows."""
    if not X.shape[0]:
        return empty
    return getattr(model, method)(tidy(X)).astype(empty.dtype, copy=False)
