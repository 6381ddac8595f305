"""Numbers and dates as piecewise-linear bins, for the table model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .cells import Cells, Field
from .features import CYCLES

#: A standardised number is cut off here. Beyond it, the bins still tell values apart.
LARGEST = 3.0

_DAY = CYCLES["day"]
#: The numbers that are made from a date's seconds. 1970 began on a Thursday.
DATE_PARTS: dict[str, Any] = {
    "time": lambda seconds: seconds,
    "day": lambda seconds: np.floor(seconds / _DAY),
    "day of year": lambda seconds: np.floor(_phase(seconds, CYCLES["year"]) / _DAY),
    "weekday": lambda seconds: _phase(np.floor(seconds / _DAY) + 3, 7),
    "time of day": lambda seconds: _phase(seconds, _DAY),
}


def _phase(values: np.ndarray, period: float) -> np.ndarray:
    return values - np.floor(values / period) * period  # `%` is ten times slower than this


def numbers_of(cells: Cells, field: Field, part: str | int | None) -> np.ndarray:
    """A column of numbers, one of `DATE_PARTS` of a date, or a matrix's column by its number."""
    values: np.ndarray = cells.columns[field]
    if isinstance(part, str):
        return DATE_PARTS[part](values)
    return values if part is None else values[:, part]


@dataclass(frozen=True)
class Binned:
    """A number, as these features in turn. Any of them may be absent.

    - (x − ``centre``) · ``factor``, cut off at `LARGEST`, unless the factor is 0
    - (x − ``centre``) · ``slope``, its share of a linear fit of the target, unless the slope is 0
    - one for each of the ``knots``, which rises from 0 at its neighbours to 1 at the knot
    - with ``gaps``, one that is 1 where the number is missing
    - for a number that serves as a category, one for each of its ``values``, and ``buckets`` more
      for the hashes of all others
    """

    field: Field
    #: See `numbers_of`.
    part: str | int | None = None
    centre: float = 0.0
    factor: float = 0.0
    slope: float = 0.0
    knots: Sequence[float] = ()
    #: The number of a knot that most rows are at, or −1. Its feature stays 0, which keeps X sparse.
    usual: int = -1
    #: What a missing number is taken for. With None it has no feature.
    fill: float | None = None
    gaps: bool = False
    values: Sequence[float] = ()
    #: How many of the first values are frequent enough for the hidden layer.
    frequent: int = 0
    buckets: int = 0

    @property
    def width(self) -> int:
        lines = bool(self.factor) + bool(self.slope)
        return lines + len(self.knots) + self.gaps + len(self.values) + self.buckets

    @property
    def names(self) -> list[str]:
        name = f"x{self.part}" if isinstance(self.part, int) else self.field.name
        name += f":{self.part}" if isinstance(self.part, str) else ""
        return [
            *[name] * bool(self.factor),
            *[f"{name}:linear fit"] * bool(self.slope),
            *(f"{name}~{knot:.10g}" for knot in self.knots),
            *[f"{name}="] * self.gaps,
            *(f"{name}={value:.15g}" for value in self.values),
            *(f"{name}#{bucket}" for bucket in range(self.buckets)),
        ]
