"""The fitted preprocessing that turns a table's columns into what a model trains on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from ...common.errors import InputError
from .cells import BadCell, Cells, Field, as_matrix, convert
from .features import Feature, OneHot, Scaled, Sparse
from .files import find_column
from .reader import check_columns, open_files
from .spool import Spool

#: With more columns for categories than this, X is sparse.
DENSE_CATEGORIES = 1024
#: The most that a block of X takes in memory.
BLOCK_BYTES = 32 * 2**20
_FEATURES: dict[str, Any] = {"Scaled": Scaled, "OneHot": OneHot, "Sparse": Sparse}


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
class Encoding:
    """How columns become features, and how the target becomes ``y``."""

    features: Sequence[Feature]
    outcome: Target

    @property
    def target(self) -> str:
        """The target column's name as the file spells it; "y" for arrays and svmlight."""
        return self.outcome.field.name

    @property
    def classes(self) -> np.ndarray | None:
        """The sorted labels, as ints, floats, booleans or text. None for regression."""
        return None if self.outcome.labels is None else np.array(self.outcome.labels)

    @property
    def fields(self) -> list[Field]:
        """The columns that X is made from."""
        return [feature.field for feature in self.features]

    @property
    def feature_names(self) -> list[str]:
        """One name for each column of X."""
        return [name for feature in self.features for name in feature.names]

    @cached_property
    def n_features(self) -> int:
        return sum(feature.width for feature in self.features)

    @cached_property
    def is_sparse(self) -> bool:
        """Whether X is a CSR matrix."""
        categories = sum(f.width for f in self.features if isinstance(f, OneHot))
        return categories > DENSE_CATEGORIES or isinstance(self.features[0], Sparse)

    @property
    def block_rows(self) -> int:
        """How many rows to encode at a time."""
        row_bytes = 16 * len(self.features) if self.is_sparse else 4 * self.n_features
        return max(1, BLOCK_BYTES // row_bytes)

    @property
    def matrix_kind(self) -> str | None:
        """The kind of the one field that holds all features, or None if columns have names."""
        kind = self.features[0].field.kind
        return kind if kind in ("matrix", "sparse") else None

    def transform(self, table: Any) -> Any:
        """X, in float32, for a data frame or an Arrow table, whose columns are found by name.

        A model that was trained on arrays or svmlight takes a 2-D array or a sparse matrix.
        """
        try:
            return self.encode(
                self._matrix_cells(table) if self.matrix_kind else self._cells(table)
            )
        except BadCell as bad:
            raise InputError(bad.at(f"row {bad.row + 1}")) from None

    def _cells(self, table: Any) -> Cells:
        keys = getattr(table, "column_names", getattr(table, "columns", None))
        if keys is None:
            raise InputError(
                "the model was trained on named columns, so it takes a data frame or an Arrow "
                f"table, not {type(table).__name__}"
            )
        key_of = {str(key): key for key in keys}
        names = [str(key) for key in keys]
        columns = {}
        for field in self.fields:
            column = table[key_of[find_column(field.name, names, "the table")]]
            if not isinstance(column, pa.Array | pa.ChunkedArray):
                try:
                    column = pa.array(column, from_pandas=True)
                except (pa.ArrowInvalid, pa.ArrowTypeError):  # values of several types
                    column = pa.array([None if v is None else str(v) for v in column])
            columns[field] = convert(column, field)
        return Cells(columns, len(table))

    def _matrix_cells(self, table: Any) -> Cells:
        (field,) = self.fields
        array: Any = table if sparse.issparse(table) else np.asarray(table)
        if array.ndim < 2 or array.dtype.kind not in "biuf":
            raise InputError(f"expected rows of numbers, not {array.dtype} of shape {array.shape}")
        if field.kind == "sparse":
            array = as_matrix(sparse.csr_matrix(array))
        else:
            array = as_matrix(array.toarray() if sparse.issparse(array) else array)
            if array.shape[1] != self.n_features:
                raise InputError(f"expected {self.n_features:,} columns, not {array.shape[1]:,}")
        return Cells({field: array}, array.shape[0])

    def encode(self, cells: Cells) -> Any:
        """X for rows that have been read. Numbers come first in it, and then categories."""
        if isinstance(first := self.features[0], Sparse):
            return first.scale(cells.columns[first.field])
        scaled = [feature for feature in self.features if isinstance(feature, Scaled)]
        width = sum(feature.width for feature in scaled)
        # Filling column by column is several times faster where columns are contiguous.
        numbers = np.empty((cells.n_rows, width), np.float32, "C" if self.matrix_kind else "F")
        start, ones = 0, []
        for feature in self.features:
            values = cells.columns[feature.field]
            if isinstance(feature, Scaled):
                feature.write(values, numbers[:, start : start + feature.width])
            elif isinstance(feature, OneHot):
                columns = feature.columns(values)
                rows = np.flatnonzero(columns >= 0)
                ones.append((rows, columns[rows] + start))
            start += feature.width
        np.copyto(numbers, 0, where=np.isnan(numbers))
        if not ones:
            return np.ascontiguousarray(numbers)
        rows, columns = (np.concatenate(axis) for axis in zip(*ones, strict=True))
        if self.is_sparse:
            entries = np.ones(len(rows), np.float32), (rows, columns - width)
            categories = sparse.csr_matrix(entries, (cells.n_rows, self.n_features - width))
            return sparse.hstack([sparse.csr_matrix(numbers), categories], format="csr")
        X = np.zeros((cells.n_rows, self.n_features), np.float32)
        X[:, :width] = numbers
        X.reshape(-1)[rows * self.n_features + columns] = 1
        return X

    def decode_target(self, values: np.ndarray) -> np.ndarray:
        """A model's predictions, or a part's ``y``, in the target's own units."""
        if self.outcome.labels is not None:
            return values
        return np.asarray(values, np.float64) * self.outcome.scale + self.outcome.centre

    def to_json(self) -> dict[str, Any]:
        features = [{"type": type(f).__name__, **asdict(f)} for f in self.features]
        return {"features": features, "target": asdict(self.outcome)}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Encoding:
        def restore(kind: Any, values: dict[str, Any]) -> Any:
            arguments = {key: value for key, value in values.items() if key != "type"}
            return kind(**arguments | {"field": Field(**values["field"])})

        features = [restore(_FEATURES[values["type"]], values) for values in saved["features"]]
        return cls(features, restore(Target, saved["target"]))


def read_features(paths: Sequence[str], encoding: Encoding) -> Iterator[Any]:
    """X in blocks, with one row for each row of the files, in order.

    A missing file or column is refused at once, before the first block is asked for.
    """
    fields = encoding.fields
    files = open_files(paths, [], need_target=False)
    for file in files:
        check_columns(file, [f.name for f in fields], encoding.matrix_kind, encoding.n_features)

    def blocks() -> Iterator[Any]:
        for file in files:
            spool = Spool()
            for piece in file.pieces():
                cells = piece.read(fields, spool)
                for start in range(0, cells.n_rows, encoding.block_rows):
                    stop = min(start + encoding.block_rows, cells.n_rows)
                    yield encoding.encode(cells.take(np.arange(start, stop)))

    return blocks()
