"""What a model says of rows before it trains on them, in one form for every kind of model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from .rows import Block

#: A probability of 0 counts as this, so that its logit is finite.
_LEAST_PROBABILITY = 1e-15

#: The losses of a model that no longer changes, on a block's minibatches from one to another. It
#: gives one for each row, or else one for each minibatch.
FrozenLoss = Callable[["Block", int, int], np.ndarray]


class Detail(IntEnum):
    """How much a classifier's outputs tell."""

    LABELS = 0
    RANKS = 1
    PROBABILITIES = 2


class OutputKind(NamedTuple):
    """What a model's outputs stand for."""

    #: The sorted labels, or None for a regression.
    classes: np.ndarray | None
    detail: Detail = Detail.PROBABILITIES
    #: A regression's unit, in the target's own.
    scale: float = 1.0


class Predictions(NamedTuple):
    """Rows' targets, with classes by their numbers, and a model's outputs for them.

    A regression has one column of outputs. So have two classes: the later one's logit. More
    classes have a logit each, and a softmax makes those probabilities.
    """

    y: np.ndarray
    outputs: np.ndarray

    @classmethod
    def of(cls, block: Block, start: int, stop: int, outputs: np.ndarray) -> Predictions:
        """For these minibatches of `Rows`, from the first ``outputs``. No weight is no row."""
        first, last, rows = block.bounds[start], block.bounds[stop], block.data
        at = slice(first, last) if block.order is None else block.order[first:last]
        found = cls(rows.y[at], outputs[: last - first])
        return found.weighing(None if rows.weight is None else rows.weight[at])

    @classmethod
    def join(cls, pieces: Sequence[Predictions]) -> Predictions:
        return cls(*(np.concatenate(column, dtype=float) for column in zip(*pieces, strict=True)))

    def weighing(self, weight: Any) -> Predictions:
        """Without the rows whose weight is 0."""
        if weight is None or (kept := np.asarray(weight) != 0).all():
            return self
        return Predictions(self.y[kept], self.outputs[kept])

    def losses(self, classifies: bool) -> np.ndarray:
        """Each row's log loss, or its squared error."""
        y, outputs = self.y, np.asarray(self.outputs, float)
        if not classifies:
            return np.square(outputs[:, 0] - y)
        if outputs.shape[1] == 1:
            return softplus(outputs[:, 0] * (1 - 2 * y))
        return -log_softmax(outputs)[np.arange(len(y)), y.astype(np.intp)]


def softplus(x: np.ndarray) -> np.ndarray:
    """log(1 + eˣ), several times as fast as ``np.logaddexp``."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def one_vs_rest(margins: np.ndarray) -> np.ndarray:
    """Logits for the probabilities that scikit-learn makes of one binary model for each class."""
    return margins if margins.shape[1] == 1 else -softplus(-margins.astype(float))


def as_logits(probabilities: Any) -> np.ndarray:
    return np.log(np.maximum(np.asarray(probabilities, float), _LEAST_PROBABILITY))
