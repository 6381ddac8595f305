"""Collecting a table's rows that come one at a time, as dicts. See `RowBuffer`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from datetime import date
from typing import Any

import numpy as np

from ..models import LARGEST_PLAIN, Labelled
from . import spelling
from .cells import Field

_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32, type(None)})
_TEXTS = frozenset({str, np.str_, *_NUMBERS})


class RecordRows(Labelled):
    """A `RowBuffer` of numbers, texts and dates. A column that a dict lacks is a gap."""

    def __init__(self, classes: np.ndarray | None, fields: Sequence[Field]) -> None:
        super().__init__(classes)
        self._numbers = [field.name for field in fields if field.kind == "number"]
        self._texts = [field.name for field in fields if field.kind == "text"]
        self._dates = [field for field in fields if field.kind == "date"]
        self._names = frozenset(field.name for field in fields)
        # Row after row. A list for each would keep the garbage collector busy.
        self._number_cells: list[Any] = []
        self._other_cells: list[Any] = []

    @staticmethod
    def covers(fields: Sequence[Field]) -> bool:
        """Whether each column is read in one way, and none as a clock's time or the like."""
        roles = None, "words", "categories", "number", "date"
        is_once = len({field.name for field in fields}) == len(fields)
        return is_once and all(field.role in roles for field in fields)

    def add(self, x: Any, y: Any) -> bool:
        if type(x) is not dict:
            return False
        if not self._names <= x.keys():
            x = {str(name): value for name, value in x.items()}
            if self._names.isdisjoint(x):
                return False
        numbers, others = list(map(x.get, self._numbers)), list(map(x.get, self._texts))
        if not (_are_plain(numbers) and _TEXTS.issuperset(map(type, others))):
            return False
        for field in self._dates:
            value = x.get(field.name)
            others.append(text := value.isoformat() if isinstance(value, date) else value)
            is_date = type(text) is str and spelling.seconds(text, field.day_first) is not None
            if not (is_date or text is None):
                return False
        if not self._add_target(y):
            return False
        self._number_cells += numbers
        self._other_cells += others
        return True

    def take(self) -> tuple[Any, np.ndarray] | None:
        import pandas as pd

        if not self._targets:
            return None
        y, names = self._take_targets(), [*self._texts, *(field.name for field in self._dates)]
        numbers = np.array(self._number_cells, float).reshape(len(y), len(self._numbers))
        columns: dict[str, Any] = dict(zip(self._numbers, numbers.T, strict=True))
        for place, name in enumerate(names):
            columns[name] = pd.Series(self._other_cells[place :: len(names)], dtype=object)
        self._number_cells, self._other_cells = [], []
        return pd.DataFrame(columns), y


def _are_plain(numbers: list[Any]) -> bool:
    """Whether each is a gap or a number that isn't huge. A row without gaps takes one call."""
    try:
        if math.hypot(*numbers) < LARGEST_PLAIN:
            return True
    except (TypeError, OverflowError):
        pass  # `suppress` would take as long as all the rest
    is_typed = _NUMBERS.issuperset(map(type, numbers))
    return is_typed and not any(abs(value) > LARGEST_PLAIN for value in filter(None, numbers))
