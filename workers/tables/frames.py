"""Reading the columns of a data frame or an Arrow table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from ...common.errors import InputError
from .cells import Cells, Field, convert
from .files import ColumnNames


def frame_cells(table: Any, fields: Sequence[Field]) -> Cells:
    """These fields of all rows. It raises `BadCell`."""
    keys = getattr(table, "column_names", getattr(table, "columns", None))
    if keys is None:
        raise InputError(
            "the model was trained on named columns, so it takes a data frame or an Arrow "
            f"table, not {type(table).__name__}"
        )
    key_of, names = {str(key): key for key in keys}, ColumnNames(map(str, keys), "the table")
    columns = {f: convert(as_arrow(table[key_of[names.find(f.name)]]), f) for f in fields}
    return Cells(columns, len(table))


def as_arrow(column: Any) -> Any:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # values of several types
        return pa.array([None if value is None else str(value) for value in column])
