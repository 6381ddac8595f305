"""Typed columns: what every format is read into, and the conversion of Arrow columns to them."""

from __future__ import annotations

import dataclasses
import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from . import spelling

Kind = Literal["number", "date", "text", "matrix", "sparse"]
Role = Literal["words", "categories", "number", "date", "duration"]

#: Squares of larger values would overflow in the statistics.
_LARGEST = 1e140
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_WHOLE_FLOAT = re.compile(r"^(-?\d+)\.0+$")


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
    #: What the user or the column's type says that it holds. A duration is a number of seconds.
    #: Fingerprints hash the ``repr``, and were stored without it.
    role: Role | None = dataclasses.field(default=None, repr=False)


class BadCell(Exception):
    """A cell that cannot be read. The file that catches it knows its line."""

    def __init__(self, row: int, column: str | None, problem: str) -> None:
        super().__init__(row, column, problem)
        self.row, self.column, self.problem = int(row), column, problem

    def at(self, place: str) -> str:
        column = "" if self.column is None else f", column {self.column!r}"
        return f"{place}{column}: {self.problem}"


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


def convert(column: Any, field: Field, mark: str | None = None) -> Any:
    """An Arrow column as ``field`` wants it. ``mark`` is the file's decimal mark, if known."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if pa.types.is_dictionary(column.type) and field.kind != "text":
        column = column.dictionary_decode()
    try:
        if field.kind == "text":
            return _labels(column, codes=field.role == "categories")
        values = _dates(column, field) if field.kind == "date" else _numbers(column, field, mark)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
        raise BadCell(0, field.name, f"{column.type} cannot be read as {field.kind}") from error
    check_finite(values, field.name)
    return values


def check_finite(values: np.ndarray, name: str | None) -> None:
    """Refuse infinite values. Those of a matrix are reported by their column's number."""
    wrong = np.isinf(values) if values.itemsize < 8 else np.abs(values) > _LARGEST
    if wrong.any():
        place = np.argwhere(wrong)[0]
        problem = "the value is infinite or too large; write a finite number or leave it empty"
        raise BadCell(place[0], name if values.ndim == 1 else f"x{place[1]}", problem)


def as_matrix(array: Any) -> Any:
    """Rows of numbers, dense or sparse, as the floats that a field holds."""
    if sparse.issparse(array):
        array = sparse.csr_matrix(array, dtype=np.float64)
        try:
            check_finite(array.data, None)
        except BadCell as bad:
            row = int(np.searchsorted(array.indptr, bad.row, side="right")) - 1
            raise BadCell(row, f"x{array.indices[bad.row]}", bad.problem) from None
        return array
    array = array.reshape(len(array), int(np.prod(array.shape[1:])))
    array = np.asarray(array, np.float32 if np.can_cast(array.dtype, np.float32) else np.float64)
    check_finite(array, None)
    return array


def is_text(arrow_type: pa.DataType) -> bool:
    return arrow_type in (pa.string(), pa.large_string(), pa.string_view())


def _to_numpy(column: pa.Array, dtype: Any, missing: float) -> np.ndarray:
    """The column in NumPy. Arrow's own conversion would import pandas, which takes 0.4 s."""
    if len(column) == 0:
        return np.empty(0, dtype)
    validity, data = column.buffers()
    stop = column.offset + len(column)
    values = np.frombuffer(data, dtype, stop)[column.offset :]
    if column.null_count:
        valid = np.unpackbits(np.frombuffer(validity, np.uint8), count=stop, bitorder="little")
        values = np.where(valid[column.offset :], values, missing)
    return values


def _floats(column: pa.Array) -> np.ndarray:
    return _to_numpy(column.cast(pa.float64(), safe=False), np.float64, np.nan)


def _labels(column: pa.Array, codes: bool = False) -> Labels:
    """Among ``codes``, 7.0 is 7: pandas writes it so if the column has a gap."""
    if not pa.types.is_dictionary(column.type):
        column = column.cast(pa.large_string()).dictionary_encode()
    cells = column.dictionary.cast(pa.large_string()).to_pylist()
    if codes:
        cells = [_WHOLE_FLOAT.sub(r"\1", cell or "") for cell in cells]
    elif _are_plain(cells):
        return Labels(_to_numpy(column.indices.cast(pa.int32()), np.int32, -1), cells)
    code_of: dict[str, int] = {}
    labels = (spelling.label(cell or "") for cell in cells)
    numbers = [-1 if label is None else code_of.setdefault(label, len(code_of)) for label in labels]
    indices = _to_numpy(column.indices.cast(pa.int32()), np.int32, -1)
    return Labels(np.array([*numbers, -1], np.int32)[indices], list(code_of))


def _are_plain(cells: list[str]) -> bool:
    """Whether each is its own label, which is far quicker to tell of all than of one at a time."""
    distinct = set(cells)
    return (
        len(distinct) == len(cells)
        and distinct.isdisjoint((None, *spelling.GAPS, *spelling.BOOLEANS))
        and all(map(str.isalnum, cells))
        and all(map(str.isascii, cells))
    )


def _numbers(column: pa.Array, field: Field, mark: str | None) -> np.ndarray:
    if pa.types.is_duration(column.type):
        ticks = _TICKS_A_SECOND[column.type.unit] if field.role else 1
        return _floats(column.cast(pa.int64())) / ticks
    if not is_text(column.type):
        return _floats(column)
    column = pc.utf8_trim_whitespace(column.cast(pa.large_string()))
    try:
        # Where commas are the decimal mark, 1.234 may be a thousand and more.
        if mark != "," or not pc.any(pc.match_substring(column, ".")).as_py():
            return _floats(pc.replace_substring(column, ",", ".") if mark == "," else column)
    except pa.ArrowInvalid:
        pass  # Some cell is spelt in a way that Arrow doesn't know.
    labels = _labels(column)
    mark = spelling.decimal_mark(labels.values) or mark

    def parse(cell: str) -> float | None:
        return None if mark is None and "," in cell else spelling.number(cell, mark or ".")

    def explain(cell: str) -> str:
        if mark is None and spelling.number(cell, ".") is not None:
            return "may have a decimal comma or a thousands separator; write it without the comma"
        return "is not a number like the rest of the column; correct it or leave it empty"

    return _parse(labels, field, parse, explain)


def _dates(column: pa.Array, field: Field) -> np.ndarray:
    if pa.types.is_null(column.type) or column.null_count == len(column):
        return np.full(len(column), np.nan)
    if pa.types.is_temporal(column.type) or is_text(column.type):
        for zone in (None, "UTC"):
            try:
                moments = column.cast(pa.timestamp("us", zone), safe=False)
            except pa.ArrowInvalid:
                continue
            return _floats(moments.cast(pa.int64())) / 1e6

    def parse(cell: str) -> float | None:
        seconds = spelling.seconds(cell, field.day_first)
        return spelling.date_number(cell) if seconds is None and field.role else seconds

    return _parse(
        _labels(column),
        field,
        parse,
        lambda _: "is not a date like the rest of the column; write it as YYYY-MM-DD",
    )


def _parse(
    labels: Labels,
    field: Field,
    parse: Callable[[str], float | None],
    explain: Callable[[str], str],
) -> np.ndarray:
    values = [np.nan if spelling.is_gap(cell) else parse(cell) for cell in labels.values]
    if None in values:
        code = values.index(None)
        cell = labels.values[code]
        row = int(np.argmax(labels.codes == code))
        raise BadCell(row, field.name, f"{cell[:60]!r} {explain(cell)}")
    return np.array([*values, np.nan])[labels.codes]
