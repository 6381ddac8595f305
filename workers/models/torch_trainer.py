"""What the trainers of torch modules share: the state, the drift correction and φ."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...common.allocator import undo_eager_trimming
from ...protocol.messages import Optimizer
from ...protocol.safe_functions import Zone
from .torch_state import TorchState, torch
from .trainer import RunStore, Trainer


class TorchTrainer(Trainer):
    """Keeps a module's tensors where they are. Only a round copies them to main memory."""

    gradient = True
    _state: TorchState
    _optimizers: Sequence[Any] = ()
    _correction: torch.Tensor | None = None
    _rate = 0.0

    def join(self, site: int, store: RunStore) -> None:
        undo_eager_trimming()

    def get_state(self) -> np.ndarray:
        return self.read_state()[:]

    def read_state(self) -> TorchState | np.ndarray:
        return self._state

    def describe_optimizer(self) -> int:
        if not (groups := [group for one in self._optimizers for group in one.param_groups]):
            return Optimizer.UNKNOWN
        before, self._rate = self._rate, max(float(group.get("lr") or 0) for group in groups)
        if any("betas" in group for group in groups):
            kind = Optimizer.ADAPTIVE
        else:
            has_momentum = any(group.get("momentum") for group in groups)
            kind = Optimizer.WITH_MOMENTUM if has_momentum else Optimizer.PLAIN
        return kind | Optimizer.WARMING_UP if self._rate > before else kind

    def begin_round(
        self, zone: Zone, state: np.ndarray, correction: np.ndarray | None, rows: int, sites: int
    ) -> None:
        self._state.load(state, zone)
        device = self._state.weights[0].device
        self._correction = None if correction is None else torch.from_numpy(correction).to(device)

    def _after_step(self, phi_limit: float) -> float:
        """Apply the drift correction, and return φ if it is needed."""
        if self._correction is not None:
            self._state.add(self._correction)
        return self._state.phi() if phi_limit < math.inf else -math.inf


def advance_scheduler(scheduler: Any, steps: int) -> None:
    """Step a learning-rate scheduler past steps that an earlier incarnation of its site took."""
    if not isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
        scheduler.optimizer._opt_called = True  # or torch warns that the optimiser hasn't stepped
        for _ in range(steps):
            scheduler.step()
