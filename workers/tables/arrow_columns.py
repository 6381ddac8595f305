"""The conversion of Arrow columns to the typed columns of `Cells`."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from ...common.parameters import parameter
from . import spelling
from .cells import Field, Labels
from .remarks import BadCell, RowLog

#: Squares of larger values would overflow in the statistics.
_LARGEST = 1e140
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_WHOLE_FLOAT = re.compile(r"^(-?\d+)\.0+$")
_INFINITE = "the value is infinite or too large; write a finite number or leave it empty"


@dataclass(frozen=True)
class Converter:
    """Converts the columns of one piece. A cell that can't be read goes to ``log``."""

    log: RowLog
    #: The file's decimal mark if it is known, and the user's markers for missing cells.
    mark: str | None = None
    missing: tuple[str, ...] | None = None

    def __call__(self, column: Any, field: Field) -> Any:
        if field.kind in ("matrix", "sparse"):
            return self._matrix(column)
        if isinstance(column, pa.ChunkedArray):
            column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        if pa.types.is_dictionary(column.type) and field.kind != "text":
            column = column.dictionary_decode()
        try:
            if field.kind == "text":
                return self._labels(column, codes=field.role == "categories")
            values = (self._dates if field.kind == "date" else self._numbers)(column, field)
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
            raise BadCell(0, field.name, f"{column.type} cannot be read as {field.kind}") from error
        if self.missing and field.kind == "number":
            markers = [spelling.number(marker, ".") for marker in self.missing]
            values = np.where(np.isin(values, np.array(markers, float)), np.nan, values)
        self.log.reject(np.flatnonzero(_are_infinite(values)), field.name, _INFINITE)
        return values

    def _matrix(self, array: Any) -> Any:
        """Rows of numbers, dense or sparse, as the floats that a field holds."""
        if sparse.issparse(array):
            array = sparse.csr_matrix(array, dtype=np.float64)
            entries = np.flatnonzero(_are_infinite(array.data))
            rows, columns = array.indptr.searchsorted(entries, "right") - 1, array.indices[entries]
        else:
            array = array.reshape(len(array), int(np.prod(array.shape[1:])))
            array = np.asarray(array, "f4" if np.can_cast(array.dtype, np.float32) else "f8")
            wrong = _are_infinite(array)
            rows, columns = np.nonzero(wrong if wrong.any() else wrong[:0])
        for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
            self.log.reject([row], f"x{column}", _INFINITE)
        return array

    def _labels(self, column: pa.Array, codes: bool = False) -> Labels:
        """Among ``codes``, 7.0 is 7: pandas writes it so if the column has a gap."""
        if not pa.types.is_dictionary(column.type):
            column = column.cast(pa.large_string()).dictionary_encode()
        cells = column.dictionary.cast(pa.large_string()).to_pylist()
        indices = _to_numpy(column.indices.cast(pa.int32()), np.int32, -1)
        gaps = spelling.gaps(self.missing)
        if codes:
            cells = [_WHOLE_FLOAT.sub(r"\1", cell or "") for cell in cells]
        elif _are_plain(cells, gaps):
            return Labels(indices, cells)
        code_of: dict[str, int] = {}
        labels = (spelling.label(cell or "", gaps) for cell in cells)
        numbers = [-1 if one is None else code_of.setdefault(one, len(code_of)) for one in labels]
        return Labels(np.array([*numbers, -1], np.int32)[indices], list(code_of))

    def _numbers(self, column: pa.Array, field: Field) -> np.ndarray:
        mark = self.mark
        if pa.types.is_duration(column.type):
            ticks = _TICKS_A_SECOND[column.type.unit] if field.role else 1
            return _floats(column.cast(pa.int64())) / ticks
        if field.role == "clock":
            return self._parse(self._labels(column), field, spelling.time_of_day, "a time of day")
        if not is_text(column.type):
            return _floats(column)
        column = pc.utf8_trim_whitespace(column.cast(pa.large_string()))
        try:
            # Where commas are the decimal mark, 1.234 may be a thousand and more.
            if mark != "," or not pc.any(pc.match_substring(column, ".")).as_py():
                return _floats(pc.replace_substring(column, ",", ".") if mark == "," else column)
        except pa.ArrowInvalid:
            pass  # Some cell is spelt in a way that Arrow doesn't know.
        labels = self._labels(column)
        mark = spelling.decimal_mark(labels.values) or mark
        unclear = (cell for cell in labels.values if "," in cell and spelling.is_number(cell))
        if mark is None and (cell := next(unclear, None)):
            row = int(np.argmax(labels.codes == labels.values.index(cell)))
            problem = (
                "may have a decimal comma or a thousands separator; write it without the comma"
            )
            raise BadCell(row, field.name, f"{cell[:60]!r} {problem}")
        return self._parse(labels, field, lambda v: spelling.number(v, mark or "."), "a number")

    def _dates(self, column: pa.Array, field: Field) -> np.ndarray:
        if pa.types.is_null(column.type) or column.null_count == len(column):
            return np.full(len(column), np.nan)
        if not self.missing and (pa.types.is_temporal(column.type) or is_text(column.type)):
            for zone in (None, "UTC"):
                try:
                    moments = column.cast(pa.timestamp("us", zone), safe=False)
                except pa.ArrowInvalid:
                    continue
                return _floats(moments.cast(pa.int64())) / 1e6
        parse = partial(
            spelling.date_cell, day_first=field.day_first, is_named=field.role == "date"
        )
        return self._parse(self._labels(column), field, parse, "a date")

    def _parse(
        self, labels: Labels, field: Field, parse: Callable[[str], float | None], kind: str
    ) -> np.ndarray:
        def problem(row: int) -> str:
            cure = "write it as YYYY-MM-DD" if field.kind == "date" else "correct it"
            return (
                f"{labels.values[labels.codes[row]][:60]!r} is not {kind} like the rest of the "
                f"column; {cure}, leave it empty, or give {parameter('categorical', field.name)}"
            )

        values = [np.nan if spelling.is_gap(cell) else parse(cell) for cell in labels.values]
        if None in values:
            is_bad = np.array([*(value is None for value in values), False])
            self.log.reject(np.flatnonzero(is_bad[labels.codes]), field.name, problem)
        return np.array([*values, np.nan], np.float64)[labels.codes]


def _are_infinite(values: np.ndarray) -> np.ndarray:
    wrong: np.ndarray = np.isinf(values) if values.itemsize < 8 else np.abs(values) > _LARGEST
    return wrong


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


def _are_plain(cells: list[str], gaps: frozenset[str]) -> bool:
    """Whether each is its own label, which is far quicker to tell of all than of one at a time."""
    distinct = set(cells)
    return (
        len(distinct) == len(cells)
        and distinct.isdisjoint((None, *gaps, *spelling.BOOLEANS))
        and all(map(str.isalnum, cells))
        and all(map(str.isascii, cells))
    )
