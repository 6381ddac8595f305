"""Figures about learning, which go into a run's metrics."""

from __future__ import annotations

from collections import defaultdict
from statistics import fmean

import numpy as np


class LearningFigures:
    """Collects values under the names of `Metrics`' fields, until their means are taken."""

    def __init__(self) -> None:
        self._values: dict[str, list[float]] = defaultdict(list)

    def add(self, **values: float | None) -> None:
        for name, value in values.items():
            if value is not None:
                self._values[name].append(value)

    def take(self) -> dict[str, float]:
        means = {name: fmean(values) for name, values in self._values.items()}
        self._values.clear()
        return means


def explained_variance(values: np.ndarray, targets: np.ndarray) -> float | None:
    """1 if the values predict their targets, and 0 if a constant would do as well."""
    spread = targets.var()
    return float(1 - (targets - values).var() / spread) if spread else None


def approx_kl(log_ratios: np.ndarray) -> float:
    """KL(old ‖ new) from the old policy's draws, by the estimator E[r − 1 − log r] ≥ 0."""
    return float((np.expm1(log_ratios) - log_ratios).mean())
