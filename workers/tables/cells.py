"""Typed columns: what every format is read into."""

from __future__ import annotations

import dataclasses
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Literal

import numpy as np
from scipy import sparse

from .remarks import Remarks

Kind = Literal["number", "date", "text", "matrix", "sparse"]
Role = Literal["words", "categories", "number", "date", "duration", "clock", "yyyymmdd"]


@dataclass(frozen=True)
class Field:
    """A column, and what to read it as.

    A number is a float64 and a date is its seconds since 1970, both NaN where missing. Text is
    `Labels`. A matrix is a 2-D array, and sparse a CSR matrix: one field holds all their columns.
    """

    name: str
    kind: Kind
    #: Whether 01/02/2024 is in February. None if no such date has been seen.
    day_first: bool | None = None
    #: What the user, or its type or spelling, says that it holds. Durations and clocks are seconds.
    #: Fingerprints hash the ``repr``, and were stored without it.
    role: Role | None = dataclasses.field(default=None, repr=False)


@dataclass(frozen=True)
class Labels:
    """A text column: row i holds ``values[codes[i]]``, or nothing if its code is −1."""

    codes: np.ndarray
    values: list[str]

    def __getitem__(self, index: Any) -> Labels:
        return Labels(self.codes[index], self.values)

    def map(self, function: Callable[[str], Any], missing: Any) -> np.ndarray:
        return np.array([*map(function, self.values), missing])[self.codes]

    def counts(self) -> dict[str, int]:
        counts = np.bincount(self.codes + 1, minlength=1)[1:].tolist()
        return {value: n for value, n in zip(self.values, counts, strict=False) if n}

    def compact(self) -> Labels:
        """A copy without the values that no row holds."""
        is_used = np.bincount(self.codes + 1, minlength=1)[1:] > 0
        codes = np.append(np.cumsum(is_used, dtype=np.int32) - 1, np.int32(-1))[self.codes]
        return Labels(codes, list(compress(self.values, is_used.tolist())))

    @staticmethod
    def join(pieces: Sequence[Labels]) -> Labels:
        code_of: dict[str, int] = {}
        codes = [p.map(lambda value: code_of.setdefault(value, len(code_of)), -1) for p in pieces]
        return Labels(np.concatenate(codes), list(code_of))


@dataclass(frozen=True)
class Cells:
    """Some rows of a table."""

    columns: dict[Field, Any]
    n_rows: int
    #: Of a piece as it was read: the rows that were left out, in order, and what was found in it.
    left_out: Sequence[int] | np.ndarray = ()
    remarks: Remarks = dataclasses.field(default_factory=Remarks)

    @property
    def source_rows(self) -> np.ndarray:
        """Each row's number among all of the piece's."""
        every = np.arange(self.n_rows + len(self.left_out))
        return np.delete(every, np.asarray(self.left_out, np.int64))

    def only(self, fields: Sequence[Field]) -> Cells:
        return dataclasses.replace(self, columns={field: self.columns[field] for field in fields})

    def take(self, rows: np.ndarray) -> Cells:
        return Cells({field: values[rows] for field, values in self.columns.items()}, len(rows))

    def where(self, keep: np.ndarray) -> Cells:
        return self if keep.all() else self.take(np.flatnonzero(keep))

    def missing(self, field: Field) -> np.ndarray:
        values = self.columns[field]
        if field.kind == "text":
            return values.codes < 0
        return np.isnan(values.data if field.kind == "sparse" else values)

    @property
    def nbytes(self) -> int:
        """About how much memory they take."""
        total = 0
        for field, values in self.columns.items():
            if field.kind == "text":
                total += values.codes.nbytes + sum(map(len, values.values))
            else:
                total += 12 * values.nnz if field.kind == "sparse" else values.nbytes
        return total

    def compact(self) -> Cells:
        columns = {f: v.compact() if f.kind == "text" else v for f, v in self.columns.items()}
        return Cells(columns, self.n_rows)

    def checksum(self) -> int:
        total = 0
        for field, values in self.columns.items():
            if field.kind == "text":
                arrays = [values.map(lambda value: zlib.crc32(value.encode()), 0)]
            elif field.kind == "sparse":
                arrays = [values.data, values.indices, values.indptr]
            else:
                arrays = [values]
            for array in arrays:
                total = zlib.crc32(np.ascontiguousarray(array).ravel().data, total)
        return total

    @staticmethod
    def join(pieces: Sequence[Cells]) -> Cells:
        joins: dict[str, Any] = {"text": Labels.join, "sparse": _join_sparse}
        columns = {}
        for field in pieces[0].columns:
            join = joins.get(field.kind, np.concatenate)
            columns[field] = join([piece.columns[field] for piece in pieces])
        return Cells(columns, sum(piece.n_rows for piece in pieces))


def _join_sparse(pieces: Sequence[Any]) -> Any:
    width = max(X.shape[1] for X in pieces)
    widened = [
        sparse.csr_matrix((X.data, X.indices, X.indptr), (X.shape[0], width)) for X in pieces
    ]
    return sparse.vstack(widened, format="csr")
