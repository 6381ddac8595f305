"""X for records that were parsed from JSON.

A file's reader settles doubts, such as what a comma in a number means, from the whole column.
Here each cell is read on its own, so that a record's answer never depends on the others.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ...common.errors import InputError
from ..models import LARGEST_PLAIN
from . import spelling
from .arrow_columns import Converter
from .cells import Cells, Field
from .encoding import Encoding
from .files import ColumnNames
from .remarks import BadCell, RowLog

_NUMBER = "a number; send a JSON number"
_DATE = 'a date; send text such as "2024-01-31T08:00:00"'
_OTHER_NUMBERS = {
    "clock": 'a time of day; send text such as "08:00:00"',
    "duration": 'a duration; send text such as "P0DT8H0M0S"',
}


def encode_records(records: Sequence[Any], encoding: Encoding, first_row: int) -> Any:
    """Each is an object with the model's columns, and null for a gap. Other keys are passed over.

    A model of a matrix takes arrays of numbers. Whatever is wrong raises `InputError`.
    """
    try:
        if encoding.matrix_kind:
            return encoding.transform(_matrix(records, encoding.matrix_width))
        for row, record in enumerate(records):
            if not (isinstance(record, dict) and record):
                raise BadCell(row, None, "it must be an object, with a value for each column")
        missing = encoding.reading.missing
        columns = {field: _column(records, field, missing) for field in encoding.fields}
    except BadCell as bad:
        raise bad.error(f"record {first_row + bad.row + 1}") from None
    return encoding.encode(Cells(columns, len(records)))


def _column(records: Sequence[dict[str, Any]], field: Field, missing: Any) -> Any:
    values = [_value(record, field.name, row) for row, record in enumerate(records)]
    if field.kind == "text":
        texts = [None if v is None else _as_text(v).encode(errors="replace") for v in values]
        return Converter(RowLog(False), missing=missing)(pa.array(texts, pa.large_string()), field)
    gaps = spelling.gaps(missing)
    numbers = np.array([_number(value, field, gaps, row) for row, value in enumerate(values)])
    if missing and field.kind == "number":
        markers = np.array([spelling.number(marker, ".") for marker in missing], float)
        numbers[np.isin(numbers, markers)] = np.nan
    return numbers


def _value(record: dict[str, Any], name: str, row: int) -> Any:
    """A number, a text, a boolean, or None."""
    try:
        value = record[name if name in record else ColumnNames(record, "it").find(name)]
    except InputError as error:
        raise BadCell(row, None, f"{error}. Send null for a missing value") from None
    if isinstance(value, list | dict):
        raise BadCell(row, name, "a cell must be a number, text, true, false or null")
    return None if isinstance(value, float) and math.isnan(value) else value


def _as_text(value: Any) -> str:
    """A value as a CSV file would have it."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _number(value: Any, field: Field, gaps: frozenset[str], row: int) -> float:
    """A number, or the seconds of a date, a time of day or a duration. NaN for a gap."""
    if value is None:
        return math.nan
    wanted = _DATE if field.kind == "date" else _OTHER_NUMBERS.get(field.role or "", _NUMBER)
    if isinstance(value, str) or wanted != _NUMBER:
        if (text := spelling.label(_as_text(value), gaps)) is None or spelling.is_gap(text):
            return math.nan
        if (value := _parsed(text, field)) is None:
            raise BadCell(row, field.name, f"{text[:60]!r} is not plainly {wanted}, or null")
    if abs(value) > LARGEST_PLAIN:
        raise BadCell(row, field.name, "the value is infinite or too large")
    return float(value)


def _parsed(text: str, field: Field) -> float | None:
    if field.kind == "date":
        return spelling.date_cell(text, field.day_first, is_named=field.role == "date")
    if field.role == "clock":
        return spelling.time_of_day(text)
    if field.role == "duration":
        return None if spelling.is_number(text) else _duration(text)  # a number has no unit
    mark = spelling.decimal_mark([text])
    return None if mark is None and "," in text else spelling.number(text, mark or ".")


def _duration(text: str) -> float | None:
    import pandas as pd

    try:
        return float(pd.Timedelta(text).total_seconds())
    except (ValueError, OverflowError):
        return None


def _matrix(records: Sequence[Any], width: int) -> np.ndarray:
    for row, record in enumerate(records):
        if not (isinstance(record, list) and len(record) == width):
            problem = f"it must be an array of {width:,} numbers, as the columns have no names"
            raise BadCell(row, None, problem)
        for column, value in enumerate(record):
            is_number = isinstance(value, int | float) and not abs(value) > LARGEST_PLAIN
            if not (is_number or value is None):
                raise BadCell(row, f"x{column}", "it must be a finite number, or null")
    return np.array(records, float)
