"""X for records that were parsed from JSON, a few at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ...common.errors import InputError
from ..models import LARGEST_PLAIN
from .arrow_columns import Converter
from .cells import Cells, Field
from .encoding import Encoding
from .files import ColumnNames
from .remarks import BadCell, RowLog


def encode_records(records: Sequence[Any], encoding: Encoding, first_row: int) -> Any:
    """Each is an object with the model's columns, and null for a gap. Other keys are passed over.

    A model of a matrix takes arrays of numbers. Whatever is wrong raises `InputError`.
    """
    try:
        if encoding.matrix_kind:
            return encoding.transform(_matrix(records, encoding.matrix_width))
        for row, record in enumerate(records):
            if not isinstance(record, dict):
                raise BadCell(row, None, "it must be an object, with a value for each column")
        convert = Converter(RowLog(False), missing=encoding.reading.missing)
        columns = {field: _column(records, field, convert) for field in encoding.fields}
    except BadCell as bad:
        raise bad.error(f"record {first_row + bad.row + 1}") from None
    return encoding.encode(Cells(columns, len(records)))


def may_join_others(records: Sequence[Any], encoding: Encoding) -> bool:
    """Whether these can't change how other records are read, as a number's decimal comma would."""
    texts = {field.name for field in encoding.fields if field.kind != "number"}
    return not any(
        isinstance(value, str) and ("," in value or "." in value) and name not in texts
        for record in records
        if isinstance(record, dict)
        for name, value in record.items()
    )


def _value_by_another_name(record: dict[str, Any], name: str, row: int) -> Any:
    try:
        return record[ColumnNames(record, "it").find(name)]
    except InputError as error:
        raise BadCell(row, None, f"{error}. Send null for a missing value") from None


def _column(records: Sequence[dict[str, Any]], field: Field, convert: Converter) -> Any:
    name = field.name
    values = [
        record[name] if name in record else _value_by_another_name(record, name, row)
        for row, record in enumerate(records)
    ]
    is_plain = field.kind == "number" and not (field.role == "clock" or convert.missing)
    if is_plain and all(map(_is_plain_number, values)):
        return np.array(values, float)  # Arrow takes longer over one than the model over a row
    texts = [_as_cell(value, row, name) for row, value in enumerate(values)]
    return convert(pa.array(texts, pa.large_string()), field)


def _is_plain_number(value: Any) -> bool:
    return value is None or (isinstance(value, int | float) and not abs(value) > LARGEST_PLAIN)


def _as_cell(value: Any, row: int, column: str) -> bytes | None:
    """A value as a CSV file would have it."""
    if isinstance(value, list | dict):
        raise BadCell(row, column, "a cell must be a number, text, true, false or null")
    if value is None or value != value:
        return None
    if isinstance(value, bool):
        return b"true" if value else b"false"
    text = repr(value).removesuffix(".0") if isinstance(value, float) else str(value)
    return text.encode(errors="replace")


def _matrix(records: Sequence[Any], width: int) -> np.ndarray:
    for row, record in enumerate(records):
        if not (isinstance(record, list) and len(record) == width):
            problem = f"it must be an array of {width:,} numbers, as the columns have no names"
            raise BadCell(row, None, problem)
        for column, value in enumerate(record):
            if not _is_plain_number(value):
                raise BadCell(row, f"x{column}", "it must be a finite number, or null")
    return np.array(records, float)
