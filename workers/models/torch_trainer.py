"""What the trainers of torch modules share: the state, the drift correction and φ."""

from __future__ import annotations

import math

import numpy as np

from ...protocol.safe_functions import Zone
from .torch_state import TorchState, torch
from .trainer import Trainer


class TorchTrainer(Trainer):
    """Keeps a module's tensors where they are. Only a round copies them to main memory."""

    gradient = True
    _state: TorchState
    _correction: torch.Tensor | None = None

    def get_state(self) -> np.ndarray:
        return self.read_state()[:]

    def read_state(self) -> TorchState | np.ndarray:
        return self._state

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
