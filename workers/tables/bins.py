"""Numbers and dates as piecewise-linear bins, for the table model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Any

import numpy as np
from scipy import sparse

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

#: A `Binned` as the kernel takes it. ``knots`` and ``values`` are where its own start.
COLUMN = np.dtype(
    [
        *[(name, np.float64) for name in ("centre", "factor", "slope", "fill")],
        *[(name, np.int32) for name in ("first", "knots", "n_knots", "usual", "gaps")],
        *[(name, np.int32) for name in ("values", "n_values", "buckets")],
    ],
    align=True,
)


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


class Binner:
    """Encodes consecutive `Binned` features in one compiled loop, however many they are."""

    def __init__(self, features: Sequence[Binned]) -> None:
        self._sources = [(feature.field, feature.part) for feature in features]
        *firsts, self._width = accumulate((f.width for f in features), initial=0)
        knots = accumulate((len(f.knots) for f in features), initial=0)
        values = accumulate((len(f.values) for f in features), initial=0)
        records = [
            (
                *(f.centre, f.factor, f.slope, np.nan if f.fill is None else f.fill),
                *(first, knots_at, len(f.knots), f.usual, f.gaps),
                *(values_at, len(f.values), f.buckets),
            )
            for f, first, knots_at, values_at in zip(features, firsts, knots, values, strict=False)
        ]
        listed = [f.values for f in features if f.values]
        self._tables = (
            np.array(records, COLUMN),
            np.fromiter(chain.from_iterable(f.knots for f in features), np.float64),
            np.concatenate([np.empty(0), *map(np.sort, listed)]),
            np.concatenate([np.empty(0, np.int64), *map(np.argsort, listed)]),
        )
        self._most_entries = sum(
            sum(map(bool, (f.factor, f.slope, f.gaps, f.buckets))) + min(len(f.knots), 2)
            for f in features
        )

    def __call__(self, cells: Cells) -> Any:
        from .bin_kernel import bin_kernel  # only a process that encodes imports numba

        field, n_rows = self._sources[0][0], cells.n_rows
        if field.kind == "matrix":
            numbers = np.ascontiguousarray(cells.columns[field].T, np.float64)
        else:
            numbers = np.array([numbers_of(cells, *source) for source in self._sources])
        # Only the pages that are written to take memory.
        values, indices = (np.empty(n_rows * self._most_entries + 1, kind) for kind in ("f4", "i4"))
        starts = np.zeros(n_rows + 1, np.int64)
        bin_kernel()(numbers, *self._tables, LARGEST, values, indices, starts)
        entries = values[: starts[-1]], indices[: starts[-1]], starts
        return sparse.csr_matrix(entries, (n_rows, self._width))
