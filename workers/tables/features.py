"""Fitted features. Each turns one field into some columns of X, and is stored as plain JSON."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from .cells import Field, Labels

#: The cycles of a date, in seconds.
CYCLES = {"year": 365.2425 * 86400, "week": 7 * 86400.0, "day": 86400.0}


@dataclass(frozen=True)
class Scaled:
    """Numbers, as (x − centre) · factor. A missing one takes the centre's place, 0.

    A date is its scaled time, followed by the sine and cosine of its phase in each of ``cycles``.
    """

    field: Field
    centre: list[float]
    factor: list[float]
    cycles: list[str]

    @property
    def width(self) -> int:
        return len(self.centre) + 2 * len(self.cycles)

    @property
    def names(self) -> list[str]:
        if self.field.kind == "matrix":
            return [f"x{i}" for i in range(self.width)]
        waves = [f"{wave}({cycle})" for cycle in self.cycles for wave in ("sin", "cos")]
        return [self.field.name, *(f"{self.field.name}:{wave}" for wave in waves)]

    def write(self, values: np.ndarray, out: np.ndarray) -> None:
        """Fill ``out``, which has ``width`` columns, leaving NaN where values are missing."""
        centred = values.reshape(len(out), len(self.centre)) - np.array(self.centre)
        np.multiply(centred, self.factor, out=out[:, : len(self.centre)], casting="same_kind")
        for i, cycle in enumerate(self.cycles):
            turns = values / CYCLES[cycle]  # `%` is ten times slower than this
            angle = ((turns - np.floor(turns)) * (2 * np.pi)).astype(np.float32)
            out[:, 1 + 2 * i], out[:, 2 + 2 * i] = np.sin(angle), np.cos(angle)


@dataclass(frozen=True)
class OneHot:
    """Text, as a 1 in its category's column. None among ``categories`` is for missing cells.

    Any other value goes by its hash to one of ``buckets`` more columns, or without them to none.
    """

    field: Field
    categories: list[str | None]
    buckets: int = 0
    #: How many of the first categories are frequent enough for the table model's hidden layer.
    frequent: int = 0

    @property
    def width(self) -> int:
        return len(self.categories) + self.buckets

    @property
    def names(self) -> list[str]:
        hashes = [f"{self.field.name}#{i}" for i in range(self.buckets)]
        return [f"{self.field.name}={category or ''}" for category in self.categories] + hashes

    @cached_property
    def _column_of(self) -> dict[str | None, int]:
        column_of = {category: column for column, category in enumerate(self.categories)}
        if column_of.keys() <= {"false", "true", None}:  # booleans may come back as numbers
            for word, digit in ("false", "0"), ("true", "1"):
                if word in column_of:
                    column_of |= dict.fromkeys((digit, f"{digit}.0"), column_of[word])
        return column_of

    def columns(self, labels: Labels) -> np.ndarray:
        """The column of each row's 1, or −1."""
        column_of, values = self._column_of, labels.values
        columns = np.array([*map(column_of.get, values, repeat(-1)), column_of.get(None, -1)])
        for code in np.flatnonzero(columns[:-1] < 0).tolist() if self.buckets else ():
            columns[code] = len(self.categories) + zlib.crc32(values[code].encode()) % self.buckets
        found: np.ndarray = columns[labels.codes]
        return found


@dataclass(frozen=True)
class Sparse:
    """Sparse columns, each times its factor. The last factor serves for all further columns."""

    field: Field
    width: int
    factor: list[float]
    #: The columns that are frequent enough for the table model's hidden layer.
    frequent: Sequence[int] = ()

    @property
    def names(self) -> list[str]:
        return [f"x{i}" for i in range(self.width)]

    def scale(self, matrix: Any) -> Any:
        matrix = matrix.copy()
        matrix.resize(matrix.shape[0], self.width)  # Columns beyond it are unseen.
        matrix.data *= np.take(self.factor, matrix.indices, mode="clip")
        matrix.data[np.isnan(matrix.data)] = 0
        return matrix.astype(np.float32)
