"""Trains a scikit-learn estimator through its own ``partial_fit``."""

from __future__ import annotations

import copy
from typing import Any, Protocol

import numpy as np

from ...protocol.safe_functions import Zone
from ..learning.rows import Rows
from .batches import BatchChecker, check_finite, check_width
from .stepwise import StepwiseTrainer


class Family(Protocol):
    """How one kind of estimator maps to a flat state. It is made from the user's estimator."""

    #: The sorted labels; None unless it classifies.
    classes: np.ndarray | None
    gradient: bool
    fitted: bool
    rows_before: int

    def start(self, width: int, dtype: np.dtype) -> np.ndarray:
        """The state of an untrained model. Every site must get the same."""

    def width(self, state: np.ndarray) -> int:
        """How many features a model with this state has."""

    def read(self, estimator: Any) -> np.ndarray:
        """A new array with the state of a fitted estimator."""

    def write(self, estimator: Any, state: np.ndarray, rows: int) -> None:
        """Make ``estimator`` a fitted one that has seen ``rows`` rows. It may keep ``state``."""

    def learn(self, estimator: Any, batch: Rows) -> float | None:
        """Train on checked rows. Returns their mean loss before training, if that is known."""


class EstimatorTrainer(StepwiseTrainer):
    """Owns the state, and lends it to a working copy of the estimator for each minibatch."""

    path = "partial_fit"

    def __init__(self, estimator: Any, family: Family) -> None:
        self._family = family
        self.gradient, self.fitted = family.gradient, family.fitted
        self.rows_before = family.rows_before
        self._original = copy.deepcopy(estimator)
        self._working = copy.deepcopy(estimator)
        self._working.shuffle, self._working.verbose = False, 0
        self._checker = BatchChecker(
            family.classes,
            family.width(family.read(estimator)) if self.fitted else None,
            vars(self._working).pop("feature_names_in_", None),  # it only ever sees arrays
        )

    def initial_state(self, data: Rows | None = None) -> np.ndarray | None:
        if data is None or not data.X.shape[1]:
            return self._family.read(self._original) if self.fitted else None
        if self.fitted:
            return self._family.read(self._original).astype(data.X.dtype)
        return self._family.start(data.X.shape[1], data.X.dtype)

    def prepare(self, batch: Any) -> tuple[Rows, int]:
        rows = self._checker.check(batch)
        return rows, len(rows)

    def get_state(self) -> np.ndarray:
        return self._state

    def begin_round(
        self, zone: Zone, state: np.ndarray, correction: np.ndarray | None, rows: int, sites: int
    ) -> None:
        super().begin_round(zone, state, correction, rows, sites)
        self._width = self._family.width(state)
        self._seen = self.rows_before + rows
        self._sites = sites

    def model(self, state: np.ndarray, rows: int) -> Any:
        estimator = copy.deepcopy(self._original)
        self._family.write(estimator, state.copy(), self.rows_before + rows)
        return estimator

    def _set_state(self, state: np.ndarray) -> None:
        self._state = state

    def _learn(self, batch: Rows, rows: int) -> float | None:
        check_width(batch.X, self._width)
        check_finite(batch.X, "X")
        loss = None
        if batch.weight is None or batch.weight.any():  # scikit-learn refuses all zeros
            dtype = self._state.dtype
            self._family.write(self._working, self._state, self._seen)
            batch = Rows(batch.X.astype(dtype, copy=False), batch.y, batch.weight)
            loss = self._family.learn(self._working, batch)
            self._state = self._family.read(self._working)
        self._seen += self._sites * rows
        return loss
