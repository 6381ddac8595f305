"""From a network's outputs to actions.

Acting uses NumPy, which is faster on a few rows: drawing 8 actions with their log-probabilities
took 24 µs here, and 210 µs with torch.distributions.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from .settings import ALGORITHMS

_HALF_LOG_TAU = 0.5 * math.log(math.tau)


def head_for(space: Space, algo: str) -> CategoricalHead | GaussianHead:
    if isinstance(space, spaces.Discrete):
        return CategoricalHead(space, [int(space.n)])
    if ALGORITHMS[algo].q_values:
        others = " or ".join(name for name, row in ALGORITHMS.items() if not row.q_values)
        raise ValueError(f"{algo} needs a Discrete action space, got {space}: use {others}")
    if isinstance(space, spaces.MultiDiscrete):
        return CategoricalHead(space, space.nvec.ravel().tolist())
    if isinstance(space, spaces.MultiBinary):
        return CategoricalHead(space, [2] * math.prod(space.shape))
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        return GaussianHead(space)
    raise ValueError(
        f"{algo} needs a Discrete, MultiDiscrete, MultiBinary or float Box action space, "
        f"got {space}"
    )


class CategoricalHead(nn.Module):
    """The outputs are the logits of each choice in turn. A draw is a row of positions."""

    def __init__(self, space: Any, counts: list[int]) -> None:
        super().__init__()
        self.n_outputs = sum(counts)
        self._space = space
        ends = np.cumsum(counts).tolist()
        self._spans = [slice(end - count, end) for end, count in zip(ends, counts, strict=True)]

    def best(self, outputs: np.ndarray) -> np.ndarray:
        draws = np.empty((len(outputs), len(self._spans)), np.int64)
        for column, span in enumerate(self._spans):
            draws[:, column] = outputs[:, span].argmax(1)
        return draws

    def draw(self, outputs: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A random draw for each row, and its log-probability."""
        draws, rows = self.best(outputs + rng.gumbel(size=outputs.shape)), np.arange(len(outputs))
        log_probs = np.zeros(len(outputs), np.float32)
        for column, span in enumerate(self._spans):
            logits = outputs[:, span]
            log_probs += logits[rows, draws[:, column]] - np.logaddexp.reduce(logits, axis=1)
        return draws, log_probs

    def actions(self, draws: np.ndarray) -> np.ndarray:
        shaped = draws.reshape(-1, *self._space.shape) + getattr(self._space, "start", 0)
        return shaped.astype(self._space.dtype, copy=False)

    def score(self, outputs: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of each draw, and the mean entropy."""
        if len(self._spans) == 1:
            logs = outputs.log_softmax(-1)
        else:
            logs = torch.cat([outputs[..., span].log_softmax(-1) for span in self._spans], -1)
            draws = draws + draws.new_tensor([span.start for span in self._spans])
        return logs.gather(-1, draws).sum(-1), -(logs.exp() * logs).sum(-1).mean()


class GaussianHead(nn.Module):
    """The outputs are means, in units where −1 and 1 are the bounds. Actions are clipped."""

    def __init__(self, space: spaces.Box) -> None:
        super().__init__()
        self.n_outputs = math.prod(space.shape)
        self.log_std = nn.Parameter(torch.full((self.n_outputs,), -0.5))
        self._space = space
        bounded = space.bounded_below & space.bounded_above
        low, high = np.where(bounded, space.low, -1.0), np.where(bounded, space.high, 1.0)
        self._middle, self._half_range = (high + low) / 2, (high - low) / 2

    def best(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def draw(self, outputs: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        log_std = self.log_std.detach().cpu().numpy()
        noise = rng.standard_normal(outputs.shape, np.float32)
        return outputs + noise * np.exp(log_std), -(noise**2 / 2 + log_std + _HALF_LOG_TAU).sum(1)

    def actions(self, draws: np.ndarray) -> np.ndarray:
        space = self._space
        scaled = self._middle + self._half_range * draws.reshape(-1, *space.shape)
        return np.minimum(np.maximum(scaled, space.low), space.high).astype(space.dtype)

    def score(self, outputs: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        log_norm = self.log_std.sum() + self.n_outputs * _HALF_LOG_TAU
        noise = (draws - outputs) / self.log_std.exp()
        return -0.5 * noise.square().sum(-1) - log_norm, log_norm + self.n_outputs / 2
