"""Where values fall on an axis, its ticks, and which points of a long series are drawn."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from .contents import Unit, time_unit

#: About one for every two pixels of a chart.
BUCKETS = 250


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    ticks: list[tuple[float, str]]
    #: What the ticks count in, or that they are logarithmic.
    note: str = ""
    is_log: bool = False

    def place(self, values: np.ndarray | float) -> np.ndarray:
        """From 0 to 100. On a log scale, zero lies on the lower edge."""
        if not self.is_log:
            return (np.asarray(values) / 2 - self.low / 2) / (self.high / 2 - self.low / 2) * 100
        low, high = math.log10(self.low), math.log10(self.high)
        return (np.log10(np.maximum(values, self.low)) - low) / (high - low) * 100


def scale_for(
    values: np.ndarray,
    unit: Unit,
    may_be_log: bool = False,
    fit: bool = False,
    from_zero: bool = True,
) -> Scale:
    """A scale for finite ``values``. With ``fit`` it ends at the largest, and not at a tick."""
    positive = values[values > 0]
    if may_be_log and values.min() >= 0 and len(positive):
        middle = np.quantile(positive, 0.5, method="lower")
        if positive.max() / 20 > middle:
            return _log_scale(positive)
    low, high = min(float(values.min()), 0.0), max(float(values.max()), 0.0)
    # Ticks that differ only in their seventh digit would have the same label.
    if not from_zero and np.ptp(values) > 1e-4 * (high - low):
        low, high = float(values.min()), float(values.max())
    if high - low < 1e-300:
        high = 1.0
    note, length = _unit(high, unit)
    rough = max(high / 5 - low / 5, 1 if unit in ("count", "bytes") else 0)
    power = 10.0 ** math.floor(math.log10(rough / length)) * length
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.999)
    first, last = math.floor(low / step), math.floor(high / step) if fit else math.ceil(high / step)
    ticks = [(i * step, _label(i * step / length)) for i in range(first, last + 1)]
    return Scale(first * step, max(high, last * step), ticks, note)


def _log_scale(positive: np.ndarray) -> Scale:
    first = max(math.floor(math.log10(positive.min())), -300)
    last = max(min(math.ceil(math.log10(positive.max())), 308), first + 1)
    powers = range(first, last + 1, math.ceil((last - first) / 6))
    ticks = [(10.0**power, _label(10.0**power)) for power in powers]
    return Scale(10.0**first, 10.0**last, ticks, "log scale", is_log=True)


def _unit(largest: float, unit: Unit) -> tuple[str, float]:
    if unit == "seconds":
        return time_unit(largest)
    if unit == "bytes":
        power = min(int(math.log10(max(largest, 1)) // 3), 4)
        return ("B", "kB", "MB", "GB", "TB")[power], 1000**power
    return "", 1


def _label(value: float) -> str:
    for suffix, length in ("M", 1e6), ("k", 1e3):
        if length <= abs(value) < 1000 * length:
            return f"{value / length:g}{suffix}"
    return f"{value:g}"


def buckets(x: np.ndarray, n_buckets: int) -> list[np.ndarray]:
    """The indices in each of ``n_buckets`` equal stretches of ``x`` that has any."""
    bucket = np.digitize(x, np.linspace(x.min(), x.max(), n_buckets + 1)[1:-1])
    order = np.argsort(bucket, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(bucket[order])) + 1)


def thin(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The indices to draw: the two ends, and the lowest and highest in each stretch of ``x``."""
    if len(x) <= 2 * BUCKETS:
        return np.arange(len(x))
    extremes = [part[[y[part].argmin(), y[part].argmax()]] for part in buckets(x, BUCKETS)]
    return np.unique(np.concatenate([[0, len(x) - 1], *extremes]))
