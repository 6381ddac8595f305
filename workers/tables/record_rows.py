"""Collecting a table's rows that come one at a time, as dicts. See `RowBuffer`."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date
from typing import Any

import numpy as np

from ..models import LARGEST_PLAIN, Labelled
from . import spelling
from .cells import Field

_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32})
_TEXTS = frozenset({str, np.str_, type(None), *_NUMBERS})


class RecordRows(Labelled):
    """A `RowBuffer` of numbers, texts and dates. A column that a dict lacks is a gap."""

    def __init__(self, classes: np.ndarray | None, fields: Sequence[Field]) -> None:
        super().__init__(classes)
        self._numbers = [field.name for field in fields if field.kind == "number"]
        self._texts = [field.name for field in fields if field.kind == "text"]
        self._dates = [field for field in fields if field.kind == "date"]
        self._names = frozenset(field.name for field in fields)
        self._rows: list[tuple[list[Any], list[Any]]] = []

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
        for value in numbers:
            if value is not None and (type(value) not in _NUMBERS or abs(value) > LARGEST_PLAIN):
                return False
        if not _TEXTS.issuperset(map(type, others)):
            return False
        for field in self._dates:
            value = x.get(field.name)
            others.append(text := value.isoformat() if isinstance(value, date) else value)
            is_date = type(text) is str and spelling.seconds(text, field.day_first) is not None
            if not (is_date or text is None):
                return False
        if not self._add_target(y):
            return False
        self._rows.append((numbers, others))
        return True

    def take(self) -> tuple[Any, np.ndarray] | None:
        import pandas as pd

        if not self._rows:
            return None
        (numbers, others), self._rows = zip(*self._rows, strict=True), []
        names = [*self._texts, *(field.name for field in self._dates)]
        frames = (
            pd.DataFrame(np.array(numbers, float), columns=self._numbers),
            pd.DataFrame(others, columns=names, dtype=object),
        )
        return pd.concat(frames, axis=1), self._take_targets()
