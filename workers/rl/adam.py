"""Adam on flat weights.

torch.optim.Adam takes the same steps, but its first use in a process imports torch's compiler. With
torch 2.13 that took 2.0 s, against 4 ms for the first step here, and every worker would pay it.
Later steps of the default network on 256 rows took 1.8 ms with it, and 1.7 ms here.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-5


class FlatWeights:
    """Makes parameters views of one vector, ``weights``.

    Reading, writing, clipping and Adam are then each a few operations, however many layers there
    are. Pickling would undo that: send the vector.
    """

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        self._parameters = list(parameters)
        self.weights = nn.utils.parameters_to_vector(self._parameters).detach()
        nn.utils.vector_to_parameters(self.weights, self._parameters)
        self.n_weights = len(self.weights)

    def gradient(self) -> Tensor:
        """A flat tensor that backpropagation adds to from now on."""
        flat, start = torch.zeros_like(self.weights), 0
        for parameter in self._parameters:
            view = flat[start : (start := start + parameter.numel())].view(parameter.shape)
            parameter.grad = view if parameter.requires_grad else None
        return flat


class Adam:
    def __init__(self, trained: FlatWeights, max_norm: float) -> None:
        self.count = 0
        self._weights = trained.weights
        self._gradient = trained.gradient()
        self._moments = trained.weights.new_zeros(2, trained.n_weights)
        self._max_norm = max_norm

    def step(self, loss: Tensor, rate: float) -> None:
        gradient, (first, second) = self._gradient.zero_(), self._moments
        loss.backward()
        norm = float(gradient.norm())
        if not math.isfinite(norm):
            raise FloatingPointError(
                "the gradient is no longer finite: check the environment's observations and "
                "rewards for NaN, or use a smaller learning_rate"
            )
        if norm > self._max_norm:
            gradient *= self._max_norm / norm
        self.count += 1
        first.lerp_(gradient, 1 - _BETA1)
        second.lerp_(gradient.square(), 1 - _BETA2)
        denominator = (second / (1 - _BETA2**self.count)).sqrt_().add_(_EPSILON)
        self._weights.addcdiv_(first, denominator, value=-rate / (1 - _BETA1**self.count))

    def get_moments(self) -> np.ndarray:
        return self._moments.cpu().numpy().copy()

    def set_moments(self, moments: np.ndarray, count: int) -> None:
        self._moments.copy_(torch.tensor(moments))
        self.count = count
