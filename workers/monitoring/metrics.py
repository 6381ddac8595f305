"""scikit-learn's scorers, computed from sums of a fixed size that add up over rows and sites.

==============  ================================================================================
task            a tally, after its count of rows
==============  ================================================================================
regression      Σy, Σy², Σe, Σe² and Σ|e|, where e is the error
classification  the log loss and the Brier score; each class's actual, predicted and right rows;
                and for a metric that ranks rows, a histogram of the positive class's logit, for
                the other rows and then for its own
==============  ================================================================================
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ...common.errors import InputError, did_you_mean
from ...common.parameters import parameter
from ..models import Detail, OutputKind, Predictions, log_softmax

#: Bins are even in asinh(logit/_UNIT), up to ±_REACH. So each is 0.009 wide around 0, and 3.5% of
#: a large logit, and the last begins at about 1,000.
_BINS, _UNIT, _REACH = 512, 0.25, 9.0


class _ErrorSums(NamedTuple):
    """A regression's tallies, as means. Here and in `_ClassSums`, each array has a row a tally."""

    y: np.ndarray
    y_squared: np.ndarray
    error: np.ndarray
    error_squared: np.ndarray
    error_size: np.ndarray

    @property
    def variance(self) -> np.ndarray:
        """NaN for a target that is constant but for rounding."""
        variance = self.y_squared - self.y**2
        return np.where(variance > 1e-13 * self.y_squared, variance, np.nan)


class _ClassSums(NamedTuple):
    """A classification's tallies."""

    rows: np.ndarray
    log_loss: np.ndarray
    brier: np.ndarray
    actual: np.ndarray
    predicted: np.ndarray
    right: np.ndarray
    negatives: np.ndarray
    positives: np.ndarray
    positive: Any


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """0 out of 0 is 0, as in scikit-learn."""
    return part / np.maximum(whole, 1)


#: Each of a class's right, actual and predicted rows.
_BY_CLASS: dict[str, Callable[..., np.ndarray]] = {
    "f1": lambda right, actual, predicted: _share(2 * right, actual + predicted),
    "precision": lambda right, actual, predicted: _share(right, predicted),
    "recall": lambda right, actual, predicted: _share(right, actual),
    "jaccard": lambda right, actual, predicted: _share(right, actual + predicted - right),
}


def _averaged(name: str, average: str, c: _ClassSums) -> np.ndarray:
    columns = c.right, c.actual, c.predicted
    if average == "_micro":
        return _BY_CLASS[name](*(column.sum(axis=1) for column in columns))
    scores = _BY_CLASS[name](*columns)
    if not average:
        return scores[:, c.positive]
    weights = c.actual if average == "_weighted" else c.actual + c.predicted > 0
    return np.average(scores, axis=1, weights=weights)


def _matthews(c: _ClassSums) -> np.ndarray:
    def excess(a: np.ndarray, b: np.ndarray, total: np.ndarray) -> np.ndarray:
        return c.rows * total - (a * b).sum(axis=1)

    spreads = excess(c.actual, c.actual, c.rows) * excess(c.predicted, c.predicted, c.rows)
    return _share(excess(c.actual, c.predicted, c.right.sum(axis=1)), np.sqrt(spreads))


def _roc_auc(c: _ClassSums) -> np.ndarray:
    below = c.negatives.cumsum(axis=1)
    pairs = below[:, -1] * c.positives.sum(axis=1)
    return (c.positives * (below - c.negatives / 2)).sum(axis=1) / pairs


def _average_precision(c: _ClassSums) -> np.ndarray:
    positives, negatives = c.positives[:, ::-1], c.negatives[:, ::-1]
    found = positives.cumsum(axis=1)
    return (positives * _share(found, found + negatives.cumsum(axis=1))).sum(axis=1) / found[:, -1]


_OF_NUMBERS: dict[str, Callable[[_ErrorSums], np.ndarray]] = {
    "r2": lambda s: 1 - s.error_squared / s.variance,
    "explained_variance": lambda s: 1 - (s.error_squared - s.error**2) / s.variance,
    "neg_mean_squared_error": lambda s: -s.error_squared,
    "neg_root_mean_squared_error": lambda s: -np.sqrt(s.error_squared),
    "neg_mean_absolute_error": lambda s: -s.error_size,
}
_OF_RANKS = {"roc_auc": _roc_auc, "average_precision": _average_precision}
_OF_PROBABILITIES: dict[str, Callable[[_ClassSums], np.ndarray]] = {
    "neg_log_loss": lambda c: -c.log_loss / c.rows,
    "neg_brier_score": lambda c: -c.brier / c.rows,
}
_OF_CLASSES: dict[str, Callable[[_ClassSums], np.ndarray]] = {
    "accuracy": lambda c: c.right.sum(axis=1) / c.rows,
    "balanced_accuracy": lambda c: np.average(_share(c.right, c.actual), 1, c.actual > 0),
    "matthews_corrcoef": _matthews,
    **{
        name + average: partial(_averaged, name, average)
        for name in _BY_CLASS
        for average in ("", "_macro", "_micro", "_weighted")
    },
    **_OF_RANKS,
    **_OF_PROBABILITIES,
}
METRICS = (*_OF_CLASSES, *_OF_NUMBERS)


@dataclass(frozen=True)
class Scoring:
    """A run's metrics: what a site adds up for them, and the scores that come of that."""

    metrics: tuple[str, ...]
    #: 0 for a regression.
    n_classes: int
    #: The number of the class that some metrics set against the rest.
    positive: int | None
    scale: float

    @classmethod
    def of(cls, metrics: Iterable[str], kind: OutputKind, positive: Any = None) -> Scoring:
        """It raises `InputError` unless the metrics suit the model. ``positive`` is a label."""
        labels = [] if kind.classes is None else kind.classes.tolist()
        if positive is not None and positive not in labels:
            raise InputError(f"{parameter('positive', positive)} isn't one of the classes")
        number = labels.index(positive) if positive is not None else 1 if len(labels) == 2 else None
        names = tuple(dict.fromkeys(metrics))
        for name in names:
            if fault := fault_of(name, kind, has_positive=number is not None):
                raise InputError(f"{name!r} in {parameter('metrics')} {fault}")
        return cls(names, len(labels), number, kind.scale)

    @property
    def layout(self) -> list[Any]:
        """Tallies can be added up if this is the same for them."""
        return [self.n_classes, self.positive if self._ranks else None, self._has_losses]

    @property
    def _ranks(self) -> bool:
        return not _OF_RANKS.keys().isdisjoint(self.metrics)

    @property
    def _has_losses(self) -> bool:
        return not _OF_PROBABILITIES.keys().isdisjoint(self.metrics)

    def tally(self, predictions: Predictions) -> np.ndarray:
        y, outputs = predictions
        if not self.n_classes:
            y, errors = self.scale * y, self.scale * (y - outputs[:, 0])
            sums = y.sum(), y @ y, errors.sum(), errors @ errors, np.abs(errors).sum()
            return np.array([len(y), *sums])
        actual, is_binary = y.astype(np.intp), self.n_classes == 2
        predicted = (outputs[:, 0] > 0).astype(np.intp) if is_binary else outputs.argmax(axis=1)
        count = partial(np.bincount, minlength=self.n_classes)
        parts: list[Any] = [
            (len(y), *(_summed_losses(predictions) if self._has_losses else (0.0, 0.0))),
            *(count(actual), count(predicted), count(actual, actual == predicted)),
        ]
        if self._ranks:
            place = (np.arcsinh(self._logit(outputs) / _UNIT) / _REACH + 1) * (_BINS / 2)
            bins = np.clip(place, 0, _BINS - 1).astype(np.intp)
            parts.append(np.bincount(bins + _BINS * (actual == self.positive), None, 2 * _BINS))
        return np.concatenate(parts, dtype=float)

    def _logit(self, outputs: np.ndarray) -> np.ndarray:
        """The positive class's, against all others."""
        if self.n_classes == 2:
            return outputs[:, 0] if self.positive else -outputs[:, 0]
        others = np.delete(outputs, self.positive or 0, axis=1)
        return outputs[:, self.positive] - np.logaddexp.reduce(others, axis=1)

    def scores(self, tallies: np.ndarray) -> list[dict[str, float | None]]:
        """For each of these tallies, which must have rows. A score that isn't defined is None."""
        with np.errstate(all="ignore"):
            if n := self.n_classes:
                ends = 3, 3 + n, 3 + 2 * n, 3 + 3 * n, 3 + 3 * n + _BINS, None
                blocks = (tallies[:, slice(*span)] for span in pairwise(ends))
                counts = _ClassSums._make((*tallies[:, :3].T, *blocks, self.positive))
                columns = [_OF_CLASSES[name](counts) for name in self.metrics]
            else:
                sums = _ErrorSums(*(tallies[:, 1:] / tallies[:, :1]).T)
                columns = [_OF_NUMBERS[name](sums) for name in self.metrics]
        return [
            {
                name: x if math.isfinite(x) else None
                for name, x in zip(self.metrics, row, strict=True)
            }
            for row in np.array(columns).T.tolist()
        ]


def fault_of(name: str, kind: OutputKind, has_positive: bool) -> str | None:
    """Why this metric can't be a live score of this model, if it can't."""
    if name not in METRICS:
        return "can't be kept up as rows come" + did_you_mean(str(name), METRICS, or_list=True)
    if kind.classes is None:
        return (
            None if name in _OF_NUMBERS else f"is for classification, with {parameter('classes')}"
        )
    if name in _OF_NUMBERS:
        return "is for regression"
    if name in _OF_PROBABILITIES and kind.detail < Detail.PROBABILITIES:
        return "needs probabilities, such as those of a logistic model"
    if name in _OF_RANKS and kind.detail < Detail.RANKS:
        return "needs a model with predict_proba or decision_function"
    if (name in _OF_RANKS or name in _BY_CLASS) and not has_positive:
        other = f", or use {name}_macro" if name in _BY_CLASS else ""
        return f"sets one class against the rest: name it with {parameter('positive')}{other}"
    return None


def _summed_losses(predictions: Predictions) -> tuple[float, float]:
    """The log loss and the Brier score, which for two classes counts only one of them."""
    losses = predictions.losses(classifies=True)
    if predictions.outputs.shape[1] == 1:
        return losses.sum(), np.square(np.expm1(-losses)).sum()
    squares = np.exp(2 * log_softmax(predictions.outputs)).sum()
    return losses.sum(), squares - 2 * np.exp(-losses).sum() + len(losses)
