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
from .cells import BadCell, Cells, Field, as_matrix, convert
from .files import ColumnNames


def _frame_cells(table: Any, fields: Sequence[Field]) -> Cells:
    keys = getattr(table, "column_names", getattr(table, "columns", None))
    if keys is None:
        raise InputError(
            "the model was trained on named columns, so it takes a data frame or an Arrow "
            f"table, not {type(table).__name__}"
        )
    key_of, names = {str(key): key for key in keys}, ColumnNames(map(str, keys), "the table")
    columns = {f: convert(as_arrow(table[key_of[names.find(f.name)]]), f) for f in fields}
    return Cells(columns, len(table))


def _matrix_cells(table: Any, field: Field) -> Cells:
    array: Any = table if sparse.issparse(table) else np.asarray(table)
    if array.ndim < 2 or array.dtype.kind not in "biuf":
        raise InputError(f"expected rows of numbers, not {array.dtype} of shape {array.shape}")
    if field.kind == "sparse":
        array = sparse.csr_matrix(array)
    elif sparse.issparse(array):
        array = array.toarray()
    return Cells({field: as_matrix(array)}, array.shape[0])


def memory_cells(table: Any, fields: Sequence[Field], first_row: int = 0) -> Cells:
    """These fields of all rows. A bad cell is named by its row."""
    try:
        if fields[0].kind in ("matrix", "sparse"):
            return _matrix_cells(table, fields[0])
        return _frame_cells(table, fields)
    except BadCell as bad:
        raise InputError(bad.at(f"row {first_row + bad.row + 1}")) from None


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
