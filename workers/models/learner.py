"""Trains a user's own `Learner`."""

from __future__ import annotations

import copy
from collections.abc import Set
from numbers import Real
from typing import Any

import numpy as np

from ...common.errors import InputError
from ...common.parameters import parameter
from ...common.settings import COUNT
from ...protocol.arrays import all_finite
from .asking import ask, detail_of
from .batches import class_numbers, unpack_batch
from .predictions import Detail, OutputKind, Predictions
from .rows import Rows
from .stepwise import StepwiseTrainer
from .trainer import Learner


class LearnerTrainer(StepwiseTrainer):
    """Hands each batch to ``learn`` as the source gave it."""

    path = "learn"

    def __init__(self, learner: Learner, classes: Any = None) -> None:
        self._name = type(learner).__name__
        self._given_classes = classes
        self._classes: np.ndarray | None = None  # only scores need them
        try:
            self._learner = copy.deepcopy(learner)
        except Exception as error:
            raise TypeError(
                f"each site needs a copy of the learner, but {self._name} can't be copied: {error}"
            ) from error
        self.fitted = _flag(learner, "fitted", default=False)
        self.gradient = _flag(learner, "gradient", default=True)
        state = self._flat_state()
        self._size = len(state)
        if not all_finite(state):
            raise ValueError(f"{self._name}.get_state() holds NaN or infinity before any training")
        self.weights = self._n_weights()
        self._count_rows = getattr(self._learner, "count_rows", _count_rows)

    def initial_state(self, data: Any = None) -> np.ndarray:
        """The copy's own state. A run takes it from the client's trainer, which never trains."""
        return self._flat_state()

    def prepare(self, batch: Any) -> tuple[Any, int]:
        return batch, int(self._count_rows(batch))

    def get_state(self) -> np.ndarray:
        state = self._flat_state()
        if len(state) != self._size:
            raise ValueError(
                f"{self._name}.get_state() must keep its length, "
                f"but went from {self._size} to {len(state)}"
            )
        return state

    def model(self, state: np.ndarray, rows: int) -> Learner:
        learner = copy.deepcopy(self._learner)
        learner.set_state(state.copy())
        return learner

    def into_model(self, state: np.ndarray, rows: int) -> Learner:
        self._learner.set_state(state)
        return self._learner

    def output_kind(self) -> OutputKind:
        if (detail := detail_of(self._learner, self._given_classes)) is None:
            raise InputError(
                f"{parameter('metrics')} needs predictions, but {self._name} has no method "
                f"predict(X); nor, with {parameter('classes')}, predict_proba or decision_function"
            )
        return self._kind(detail)

    def _kind(self, detail: Detail) -> OutputKind:
        if (given := self._given_classes) is None:
            return OutputKind(None)
        self._classes = np.unique(list(given))
        is_ordered = not isinstance(given, Set) and detail > Detail.LABELS
        if is_ordered and list(given) != sorted(given):
            raise InputError(
                f"{parameter('classes')} must be sorted, and the columns of {self._name}'s outputs "
                "in that order"
            )
        return OutputKind(self._classes, detail)

    def _predict(self, batch: Any) -> Predictions:
        X, y, weight = unpack_batch(batch)
        return ask(self._learner, X, self._targets(y), self._classes).weighing(weight)

    def _targets(self, y: Any) -> np.ndarray:
        y = np.array(y, ndmin=1)
        y = y[:, 0] if y.shape[1:] == (1,) else y
        return y if self._classes is None else class_numbers(y, self._classes)

    def _twin(self) -> LearnerTrainer:
        twin = type(self)(self._learner)
        twin._classes = self._classes
        return twin

    def _set_state(self, state: np.ndarray) -> None:
        self._learner.set_state(state)

    def _learn(self, batch: Any, rows: int) -> float | None:
        loss = self._learner.learn(as_given(batch))
        if getattr(loss, "shape", None) == ():  # a scalar of NumPy or torch
            loss = loss.item()
        return float(loss) if isinstance(loss, Real) else None

    def _n_weights(self) -> int | None:
        count, size = getattr(self._learner, "n_weights", None), self._size
        if count is None:
            return None
        if not COUNT.accepts(count) or count > size:
            raise ValueError(
                f"{self._name}.n_weights must be an integer from 1 to the state's length, {size}; "
                f"got {count!r}"
            )
        return int(count)

    def _flat_state(self) -> np.ndarray:
        state = self._learner.get_state()
        if not isinstance(state, np.ndarray):
            given = type(state).__name__
        elif state.ndim != 1 or not state.size or state.dtype not in (np.float32, np.float64):
            given = f"{state.dtype} of shape {state.shape}"
        else:
            return state
        raise TypeError(
            f"{self._name}.get_state() must return a flat, non-empty NumPy array "
            f"of float32 or float64, got {given}"
        )


def as_given(batch: Any) -> Any:
    """A batch as its source gave it. Arrays that were fed have become `Rows` on their way."""
    if not isinstance(batch, Rows):
        return batch
    return (batch.X, batch.y) if batch.weight is None else (batch.X, batch.y, batch.weight)


def _flag(learner: Learner, name: str, default: bool) -> bool:
    """The attribute, if it is a boolean: a learner's ``gradient`` may be a method or an array."""
    value = getattr(learner, name, None)
    return bool(value) if isinstance(value, bool | np.bool_) else default


def _count_rows(batch: Any) -> int:
    rows = _length(batch[0]) if isinstance(batch, tuple) and batch else None
    if rows is None:
        rows = _length(batch)
    return 1 if rows is None else rows


def _length(value: Any) -> int | None:
    if shape := getattr(value, "shape", None):  # sparse matrices have no len()
        return int(shape[0])
    try:
        return len(value)
    except TypeError:
        return None
