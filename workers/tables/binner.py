"""The compiled loop that turns rows of numbers into the sparse rows that `Binned` describes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np
from numba import float64
from scipy import sparse

from ..models import compile_once, inlined_strict, read_only, writable
from .bins import LARGEST, Binned, numbers_of
from .cells import Cells

_GOLDEN, _HIGH_BITS = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)
#: A linear fit is followed this far, in the target's deviations. A float32 still holds its square.
_FARTHEST = 1e9

#: A `Binned` as the kernel takes it. ``knots`` and ``values`` are where its own start.
COLUMN = np.dtype(
    [
        *[(name, np.float64) for name in ("centre", "factor", "slope", "fill")],
        *[(name, np.int32) for name in ("first", "knots", "n_knots", "usual", "gaps")],
        *[(name, np.int32) for name in ("values", "n_values", "buckets")],
    ],
    align=True,
)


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


@functools.cache
def bin_kernel() -> Callable[..., None]:
    tables = read_only(COLUMN), read_only("f8"), read_only("f8"), read_only("i8")
    out = writable("f4"), writable("i4"), writable("i8")
    return compile_once(_bin, (read_only("f8", 2), *tables, float64, *out))


def _bin(
    numbers: np.ndarray,
    columns: np.ndarray,
    knots: np.ndarray,
    known: np.ndarray,
    places: np.ndarray,
    largest: float,
    values: np.ndarray,
    indices: np.ndarray,
    starts: np.ndarray,
) -> None:
    """Fill a CSR matrix's three arrays from ``numbers``, which has a row for each of ``columns``.

    ``known`` has each column's categories in rising order, and ``places`` their features' order.
    An entry is written first and counted only if it isn't zero, which saves a branch.
    """
    count = 0
    for row in range(numbers.shape[1]):
        for number in range(len(columns)):
            column, x = columns[number], numbers[number, row]
            feature, is_missing = column.first, math.isnan(x)
            if is_missing:
                x = column.fill
                if math.isnan(x):
                    continue
            if column.factor:
                value = min(max((x - column.centre) * column.factor, -largest), largest)
                values[count], indices[count] = value, feature
                count, feature = count + (value != 0), feature + 1
            if column.slope:
                value = min(max((x - column.centre) * column.slope, -_FARTHEST), _FARTHEST)
                values[count], indices[count] = value, feature
                count, feature = count + (value != 0), feature + 1
            if column.n_knots:
                knot = _last_not_above(knots, column.knots, column.n_knots - 1, x)
                low, high = knots[column.knots + knot], knots[column.knots + knot + 1]
                share = min(max((x - low) / (high - low), 0.0), 1.0)
                values[count], indices[count] = 1 - share, feature + knot
                count += (share < 1) & (knot != column.usual)
                values[count], indices[count] = share, feature + knot + 1
                count += (share > 0) & (knot + 1 != column.usual)
                feature += column.n_knots
            if is_missing:
                values[count], indices[count] = 1, feature
                count += column.gaps
            elif column.buckets:
                at = column.values + _last_not_above(known, column.values, column.n_values, x)
                if column.n_values and known[at] == x:
                    place = places[at]
                else:
                    place = column.n_values + _hash(x) % column.buckets
                values[count], indices[count] = 1, feature + column.gaps + place
                count += 1
        starts[row + 1] = count


@inlined_strict
def _last_not_above(rising: np.ndarray, start: int, count: int, x: float) -> int:
    """Of ``count`` values from ``start``, the place of the last that isn't above x, or else 0."""
    found, left = 0, int(count)
    while left > 1:
        half = left >> 1
        found += half & -int(rising[np.uint64(start + found + half)] <= x)
        left -= half
    return found


@inlined_strict
def _hash(x: float) -> int:
    """Fibonacci hashing of a number's bits. Stored models depend on it."""
    bits = np.float64(x).view(np.uint64)
    return np.int64(((bits ^ (bits >> _HIGH_BITS)) * _GOLDEN) >> _HIGH_BITS)  # type: ignore[return-value]
