"""The minibatch loop of every model that is trained from Python."""

from __future__ import annotations

import copy
import math
from abc import abstractmethod
from typing import Any

import numpy as np

from ...protocol.arrays import all_finite
from ...protocol.rules import DIVERGED
from ...protocol.safe_functions import Zone
from .batches import total_weight
from .predictions import FrozenLoss, Predictions
from .rows import Block, Rows
from .trainer import BatchError, Trained, Trainer


class StepwiseTrainer(Trainer):
    """Trains one minibatch a call, then applies the correction and computes φ with NumPy."""

    _zone: Zone
    _correction: np.ndarray | None

    @abstractmethod
    def _set_state(self, state: np.ndarray) -> None:
        """Make ``state`` the model. The array is the model's to keep."""

    @abstractmethod
    def _learn(self, batch: Any, rows: int) -> float | None:
        """Train on a minibatch of at least one row. Returns its mean loss, if that is known."""

    def _predict(self, batch: Any) -> Predictions:
        """The model's predictions for a minibatch of at least one row."""
        raise NotImplementedError

    def _twin(self) -> StepwiseTrainer:
        """A copy that shares nothing which training changes."""
        return copy.deepcopy(self)

    @property
    def _predicts(self) -> bool:
        """Whether `_predict` is known to work."""
        return self.tests_first

    def freeze(self) -> FrozenLoss:
        """A model that can't predict tells its loss by learning, and is then put back."""
        twin, state = self._twin(), self.get_state().copy()
        twin._set_state(state.copy())
        predicts = self._predicts
        classifies = predicts and self.output_kind().classes is not None

        def losses(block: Block, index: int) -> np.ndarray:
            if predicts:
                found = twin._test(block, index)
                return found.losses(classifies) if found else np.empty(0)
            loss, weight = twin._learn_minibatch(block, index)
            twin._set_state(state.copy())
            if not weight and self.path == "learn" and block.rows_between(index, index + 1):
                cure = "return it, or give metrics and a method predict"
                raise BatchError(f"alarms watch the loss, but learn() returns none: {cure}", index)
            return np.array([loss / weight] if weight else [])

        return lambda block, *span: np.concatenate([losses(block, i) for i in range(*span)])

    def begin_round(
        self, zone: Zone, state: np.ndarray, correction: np.ndarray | None, rows: int, sites: int
    ) -> None:
        self._zone = zone
        self._correction = correction
        self._set_state(state)

    def train(self, block: Block, start: int, stop: int, phi_limit: float) -> Trained:
        predictions = self._test(block, start) if self.tests_first else None
        loss, weight = self._learn_minibatch(block, start)
        state = self.get_state()
        if self._correction is not None:
            state = state.copy()
            state[: len(self._correction)] += self._correction
            self._set_state(state)
        # A built-in φ that is finite shows that the weights are, which spares a pass over them.
        is_built_in = self._zone.kind is not None
        phi = self._phi(state, phi_limit) if is_built_in else -math.inf
        if not all_finite(state[self._zone.weights :] if math.isfinite(phi) else state):
            raise BatchError(DIVERGED, start)
        if not is_built_in:
            phi = self._phi(state, phi_limit)
        return Trained(1, phi, loss, weight, predictions=predictions)

    def _test(self, block: Block, index: int) -> Predictions | None:
        if not block.rows_between(index, index + 1):
            return None
        try:
            return self._predict(block.minibatch(index))
        except BatchError as error:
            error.index = index
            raise

    def _learn_minibatch(self, block: Block, index: int) -> tuple[float, float]:
        """Returns the summed loss, and the weight of the rows behind it."""
        rows = block.rows_between(index, index + 1)
        batch = block.minibatch(index)
        try:
            loss = self._learn(batch, rows) if rows else None
        except BatchError as error:
            error.index = index
            raise
        if loss is None:
            return 0.0, 0.0
        weight = total_weight(batch) if isinstance(batch, Rows) else rows
        return loss * weight, weight

    def _phi(self, state: np.ndarray, limit: float) -> float:
        return self._zone.phi_of(state) if limit < math.inf else -math.inf
