"""Rows as a user's program holds them, on their way to the table model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from ...common.errors import InputError
from ..models import (
    BatchError,
    NumberRows,
    OutputKind,
    Part,
    RowBuffer,
    Rows,
    TableTrainer,
    check_finite,
    class_numbers,
    unpack_batch,
)
from ..sites import Spool, take
from .cells import Cells, Field
from .encoding import Encoding
from .files import Piece
from .frames import memory_cells
from .options import ReadOptions
from .record_rows import RecordRows


def from_list(X: Any, columns: Sequence[str] | None = None) -> Any:
    """A list of texts, dicts or rows as a pandas object or an array. Other X stay as they are.

    Dicts have a gap in each of the ``columns`` that they lack.
    """
    import pandas as pd

    if not isinstance(X, list | tuple):
        return X
    if X and isinstance(X[0], Mapping):
        frame = pd.DataFrame(X).rename(columns=str)
        return (
            frame
            if columns is None or not set(columns) & set(frame)
            else frame.reindex(columns=columns)
        )
    if X and isinstance(X[0], str):
        return pd.Series(X)
    array = np.asarray(X)
    return array if array.dtype.kind in "biufc" or array.ndim != 2 else pd.DataFrame(X)


def as_table(X: Any, columns: Sequence[str] | None) -> Any:
    """X as a frame, with these ``columns`` if it has no names. With None, as a matrix."""
    import pandas as pd

    if columns is None:
        if sparse.issparse(X) or (array := np.asarray(X)).dtype != object:
            return X if sparse.issparse(X) else array
        return pd.DataFrame(array).astype("Float64").to_numpy(np.float64, na_value=np.nan)
    if isinstance(X, pd.DataFrame):
        return X
    X = pd.DataFrame(X.toarray() if sparse.issparse(X) else X).infer_objects()
    if X.shape[1] != len(columns):
        raise InputError(f"X has {X.shape[1]:,} columns, but the model has {len(columns):,}")
    return X.set_axis(columns, axis=1)


def target_numbers(y: Any, classes: np.ndarray | None) -> np.ndarray:
    """A regression's values, or each label's place among the sorted ``classes``."""
    if classes is not None:
        return class_numbers(np.asarray(y), classes).astype(np.float64)
    try:
        numbers = np.asarray(y, np.float64)
    except (TypeError, ValueError) as error:
        raise BatchError(f"y must hold numbers, with none missing: {error}") from None
    check_finite(numbers, "y")
    return numbers


@dataclass(frozen=True)
class RawTable:
    """A part as a `Table` to scan. Its one span has its rows' numbers among all rows."""

    part: Part
    #: See `as_table` and `target_numbers`.
    columns: Sequence[str] | None
    classes: np.ndarray | None
    target: Field
    options: ReadOptions
    name = "X"

    def read(self, piece: Piece, fields: Sequence[Field], spool: Spool) -> Cells:
        rows, features = self.part.load(), [field for field in fields if field != self.target]
        cells = memory_cells(
            as_table(rows.X, self.columns), features, piece.span.start, self.options
        )
        target = target_numbers(rows.y, self.classes).copy()
        target[list(cells.remarks.bad_rows)] = np.nan
        if rows.weight is not None:  # a row without a target takes no part in the scan
            target = np.where(np.asarray(rows.weight, float) > 0, target, np.nan)
        return replace(cells, columns=cells.columns | {self.target: target})


@dataclass(frozen=True)
class RawEncoder:
    """Encodes X, y and weights. The encoding's own labels are the numbers of ``classes``."""

    encoding: Encoding
    columns: Sequence[str] | None
    classes: np.ndarray | None
    #: Weights are divided by it, so that their unit doesn't matter.
    mean_weight: float = 1.0

    def blocks(self, X: Any, bad: list[int] | None = None) -> list[Any]:
        """The encoded X, in at least one block of bounded size. See `Encoding.transform`."""
        X, step = as_table(X, self.columns), self.encoding.block_rows
        starts = range(0, max(X.shape[0], 1), step)
        return [self.encoding.transform(take(X, slice(at, at + step)), at, bad) for at in starts]

    def __call__(self, rows: Rows) -> Rows:
        """A bad row that is skipped gets the weight 0, since a part must keep its rows."""
        bad: list[int] = []
        first, *others = blocks = self.blocks(rows.X, bad if self.encoding.reading.skips else None)
        y = self.encoding.outcome.encode(target_numbers(rows.y, self.classes))
        weight = None if rows.weight is None else np.asarray(rows.weight, float) / self.mean_weight
        if bad:
            weight = np.ones(len(y)) if weight is None else weight
            weight[bad] = 0
        return Rows(sparse.vstack(blocks, format="csr") if others else first, y, weight)


@dataclass(frozen=True)
class EncodedPart:
    part: Part
    encode: RawEncoder

    @property
    def n_rows(self) -> int:
        return self.part.n_rows

    def __str__(self) -> str:
        return str(self.part)

    def load(self) -> Rows:
        return self.encode(self.part.load())


class RawTrainer(TableTrainer):
    """Takes a source's batches as they are. ``wrap`` makes the user's model from a state."""

    def __init__(
        self, encode: RawEncoder, wrap: Callable[[np.ndarray], Any], *arguments: Any, **more: Any
    ) -> None:
        super().__init__(*arguments, **more)
        self._encode, self._wrap = encode, wrap

    def prepare(self, batch: Any) -> tuple[Rows, int]:
        X, y, weight = unpack_batch(batch)
        try:
            rows = self._encode(Rows(from_list(X, self._encode.columns), y, weight))
        except InputError as error:
            raise BatchError(str(error)) from None
        return super().prepare(rows)

    def row_buffer(self) -> RowBuffer | None:
        encoding, classes = self._encode.encoding, self._encode.classes
        if encoding.matrix_kind:
            is_dense = encoding.matrix_kind == "matrix"
            return NumberRows(classes, encoding.matrix_width) if is_dense else None
        return RecordRows(classes, encoding.fields) if RecordRows.covers(encoding.fields) else None

    def output_kind(self) -> OutputKind:
        return OutputKind(self._encode.classes, scale=self._encode.encoding.outcome.scale)

    def model(self, state: np.ndarray, rows: int) -> Any:
        return self._wrap(state)
