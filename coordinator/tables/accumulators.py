"""Accumulators, which compute a metric over blocks of rows without keeping the rows.

Each kind is made from one block's targets and outputs, and gives the score of all the blocks that
were merged into it.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from ...workers.tables.statistics import Moments

#: ``scorer(name, y, output, weights)`` computes the metric of that name.
Scorer = Callable[[str, np.ndarray, np.ndarray, np.ndarray | None], float]


class Accumulator(Protocol):
    def merge(self, other: Any) -> None: ...

    def score(self) -> float: ...


def count_pairs(y: np.ndarray, predicted: np.ndarray) -> Counter[tuple[int, int]]:
    """The rows of each pair of an actual and a predicted class, by the classes' numbers."""
    base = int(predicted.max()) + 1
    codes, counts = np.unique(y.astype(np.int64) * base + predicted, return_counts=True)
    pairs = (divmod(code, base) for code in codes.tolist())
    return Counter(dict(zip(pairs, counts.tolist(), strict=True)))


class ConfusionCounts:
    """How often each label was predicted as each other."""

    def __init__(self, name: str, scorer: Scorer, y: np.ndarray, output: np.ndarray) -> None:
        self._name, self._scorer = name, scorer
        self._counts = count_pairs(y, output)

    def merge(self, other: ConfusionCounts) -> None:
        self._counts.update(other._counts)

    def score(self) -> float:
        y, output = np.array(list(self._counts)).T
        weights = np.array(list(self._counts.values()))
        return self._scorer(self._name, y, output, weights)


class MeanScore:
    """A score that is a mean over the rows."""

    def __init__(self, name: str, scorer: Scorer, y: np.ndarray, output: np.ndarray) -> None:
        self._rows, self._sum = len(y), len(y) * scorer(name, y, output, None)

    def merge(self, other: MeanScore) -> None:
        self._rows, self._sum = self._rows + other._rows, self._sum + other._sum

    def score(self) -> float:
        return self._sum / self._rows


class RootMeanScore(MeanScore):
    def __init__(self, name: str, scorer: Scorer, y: np.ndarray, output: np.ndarray) -> None:
        super().__init__(name.replace("_root", ""), scorer, y, output)

    def score(self) -> float:
        return -math.sqrt(-super().score())


class SkillScore(MeanScore):
    """D² = 1 − loss / the loss of always giving the classes' frequencies."""

    def __init__(self, name: str, scorer: Scorer, y: np.ndarray, output: np.ndarray) -> None:
        self._is_brier, self._is_binary = "brier" in name, output.shape[1] == 2
        super().__init__("neg_brier_score" if self._is_brier else "neg_log_loss", scorer, y, output)
        self._counts = np.bincount(y, minlength=output.shape[1])

    def merge(self, other: Any) -> None:
        super().merge(other)
        self._counts += other._counts

    def score(self) -> float:
        p = self._counts[self._counts > 0] / self._rows
        null = (1 - p @ p) / (1 + self._is_binary) if self._is_brier else -p @ np.log(p)
        return 1 + super().score() / float(null) if null else math.nan


class WorstScore:
    """The score of the worst row."""

    def __init__(self, name: str, scorer: Scorer, y: np.ndarray, output: np.ndarray) -> None:
        self._score = scorer(name, y, output, None)

    def merge(self, other: WorstScore) -> None:
        self._score = min(self._score, other._score)

    def score(self) -> float:
        return self._score


class ExplainedVariance:
    """1 − Σ error² / Σ (y − ȳ)². For ``explained_variance`` the errors are centred too."""

    def __init__(self, name: str, scorer: Scorer, y: np.ndarray, output: np.ndarray) -> None:
        if not np.isfinite(output).all():
            raise ValueError("some predictions aren't finite")
        self._counts_bias = name == "r2"
        self._y, self._errors = Moments.of(y), Moments.of(y - output)

    def merge(self, other: ExplainedVariance) -> None:
        self._y.merge(other._y)
        self._errors.merge(other._errors)

    def score(self) -> float:
        if self._y.count < 2:
            return math.nan
        error = self._errors.deviation**2 + self._counts_bias * self._errors.mean**2
        variance = self._y.deviation**2
        # A constant target scores 1 or 0, as in scikit-learn.
        return float(1 - error / variance if variance else error == 0)


class AllRows:
    """Keeps every row's output, for a metric that needs them together, as to rank them."""

    def __init__(self, name: str, scorer: Scorer, y: np.ndarray, output: np.ndarray) -> None:
        self._name, self._scorer, self._blocks = name, scorer, [(y, output)]

    def merge(self, other: AllRows) -> None:
        self._blocks += other._blocks

    def score(self) -> float:
        y, output = (np.concatenate(column) for column in zip(*self._blocks, strict=True))
        return self._scorer(self._name, y, output, None)


_KINDS: dict[str, Callable[..., Accumulator]] = {
    r"(balanced_)?accuracy|(f1|precision|recall|jaccard).*|matthews_.*|.*_ratio": ConfusionCounts,
    r"neg_mean_.*|neg_log_loss|neg_brier_score|top_k_accuracy": MeanScore,
    r"neg_root_mean_.*": RootMeanScore,
    r"d2_(brier|log_loss)_score": SkillScore,
    r"neg_max_error": WorstScore,
    r"r2|explained_variance": ExplainedVariance,
}


def accumulator_for(name: str) -> Callable[..., Accumulator]:
    return next((kind for names, kind in _KINDS.items() if re.fullmatch(names, name)), AllRows)
