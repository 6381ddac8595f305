"""The constant predictor that a model has to beat."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:  # the report uses this module, and reads no tables
    from ...workers.tables.encoding import Encoding
    from .outputs import OutputOf


@dataclass(frozen=True)
class Baseline:
    """Predicts the training rows' mean, or their commonest class and their classes' frequencies."""

    #: The mean, or the commonest label.
    value: Any
    frequencies: np.ndarray | None = None

    @classmethod
    def fitted(cls, encoding: Encoding, class_counts: np.ndarray | None) -> Baseline | None:
        """None for classes whose counts in the training rows aren't known."""
        labels = encoding.outcome.labels
        if labels is None:
            return cls(encoding.outcome.centre)
        if class_counts is None:
            return None
        return cls(labels[int(class_counts.argmax())], class_counts / class_counts.sum())

    def outputs(self, n_rows: int) -> OutputOf:
        def output_of(method: str) -> np.ndarray:
            frequencies = self.frequencies
            if frequencies is None:
                return np.full(n_rows, self.value)
            if method == "predict":
                return np.full(n_rows, frequencies.argmax(), np.min_scalar_type(-len(frequencies)))
            if method == "decision_function" and len(frequencies) == 2:
                return np.full(n_rows, frequencies[1])
            return np.broadcast_to(frequencies, (n_rows, len(frequencies)))

        return output_of

    def describe(self, methods: Collection[str]) -> str:
        """What it predicts, for metrics that score these methods of a model."""
        if self.frequencies is None:
            return f"the mean, {self.value:.6g}"
        commonest, frequencies = f"the commonest class, {self.value!r}", "the classes' frequencies"
        if "predict" not in methods:
            return frequencies
        return commonest if set(methods) == {"predict"} else f"{commonest}, or {frequencies}"


def unbeaten(scores: Mapping[str, Any], baselines: Mapping[str, Any]) -> list[str]:
    """The metrics on which the model is no better than the baseline, rounding aside."""
    return [
        name
        for name, score in scores.items()
        if score is not None
        and (baseline := baselines.get(name)) is not None
        and (score <= baseline or math.isclose(score, baseline))
    ]
