"""Summaries of columns that are of bounded size, and that merge across pieces."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from .cells import Field, Labels

#: The most different values that are counted.
DISTINCT_LIMIT = 10_000
#: Sparse columns from this one on share a scale.
SCALED_COLUMNS = 2**16


@dataclass
class Moments:
    """For a column, or each column of a matrix: its values' count, mean, spread and range."""

    count: np.ndarray
    mean: np.ndarray
    #: Σ (x − mean)²
    squares: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> Moments:
        missing = np.isnan(values)
        has_gaps = missing.any()
        count = len(values) - missing.sum(0) if has_gaps else np.full(values.shape[1:], len(values))
        filled = np.where(missing, 0, values) if has_gaps else values
        mean = filled.sum(0, dtype=np.float64) / np.maximum(count, 1)
        deviations = filled - mean
        if has_gaps:
            deviations[missing] = 0
        squares = np.einsum("i...,i...->...", deviations, deviations)
        low = np.fmin.reduce(values, 0, initial=np.inf).astype(np.float64)
        high = np.fmax.reduce(values, 0, initial=-np.inf).astype(np.float64)
        return cls(count, mean, squares, low, high)

    def merge(self, other: Moments) -> None:
        count = self.count + other.count
        step, weight = other.mean - self.mean, other.count / np.maximum(count, 1)
        self.squares = self.squares + other.squares + step**2 * self.count * weight
        self.count, self.mean = count, self.mean + step * weight
        self.low, self.high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)

    @property
    def deviation(self) -> np.ndarray:
        """Exactly 0 for a constant column, whatever the rounding."""
        spread = np.sqrt(self.squares / np.maximum(self.count, 1))
        return np.where(self.high > self.low, spread, 0.0)


@dataclass
class ValueCounts:
    """How often each value occurs. ``counts`` is None once there are too many values."""

    counts: Counter[Any] | None
    count: int
    #: The numbers of different values in each piece, added up.
    distinct: int

    @classmethod
    def of(cls, values: Labels | np.ndarray) -> ValueCounts:
        if isinstance(values, Labels):
            counts = values.counts()
            kept = Counter(counts) if len(counts) <= DISTINCT_LIMIT else None
            return cls(kept, sum(counts.values()), len(counts))
        unique, times = np.unique(values, return_counts=True)
        if len(unique) > DISTINCT_LIMIT:
            return cls(None, len(values), len(unique))
        kept = Counter(dict(zip(unique.tolist(), times.tolist(), strict=True)))
        return cls(kept, len(values), len(unique))

    def merge(self, other: ValueCounts) -> None:
        self.count += other.count
        self.distinct += other.distinct
        if self.counts is not None and other.counts is not None:
            self.counts.update(other.counts)
        if self.counts is None or other.counts is None or len(self.counts) > DISTINCT_LIMIT:
            self.counts = None


@dataclass
class SparseSummary:
    """A sparse matrix's width, its number of values, and each column's largest magnitude."""

    width: int
    count: int
    max_abs: np.ndarray

    @classmethod
    def of(cls, matrix: Any) -> SparseSummary:
        max_abs = np.zeros(SCALED_COLUMNS + 1)
        np.fmax.at(max_abs, np.minimum(matrix.indices, SCALED_COLUMNS), np.abs(matrix.data))
        return cls(matrix.shape[1], matrix.nnz, max_abs)

    def merge(self, other: SparseSummary) -> None:
        self.width, self.count = max(self.width, other.width), self.count + other.count
        self.max_abs = np.maximum(self.max_abs, other.max_abs)


def summarise(field: Field, values: Any) -> Any:
    summaries: dict[str, Any] = {"text": ValueCounts, "sparse": SparseSummary}
    return summaries.get(field.kind, Moments).of(values)
