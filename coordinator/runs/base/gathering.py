"""Rows that were fed one at a time, while they wait to fill minibatches."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ....workers.models.rows import Rows
from ....workers.models.trainer import Trainer

_SCALARS = (int, float, str, np.generic)


def only_row(X: Any, y: Any) -> tuple[Any, Any] | None:
    """The row and the target of a batch that plainly has just one."""
    if isinstance(y, _SCALARS):
        return X, y
    has_one = _has_one(y) and _has_one(X) and isinstance(y[0], _SCALARS)
    return (X[0], y[0]) if has_one else None


def _has_one(values: Any) -> bool:
    kind = type(values)
    return values.shape[:1] == (1,) if kind is np.ndarray else kind is list and len(values) == 1


def as_batch(X: Any, y: Any, weight: Any, takes_any_batch: bool) -> Any:
    """The arguments of `Run.feed` as a source's batch. A plain ``y`` makes X a single row.

    A user's own learner ``takes_any_batch``, so for it nothing is changed.
    """
    if isinstance(y, _SCALARS) and not takes_any_batch:
        if len(getattr(X, "shape", ())) != 2:
            X = [X.to_dict() if hasattr(X, "to_dict") else X]
        y, weight = [y], None if weight is None else np.reshape(weight, -1)
    return (X, y, weight) if weight is not None else X if y is None else (X, y)


def _form(rows: Rows) -> list[Any]:
    weight = np.ones(1) if rows.weight is None else rows.weight
    return [(one.shape[1:], one.dtype.kind) for one in (rows.X, rows.y, weight) if one is not None]


class Gathered:
    """The single rows for one site, or for any, in the order in which they came."""

    def __init__(self, trainer: Trainer, dtype: np.dtype) -> None:
        self.count = 0
        self._trainer, self._dtype = trainer, dtype
        self._plain = trainer.row_buffer()
        self._prepared: list[Rows] = []

    def add_plain(self, x: Any, y: Any) -> bool:
        """As `RowBuffer.add`."""
        if self._plain is None or not self._plain.add(x, y):
            return False
        self.count += 1
        return True

    def suits(self, row: Rows) -> bool:
        """Whether the row can be joined to those that wait. Only a user's own learner's may not."""
        return not self._prepared or _form(row) == _form(self._prepared[0])

    def add_prepared(self, row: Rows) -> None:
        self._prepare()
        self._prepared.append(row)
        self.count += 1

    def take(self) -> Rows:
        self._prepare()
        pieces, self._prepared, self.count = self._prepared, [], 0
        return Rows.join(pieces)

    def _prepare(self) -> None:
        if self._plain and (batch := self._plain.take()):
            rows = self._trainer.prepare(batch)[0]
            X, y = (column.astype(self._dtype, copy=False) for column in (rows.X, rows.y))
            self._prepared.append(replace(rows, X=X, y=y))
