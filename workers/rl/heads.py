"""From a network's outputs to actions.

Acting uses NumPy, which is faster on a few rows: drawing 8 actions with their log-probabilities
took 24 µs here, and 210 µs with torch.distributions. ``traced`` does the same in torch, for export.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from ..envs import masks
from .settings import ALGORITHMS, Algorithm

_HALF_LOG_TAU = 0.5 * math.log(math.tau)
_LOG_STD_RANGE = -5.0, 2.0


def head_for(space: Space, algo: str) -> Head:
    if head := _head(space, row := ALGORITHMS[algo]):
        return head
    kinds = "Discrete, MultiDiscrete, MultiBinary or float Box"
    kinds = "Discrete" if row.q_values else "bounded float Box" if row.squashed else kinds
    able = " or ".join(name for name, other in ALGORITHMS.items() if _head(space, other))
    raise ValueError(f"{algo} needs a {kinds} action space, got {space}{able and ': use '}{able}")


def _head(space: Space, row: Algorithm) -> Head | None:
    if counts := masks.choice_counts(space):
        fits = isinstance(space, spaces.Discrete) if row.q_values else not row.squashed
        return CategoricalHead(space, counts) if fits else None
    if row.q_values or not isinstance(space, spaces.Box) or space.dtype.kind != "f":
        return None
    if row.squashed:
        return SquashedHead(space) if space.is_bounded() else None
    return GaussianHead(space)


def torch_dtype(dtype: Any) -> torch.dtype:
    return torch.from_numpy(np.zeros(0, dtype)).dtype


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

    def draw(self, outputs: np.ndarray, rng: Any) -> tuple[np.ndarray, np.ndarray]:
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

    def traced(self, outputs: Tensor, sample: bool) -> Tensor:
        if sample:
            outputs = outputs - (-torch.rand_like(outputs).clamp(1e-20, 1 - 1e-7).log()).log()
        draws = torch.stack([outputs[:, span].argmax(1) for span in self._spans], 1)
        start = torch.tensor(getattr(self._space, "start", 0), dtype=torch.int64)
        return (draws.reshape(-1, *self._space.shape) + start).to(torch_dtype(self._space.dtype))

    def score(self, outputs: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of each draw, and the mean entropy."""
        if len(self._spans) == 1:
            logs = outputs.log_softmax(-1)
        else:
            logs = torch.cat([outputs[..., span].log_softmax(-1) for span in self._spans], -1)
            draws = draws + draws.new_tensor([span.start for span in self._spans])
        return logs.gather(-1, draws).sum(-1), -(logs.exp() * logs).sum(-1).mean()


class _BoxHead(nn.Module):
    """Draws are in units where −1 and 1 are the bounds. Actions are clipped."""

    def __init__(self, space: spaces.Box) -> None:
        super().__init__()
        self.size = math.prod(space.shape)
        self._space = space
        bounded = space.bounded_below & space.bounded_above
        low, high = np.where(bounded, space.low, -1.0), np.where(bounded, space.high, 1.0)
        self._middle, self._half_range = (high + low) / 2, (high - low) / 2

    def actions(self, draws: np.ndarray) -> np.ndarray:
        space = self._space
        scaled = self._middle + self._half_range * draws.reshape(-1, *space.shape)
        return np.minimum(np.maximum(scaled, space.low), space.high).astype(space.dtype)

    def _traced_actions(self, draws: Tensor) -> Tensor:
        space = self._space
        constants = self._middle, self._half_range, space.low, space.high
        middle, half_range, low, high = (torch.tensor(one).reshape(1, -1) for one in constants)
        clipped = torch.minimum(torch.maximum(middle + half_range * draws, low), high)
        return clipped.reshape(-1, *space.shape).to(torch_dtype(space.dtype))


class GaussianHead(_BoxHead):
    """The outputs are means. The spread is learnt, and is the same for every observation."""

    def __init__(self, space: spaces.Box) -> None:
        super().__init__(space)
        self.n_outputs = self.size
        self.log_std = nn.Parameter(torch.full((self.size,), -0.5))

    def best(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def draw(self, outputs: np.ndarray, rng: Any) -> tuple[np.ndarray, np.ndarray]:
        log_std = self.log_std.detach().cpu().numpy()
        noise = rng.standard_normal(outputs.shape, np.float32)
        return outputs + noise * np.exp(log_std), -(noise**2 / 2 + log_std + _HALF_LOG_TAU).sum(1)

    def traced(self, outputs: Tensor, sample: bool) -> Tensor:
        if sample:
            outputs = outputs + torch.randn_like(outputs) * self.log_std.exp()
        return self._traced_actions(outputs)

    def score(self, outputs: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        log_norm = self.log_std.sum() + self.size * _HALF_LOG_TAU
        noise = (draws - outputs) / self.log_std.exp()
        return -0.5 * noise.square().sum(-1) - log_norm, log_norm + self.size / 2


class SquashedHead(_BoxHead):
    """The outputs are a Gaussian's means, then its log standard deviations. Draws pass tanh."""

    def __init__(self, space: spaces.Box) -> None:
        super().__init__(space)
        self.n_outputs = 2 * self.size

    def best(self, outputs: np.ndarray) -> np.ndarray:
        return np.tanh(outputs[:, : self.size])

    def draw(self, outputs: np.ndarray, rng: Any) -> tuple[np.ndarray, np.ndarray]:
        noise = rng.standard_normal((len(outputs), self.size), np.float32)
        draws, log_probs = self.squash(torch.from_numpy(outputs), torch.from_numpy(noise))
        return draws.numpy(), log_probs.numpy()

    def traced(self, outputs: Tensor, sample: bool) -> Tensor:
        means = outputs[:, : self.size]
        draws = self.squash(outputs, torch.randn_like(means))[0] if sample else means.tanh()
        return self._traced_actions(draws)

    def squash(self, outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The draws for standard normal ``noise``, and their log-probabilities, with gradients."""
        means, log_std = outputs.chunk(2, -1)
        log_std = log_std.clamp(*_LOG_STD_RANGE)
        raw = means + log_std.exp() * noise
        # This is log(1 − tanh²), in a form that stays finite where tanh rounds to ±1.
        log_slope = 2 * (math.log(2) - raw - nn.functional.softplus(-2 * raw))
        return raw.tanh(), -(noise.square() / 2 + _HALF_LOG_TAU + log_std + log_slope).sum(-1)


#: Only the algorithms that suit a head use its ``score`` or its ``squash``.
Head = CategoricalHead | GaussianHead | SquashedHead
