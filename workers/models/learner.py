"""Trains a user's own `Learner`."""

from __future__ import annotations

import copy
from numbers import Real
from typing import Any

import numpy as np

from ...common.settings import COUNT
from ...protocol.arrays import all_finite
from .rows import Rows
from .stepwise import StepwiseTrainer
from .trainer import Learner


class LearnerTrainer(StepwiseTrainer):
    """Hands each batch to ``learn`` as the source gave it."""

    path = "learn"

    def __init__(self, learner: Learner) -> None:
        self._name = type(learner).__name__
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

    def _set_state(self, state: np.ndarray) -> None:
        self._learner.set_state(state)

    def _learn(self, batch: Any, rows: int) -> float | None:
        if isinstance(batch, Rows):
            batch = (batch.X, batch.y) if batch.weight is None else (batch.X, batch.y, batch.weight)
        loss = self._learner.learn(batch)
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
