"""Reading rows that are in memory: a data frame, an Arrow table or a matrix."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from ...common.errors import InputError
from ..sites import is_missing
from .arrow_columns import Converter
from .cells import Cells, Field
from .files import ColumnNames
from .options import ReadOptions
from .remarks import BadCell, RowLog


def _frame_columns(table: Any, fields: Sequence[Field]) -> dict[Field, Any]:
    keys = getattr(table, "column_names", getattr(table, "columns", None))
    if keys is None:
        raise InputError(
            "the model was trained on named columns, so it takes a data frame or an Arrow "
            f"table, not {type(table).__name__}"
        )
    key_of, names = {str(key): key for key in keys}, ColumnNames(map(str, keys), "the table")
    return {field: as_arrow(table[key_of[names.find(field.name)]]) for field in fields}


def _matrix(table: Any, field: Field) -> Any:
    array: Any = table if sparse.issparse(table) else np.asarray(table)
    if array.ndim < 2 or array.dtype.kind not in "biuf":
        raise InputError(f"expected rows of numbers, not {array.dtype} of shape {array.shape}")
    if field.kind == "sparse":
        return sparse.csr_matrix(array)
    return array.toarray() if sparse.issparse(array) else array


def memory_cells(
    table: Any, fields: Sequence[Field], first_row: int, options: ReadOptions
) -> Cells:
    """These fields of all rows. A bad row is named by its number, or stays in if it is skipped."""

    def places(rows: Sequence[int]) -> list[str]:
        return [f"row {first_row + row + 1}" for row in rows]

    if fields[0].kind in ("matrix", "sparse"):
        given = {fields[0]: (table := _matrix(table, fields[0]))}
    else:
        given = _frame_columns(table, fields)
    convert = Converter(log := RowLog(options.skips), missing=options.missing)
    try:
        columns = {field: convert(column, field) for field, column in given.items()}
    except BadCell as bad:
        raise bad.error(*places([bad.row])) from None
    return Cells(columns, np.shape(table)[0], remarks=log.remarks("X", places))


def as_arrow(column: Any) -> Any:
    """A column in Arrow. Periods become dates, and what Arrow has no plain type for, text."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    if str(getattr(column, "dtype", "")).startswith("period"):
        column = column.dt.to_timestamp()
    with suppress(pa.ArrowException, OverflowError, UnicodeError):  # such as several types
        array = pa.array(column, from_pandas=True)
        if not isinstance(getattr(array.type, "value_type", array.type), pa.BaseExtensionType):
            return array
    texts = (None if is_missing(v) else str(v).encode(errors="replace").decode() for v in column)
    return pa.array(texts, pa.large_string())
