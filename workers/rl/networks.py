"""The default networks. They have the same interface as a user's own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from ..envs import batches
from .inputs import image_axes

ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU}


class Network(nn.Module):
    """Features of the observation, under one tower for the outputs and one for the value.

    Without ``value`` every value is 0, for an algorithm that has critics of its own.
    """

    def __init__(
        self,
        space: Space,
        n_outputs: int,
        hidden: Sequence[int] = (64, 64),
        activation: str = "tanh",
        value: bool = True,
    ) -> None:
        super().__init__()
        self.features = Features(space)
        self.outputs = _tower([self.features.size, *hidden], activation, n_outputs, 0.01)
        self.value = _tower([self.features.size, *hidden], activation, 1, 1.0) if value else None

    def forward(self, observations: Any) -> tuple[Tensor, Tensor]:
        features = self.features(observations)
        values = features[:, 0] * 0 if self.value is None else self.value(features).squeeze(-1)
        return self.outputs(features), values


class RecurrentNetwork(nn.Module):
    """An LSTM on the features. The towers see both."""

    def __init__(
        self,
        space: Space,
        n_outputs: int,
        hidden: Sequence[int] = (64, 64),
        activation: str = "tanh",
        lstm: int = 64,
    ) -> None:
        super().__init__()
        self.features = Features(space)
        self.cell = nn.LSTMCell(self.features.size, lstm)
        sizes = [self.features.size + lstm, *hidden]
        self.outputs = _tower(sizes, activation, n_outputs, 0.01)
        self.value = _tower(sizes, activation, 1, 1.0)

    def initial_state(self, n: int) -> tuple[Tensor, ...]:
        return torch.zeros(n, self.cell.hidden_size), torch.zeros(n, self.cell.hidden_size)

    def forward(
        self, observations: Any, state: tuple[Tensor, ...], starts: Tensor
    ) -> tuple[Tensor, Tensor, tuple[Tensor, ...]]:
        flat = batches.each_leaf(lambda leaf: leaf.flatten(0, 1), observations)
        features = self.features(flat).unflatten(0, starts.shape)
        continues, memories = (~starts).unsqueeze(-1).float(), []
        # A single step always takes the mask, so that an exported one has no branch on its data.
        any_starts = starts.any(1).tolist() if len(starts) > 1 else [True]
        for now, kept, clears in zip(features, continues, any_starts, strict=True):
            state = self.cell(now, tuple(part * kept for part in state) if clears else state)
            memories.append(state[0])
        both = torch.cat([features, torch.stack(memories)], -1)
        return self.outputs(both), self.value(both).squeeze(-1), state


class Features(nn.Module):
    """One flat vector of ``size`` for an observation of any space that driftsync trains on."""

    def __init__(self, space: Space) -> None:
        super().__init__()
        encoders = batches.leaves(batches.each_space(_encoder, space))
        self.encoders = nn.ModuleList(encoders)
        self.size: int = sum(encoder.size for encoder in encoders)

    def forward(self, observations: Any) -> Tensor:
        pairs = zip(self.encoders, batches.leaves(observations), strict=True)
        parts = [encoder(leaf) for encoder, leaf in pairs]
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)


def _encoder(space: Any) -> nn.Module:
    if axes := image_axes(space):
        return _Image(space.shape, axes)
    if isinstance(space, spaces.Text):
        return _Text()
    if isinstance(space, spaces.Discrete):
        return _OneHotLayer([int(space.n)])
    if isinstance(space, spaces.MultiDiscrete):
        return _OneHotLayer(space.nvec.ravel().tolist())
    return _Flat(math.prod(space.shape))


class _Flat(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, values: Tensor) -> Tensor:
        return values.reshape(-1, self.size)


class _OneHotLayer(nn.Module):
    def __init__(self, counts: list[int]) -> None:
        super().__init__()
        self.size = sum(counts)
        self.register_buffer("offsets", torch.tensor([0, *counts[:-1]]).cumsum(0))

    def forward(self, choices: Tensor) -> Tensor:
        n = choices.shape[0]  # len() would fix the batch size of an export
        hot = torch.zeros(n, self.size, device=choices.device)
        return hot.scatter_(1, choices.reshape(n, -1) + self.offsets, 1.0)


class _Image(nn.Module):
    def __init__(self, shape: tuple[int, ...], axes: tuple[int, int]) -> None:
        super().__init__()
        height, width = (shape[axis] for axis in axes)
        self._axes = tuple(axis + 1 for axis in axes)
        self._shape = math.prod(shape) // (height * width), height, width
        if min(height, width) >= 36:
            plan, self.size = [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)], 256
        else:
            plan, self.size = [(16, 3, 1 + (min(height, width) > 12), 1), (32, 3, 2, 1)], 64
        layers: list[nn.Module] = []
        channels = self._shape[0]
        for out, kernel, stride, padding in plan:
            layers += [_orthogonal(nn.Conv2d(channels, out, kernel, stride, padding)), nn.ReLU()]
            channels = out
            height, width = (
                (side + 2 * padding - kernel) // stride + 1 for side in (height, width)
            )
        dense = _orthogonal(nn.Linear(channels * height * width, self.size))
        self.layers = nn.Sequential(*layers, nn.Flatten(), dense, nn.ReLU())

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images.movedim(self._axes, (-2, -1)).reshape(-1, *self._shape))


class _Text(nn.Module):
    """A character CNN. It also pools with more weight near the start, since word order matters."""

    size = 64

    def __init__(self) -> None:
        super().__init__()
        self.characters = nn.Embedding(256, 16, padding_idx=0)
        self.runs = nn.Conv1d(16, self.size // 2, 5, padding=2)

    def forward(self, codes: Tensor) -> Tensor:
        present = (codes > 0).unsqueeze(1)
        found = self.runs(self.characters(codes).transpose(1, 2)).relu() * present
        earliness = 1 - present.cumsum(-1) / (present.sum(-1, keepdim=True) + 1)
        return torch.cat([found.amax(-1), (found * earliness).amax(-1)], -1)


def _tower(sizes: list[int], activation: str, n_outputs: int, gain: float) -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in pairwise(sizes):
        layers += [_orthogonal(nn.Linear(before, after)), ACTIVATIONS[activation]()]
    return nn.Sequential(*layers, _orthogonal(nn.Linear(sizes[-1], n_outputs), gain))


def _orthogonal(layer: Any, gain: float = math.sqrt(2)) -> nn.Module:
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer
