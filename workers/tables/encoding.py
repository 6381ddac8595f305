"""The fitted preprocessing that turns a table's columns into what a model trains on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, groupby
from typing import Any, get_args

import numpy as np
from scipy import sparse

from ...common.errors import InputError
from .bins import Binned
from .cells import Cells, Field
from .features import OneHot, Scaled, Sparse
from .frames import memory_cells
from .options import ReadOptions
from .words import Words

Feature = Scaled | OneHot | Sparse | Binned | Words

#: The most that a block of X takes in memory.
BLOCK_BYTES = 32 * 2**20
_ALL_GUESSED = ReadOptions()
_FEATURES: dict[str, Any] = {kind.__name__: kind for kind in get_args(Feature)}


@dataclass(frozen=True)
class Target:
    """The column to predict: its ``labels``, or for regression its mean and deviation."""

    field: Field
    labels: list[Any] | None = None
    centre: float = 0.0
    scale: float = 1.0

    def encode(self, values: Any) -> np.ndarray:
        if self.labels is None:
            return ((values - self.centre) / self.scale).astype(np.float32)
        if isinstance(self.labels[0], bool):
            return values.map(lambda value: value == "true", False)
        if isinstance(self.labels[0], str):
            return values.map(str, "")
        return values.astype(type(self.labels[0]))


@dataclass(frozen=True)
class RowStatistics:
    """What the table model needs to know of the rows of X."""

    #: A row's mean number of entries, and about its mean ‖x‖².
    entries: float
    squared_norm: float
    #: The numbers of the features whose first columns it decorrelates, and the matrix for that.
    whitened: Sequence[int]
    whitening: Sequence[float]


@dataclass(frozen=True)
class Encoding:
    """How columns become features, and how the target becomes ``y``."""

    features: Sequence[Feature]
    outcome: Target
    #: With more columns for categories than this, X is sparse. The default is format version 1's.
    dense_categories: int = 1024
    #: Only an encoding for the table model has them.
    row_statistics: RowStatistics | None = None
    #: How the training files were read. An older pickle lacks it, and gets the class's.
    reading: ReadOptions = _ALL_GUESSED

    @property
    def target(self) -> str:
        """The target column's name as the file spells it; "y" for arrays and svmlight."""
        return self.outcome.field.name

    @property
    def classes(self) -> np.ndarray | None:
        """The sorted labels, as ints, floats, booleans or text. None for regression."""
        return None if self.outcome.labels is None else np.array(self.outcome.labels)

    @cached_property
    def fields(self) -> list[Field]:
        """The columns that X is made from."""
        return list(dict.fromkeys(feature.field for feature in self.features))

    @property
    def feature_names(self) -> list[str]:
        """One name for each column of X."""
        return [name for feature in self.features for name in feature.names]

    @cached_property
    def n_features(self) -> int:
        return sum(feature.width for feature in self.features)

    @property
    def matrix_width(self) -> int:
        """How many columns the input has, if it is a matrix."""
        return len(self.features) if isinstance(self.features[0], Binned) else self.n_features

    @cached_property
    def is_sparse(self) -> bool:
        """Whether X is a CSR matrix."""
        categories = sum(f.width for f in self.features if isinstance(f, OneHot))
        may_be_dense = all(isinstance(f, Scaled | OneHot) for f in self.features)
        return bool(self.row_statistics) or categories > self.dense_categories or not may_be_dense

    @cached_property
    def block_rows(self) -> int:
        """How many rows to encode at a time."""
        if self.row_statistics:
            row_bytes = 16 + round(8 * self.row_statistics.entries)
        else:
            row_bytes = 16 * len(self.features) if self.is_sparse else 4 * self.n_features
        return max(1, BLOCK_BYTES // row_bytes)

    @property
    def matrix_kind(self) -> str | None:
        """The kind of the one field that holds all features, or None if columns have names."""
        kind = self.features[0].field.kind
        return kind if kind in ("matrix", "sparse") else None

    def transform(self, table: Any, first_row: int = 0, bad: list[int] | None = None) -> Any:
        """X, in float32, for a data frame or an Arrow table, whose columns are found by name.

        A model that was trained on arrays or svmlight takes a 2-D array or a sparse matrix.
        A bad row raises, unless there is a list ``bad`` for its number. Another then stands in.
        """
        options = replace(self.reading, on_bad_rows="error" if bad is None else "skip")
        cells = memory_cells(table, self.fields, first_row, options)
        if bad is not None and (rows := cells.remarks.bad_rows):
            bad += (first_row + row for row in rows)
            cells = cells.take(_with_stand_ins(rows, cells.n_rows))
        if self.matrix_kind == "matrix":
            width = cells.columns[self.fields[0]].shape[1]
            if width != self.matrix_width:
                raise InputError(f"expected {self.matrix_width:,} columns, not {width:,}")
        return self.encode(cells)

    def encode(self, cells: Cells) -> Any:
        """X for rows that have been read."""
        blocks = [encode(cells) for encode in self._encoders]
        if not self.is_sparse:
            dense = [block.toarray() if sparse.issparse(block) else block for block in blocks]
            return np.ascontiguousarray(dense[0]) if len(dense) == 1 else np.hstack(dense)
        blocks = [b if isinstance(b, sparse.csr_matrix) else sparse.csr_matrix(b) for b in blocks]
        return blocks[0] if len(blocks) == 1 else sparse.hstack(blocks, format="csr")

    @cached_property
    def _encoders(self) -> list[Callable[[Cells], Any]]:
        """For each run of features of one type, what makes its columns of X."""
        encoders: list[Callable[[Cells], Any]] = []
        for kind, group in groupby(self.features, type):
            run: list[Any] = list(group)
            if kind is Binned:
                from .binner import Binner  # only a process that bins numbers imports numba

                encoders.append(Binner(run))
            elif kind in (Scaled, OneHot):
                encoders.append(partial(_scaled if kind is Scaled else _one_hot, run))
            else:
                encoders += [partial(_own_matrix, feature) for feature in run]
        return encoders

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_encoders"}

    def decode_target(self, values: np.ndarray) -> np.ndarray:
        """A model's predictions, or a part's ``y``, in the target's own units."""
        if self.outcome.labels is not None:
            return values
        return np.asarray(values, np.float64) * self.outcome.scale + self.outcome.centre

    def to_json(self) -> dict[str, Any]:
        features = [{"type": type(f).__name__, **_as_dict(f)} for f in self.features]
        return {
            "features": features,
            "target": _as_dict(self.outcome),
            "dense_categories": self.dense_categories,
            "row_statistics": self.row_statistics and vars(self.row_statistics),
            "reading": vars(self.reading),
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Encoding:
        def restore(kind: Any, values: dict[str, Any]) -> Any:
            arguments = {key: value for key, value in values.items() if key != "type"}
            return kind(**arguments | {"field": Field(**values["field"])})

        rows = saved.get("row_statistics")
        return cls(
            [restore(_FEATURES[values["type"]], values) for values in saved["features"]],
            restore(Target, saved["target"]),
            saved.get("dense_categories", cls.dense_categories),
            rows and RowStatistics(**rows),
            ReadOptions.picked_from(saved.get("reading", {})),
        )


def _as_dict(fitted: Any) -> dict[str, Any]:
    """As `dataclasses.asdict`, which would take a second to copy a large vocabulary."""
    values = {name: getattr(fitted, name) for name in fitted.__dataclass_fields__}
    return values | {"field": vars(fitted.field).copy()}


def _scaled(features: Sequence[Scaled], cells: Cells) -> np.ndarray:
    # Filling column by column is several times faster where columns are contiguous.
    order: Any = "C" if features[0].field.kind == "matrix" else "F"
    # Without spare rows, columns lie a power of two apart, and transposing them thrashes the cache.
    shape = cells.n_rows + 16, sum(feature.width for feature in features)
    numbers = np.empty(shape, np.float32, order)[: cells.n_rows]
    start = 0
    for feature in features:
        feature.write(cells.columns[feature.field], numbers[:, start : start + feature.width])
        start += feature.width
    np.copyto(numbers, 0, where=np.isnan(numbers))
    return numbers


def _one_hot(features: Sequence[OneHot], cells: Cells) -> Any:
    *firsts, width = accumulate((feature.width for feature in features), initial=0)
    columns = np.array([f.columns(cells.columns[f.field]) for f in features], np.int32)
    has_one = columns >= 0
    indices = (columns + np.array(firsts, np.int32)[:, None]).T[has_one.T]
    starts = np.append(0, np.cumsum(has_one.sum(axis=0)))
    entries = np.ones(len(indices), np.float32), indices, starts
    return sparse.csr_matrix(entries, (cells.n_rows, width))


def _own_matrix(feature: Words | Sparse, cells: Cells) -> Any:
    values = cells.columns[feature.field]
    return feature.matrix(values) if isinstance(feature, Words) else feature.scale(values)


def _with_stand_ins(bad: Sequence[int], n_rows: int) -> np.ndarray:
    """The rows' numbers, with the first good one in place of each that is bad."""
    rows = np.arange(n_rows)
    rows[list(bad)] = next(iter(np.delete(rows, bad)), 0)
    return rows
