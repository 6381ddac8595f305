"""Arithmetic on whole models that needs no copy of one.

It goes block by block, so each temporary array stays in the cache, and below the size at which
``malloc`` asks the system for fresh pages.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

_BLOCK = 12_288


def blocks(length: int) -> Iterator[slice]:
    return (slice(start, min(start + _BLOCK, length)) for start in range(0, length, _BLOCK))


def product_type(x: np.ndarray) -> np.dtype:
    """The precision of a block's products. They are added up in float64 in any case."""
    return np.dtype(np.float64) if len(x) <= _BLOCK else x.dtype


def dot(x: np.ndarray, y: np.ndarray) -> float:
    dtype, total = product_type(x), 0.0
    with np.errstate(over="ignore"):
        for at in blocks(len(x)):
            total += float(x[at].astype(dtype, copy=False) @ y[at].astype(dtype, copy=False))
    return total


def norm(x: np.ndarray) -> float:
    return math.sqrt(dot(x, x))


def all_finite(x: np.ndarray) -> bool:
    return math.isfinite(x.min(initial=0)) and math.isfinite(x.max(initial=0))


def add_multiple(target: np.ndarray, factor: float, x: np.ndarray) -> None:
    """``target += factor * x``."""
    if factor == 1:
        target += x
    elif factor == -1:
        target -= x
    elif factor:
        for at in blocks(len(x)):
            target[at] += factor * x[at]


def remove_multiple(drift: np.ndarray, factor: float, estimate: np.ndarray) -> None:
    """``drift -= factor * estimate``, leaving exact zeros where only rounding would be left."""
    # In float64 the factor itself is the product of many roundings.
    noise = max(2 * float(np.finfo(drift.dtype).eps), 1e-13)
    for at in blocks(len(drift)):
        rest = drift[at]
        rest -= factor * estimate[at]
        rest *= np.abs(rest) > noise * np.abs(estimate[at])
