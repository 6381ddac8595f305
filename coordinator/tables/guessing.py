"""What a column holds, judged from some of its cells."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from ...common.parameters import parameter
from ...workers.tables import spelling
from ...workers.tables.arrow_columns import is_text
from ...workers.tables.cells import Field, Role
from .spec import TableSpec

#: Numbers may be codes if there are at most so many, and the average one is in so many rows.
_MOST_CODES, _ROWS_A_CODE = 30, 5
#: Up to this many times of day, such as the starts of shifts, serve better as categories.
_FEW_TIMES = 24


@dataclass(frozen=True)
class ColumnGuesser:
    """Its methods give None where the cells don't show what the column holds."""

    spec: TableSpec
    target: str
    notices: list[str]

    def in_role(self, name: str, column: Any, role: Role) -> Field | None:
        if role != "date":
            return Field(name, "number" if role == "number" else "text", role=role)
        values = [spelling.clean(cell) for cell in column.to_pylist() if isinstance(cell, str)]
        if not any(map(spelling.needs_order, values)):
            return Field(name, "date", role=role)
        by_day, by_month = map(len, _not_dates(values))
        return None if by_day == by_month else Field(name, "date", by_day < by_month, role)

    def of_column(self, name: str, column: Any, is_typed: bool) -> Field | None:
        """A typed file's text is text, even if it is all digits."""
        kind, is_target = column.type, name == self.target
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return Field(name, "date")
        if pa.types.is_duration(kind):
            return Field(name, "number", role="duration")
        if is_text(kind) or pa.types.is_null(kind) or pa.types.is_time(kind):
            guesser = ColumnGuesser(self.spec, self.target, []) if is_typed else self
            guess = guesser.of_cells(name, column.cast(pa.large_string()).to_pylist(), len(column))
            is_code = is_typed and guess == Field(name, "number")
            wants_number = is_target and self.spec.task == "regression"
            return Field(name, "text") if is_code and not wants_number else guess
        if pa.types.is_boolean(kind) or pa.types.is_dictionary(kind):
            return Field(name, "text")
        values = (str(value) for value in column.drop_null())
        is_date = not is_target and column.null_count < len(column) and _are_compact_dates(values)
        return Field(name, "date", role="yyyymmdd") if is_date else Field(name, "number")

    def of_cells(self, name: str, cells: Sequence[str | None], n_rows: int) -> Field | None:
        """``cells`` are drawn from ``n_rows`` rows."""
        if not (values := self._filled(cells)):
            return None
        spec, is_target = self.spec, name == self.target
        words = _unparsed(values, spelling.is_number)
        if is_target and spec.task != "regression":
            is_code = any(re.fullmatch(r"0\d+", value) for value in values)
            if is_code or (words and spec.classifies):
                return Field(name, "text")
        if not is_target and _are_compact_dates(values):
            return Field(name, "date", role="yyyymmdd")
        if _are_typos(words, values):
            if is_target or not (words and _are_few(values, n_rows)):
                return Field(name, "number")
            self._note_text(name, words[0])
            return Field(name, "text", role="categories")
        by_day, by_month = _not_dates(values)
        if _are_typos(min(by_day, by_month, key=len), values):
            if len(by_day) != len(by_month):
                return Field(name, "date", day_first=len(by_day) < len(by_month))
            return None if any(map(spelling.needs_order, values)) else Field(name, "date")
        times = map(spelling.time_of_day, values)
        if not is_target and len(set(values)) > _FEW_TIMES and None not in times:
            return Field(name, "number", role="clock")
        if 2 * len(words) < len(values):
            self._note_text(name, words[0])
        return Field(name, "text")

    def is_tentative(self, field: Field, column: Any) -> bool:
        """Whether a cell that doesn't fit would speak against the guess, and not be a mistake."""
        if field.name == self.target or field.role:
            return field.role in ("clock", "yyyymmdd")
        is_number = field.kind == "number" and is_text(column.type)
        return is_number and _are_few(self._filled(column.to_pylist()), len(column))

    def _filled(self, cells: Sequence[str | None]) -> list[str]:
        markers = self.spec.read.get("missing") or ()
        cleaned = (spelling.clean(cell) for cell in cells if cell)
        return [value for value in cleaned if not (spelling.is_gap(value) or value in markers)]

    def _note_text(self, name: str, word: str) -> None:
        self.notices.append(
            f"Column {name!r} is read as text, for values such as {word[:60]!r}. If those stand "
            f"for gaps, name them in {parameter('missing')}."
        )


def _are_few(values: list[str], n_rows: int) -> bool:
    return len(set(values)) <= min(_MOST_CODES, n_rows / _ROWS_A_CODE)


def _are_compact_dates(values: Iterable[str]) -> bool:
    return None not in map(spelling.compact_date, values)


def _not_dates(values: list[str]) -> tuple[list[str], list[str]]:
    """Those that are no dates with the day first, and with the month first."""
    by_day, by_month = (partial(spelling.is_date, day_first) for day_first in (True, False))
    return _unparsed(values, by_day), _unparsed(values, by_month)


def _unparsed(values: list[str], fits: Callable[[str], bool]) -> list[str]:
    fitting = set(filter(fits, set(values)))
    return [value for value in values if value not in fitting]


def _are_typos(unparsed: list[str], values: list[str]) -> bool:
    """Whether these are mistakes among the values, rather than a sign that the column is text."""
    if 2 * len(unparsed) >= len(values):
        return False
    few_words = len(set(unparsed)) <= 3 and len(set(values)) > 20
    return len(unparsed) <= max(1, len(values) // 50) or few_words
