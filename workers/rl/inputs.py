"""Observations as arrays of numbers, and the running statistics that standardise them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces

from ..envs import Tree, batches

#: How many characters count, in a space of strings that doesn't say how long they are.
_TEXT_LENGTH = 128
_CLIP = 10.0
#: An image's bounds say nothing of its values if they are wider than this.
_MAX_PIXEL = 2**16


def network_space(space: Space) -> Space:
    """The space in the kinds that a network can take. A custom space of strings becomes Text."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, network_space(part)) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(network_space, space))
    if isinstance(space, (*batches.PLAIN, spaces.Text)):
        return space
    try:
        if isinstance(space.sample(), str):
            return spaces.Text(_TEXT_LENGTH, min_length=0)
    except NotImplementedError:
        pass
    raise ValueError(
        f"a network can't take observations of {space}: wrap the environment so that it gives "
        "Box, Discrete, MultiDiscrete, MultiBinary or Text, alone or in a Dict or a Tuple"
    )


def image_axes(space: Space) -> tuple[int, int] | None:
    """The axes of an image's height and width. The others hold channels or stacked frames."""
    if not isinstance(space, spaces.Box):
        return None
    shape = space.shape
    if len(shape) in (3, 4):
        # Two equal sides are the picture. Failing that, channels are the shorter end.
        first, middle, last = shape[-3:]
        channels_last = first == middle or (middle != last and last <= first)
        height = len(shape) - (3 if channels_last else 2)
        axes = (height, height + 1)
    elif len(shape) == 2 and space.dtype == np.uint8:
        axes = (0, 1)
    else:
        return None
    return axes if min(shape[axis] for axis in axes) >= 5 else None


class _LeafEncoder:
    def __init__(self, space: Any, normalize: bool) -> None:
        self.space = space
        self.is_box = isinstance(space, spaces.Box)
        bound = max(-float(space.low.min()), float(space.high.max())) if self.is_box else 0
        #: What an image is divided by, and 0 for anything else.
        self.max_pixel = bound if image_axes(space) and bound <= _MAX_PIXEL else 0
        standardised = normalize and bound > 1 and not self.max_pixel
        self.size = math.prod(space.shape) if standardised else 0
        #: Views of the statistics.
        self.mean = self.variance = np.zeros(0, np.float32)
        self.scale: np.ndarray = self.mean

    def numeric(self, values: Any) -> np.ndarray:
        if not isinstance(self.space, spaces.Text):
            return np.asarray(values)
        codes = np.zeros((len(values), self.space.max_length), np.uint8)
        for row, text in zip(codes, values, strict=True):
            row[: len(text)] = [ord(character) % 255 + 1 for character in text[: len(row)]]
        return codes

    def prepared(self, array: np.ndarray) -> np.ndarray:
        if self.size:
            scaled = ((array - self.mean) * self.scale).astype(np.float32, copy=False)
            return np.minimum(np.maximum(scaled, -_CLIP), _CLIP)
        if self.max_pixel:
            return np.divide(array, self.max_pixel, dtype=np.float32)
        if self.is_box or isinstance(self.space, spaces.MultiBinary):
            return array.astype(np.float32)
        return array.astype(np.int64) - getattr(self.space, "start", 0)

    def traced(self, values: torch.Tensor) -> torch.Tensor:
        """`numeric` and `prepared` in torch, for export. A text comes as its code points."""
        if isinstance(self.space, spaces.Text):
            return torch.where(values > 0, values % 255 + 1, 0)
        if self.size:
            # NumPy works in float32 only for the types that this holds exactly.
            exact = np.result_type(self.space.dtype, np.float32) == np.float32
            wide = values.float() if exact else values.double()
            scaled = (wide - torch.tensor(self.mean)) * torch.tensor(self.scale)
            return scaled.float().clamp(-_CLIP, _CLIP)
        if self.is_box or isinstance(self.space, spaces.MultiBinary):
            return values.float() / self.max_pixel if self.max_pixel else values.float()
        return values.long() - torch.tensor(self.space.start, dtype=torch.int64)


class ObservationEncoder:
    """Turns observations into a network's input, and keeps the running statistics for that.

    ``statistics`` is a flat array, which sites average like weights. It holds the mean and variance
    of each standardised value, then those of discounted returns, and the mean reward.
    """

    def __init__(self, space: Space, normalize: bool) -> None:
        self._space = space
        self._tree = batches.each_space(lambda part: _LeafEncoder(part, normalize), space)
        self._leaves: list[_LeafEncoder] = [
            leaf for leaf in batches.leaves(self._tree) if leaf.size
        ]
        self.statistics = np.zeros(2 * sum(leaf.size for leaf in self._leaves) + 3, np.float32)
        start = 0
        for leaf in self._leaves:
            block = self.statistics[start : (start := start + 2 * leaf.size)]
            leaf.mean, leaf.variance = block.reshape(2, 1, *leaf.space.shape)
            leaf.variance[...] = 1
        self._return_mean, self._return_variance, self._reward = self.statistics[-3:, None]
        self._return_variance[...] = 1
        self._is_variance = self.statistics == 1
        self.refresh()

    @property
    def reward_scale(self) -> float:
        return 1 / math.sqrt(max(float(self._return_variance[0]), 1e-8))

    def scaled(self, rewards: np.ndarray, count: int = 1) -> np.ndarray:
        """Sums of ``count`` rewards, clipped in case returns have hardly varied so far."""
        return np.clip(rewards * self.reward_scale, -_CLIP * count, _CLIP * count)

    @property
    def mean_reward(self) -> float:
        return float(self._reward[0])

    def numeric(self, observations: Tree) -> Tree:
        """The tree with its strings as codes from 1 to 255, padded with 0."""
        return batches.each_leaf(_LeafEncoder.numeric, self._tree, observations)

    def stack(self, observations: Sequence[Any]) -> Tree:
        """The `numeric` tree of several environments' observations."""
        return self.numeric(batches.stack(self._space, observations))

    def prepared(self, observations: Tree) -> Tree:
        """What the network takes: float32 for a Box, and int64 from 0 for the rest."""
        return batches.each_leaf(_LeafEncoder.prepared, self._tree, observations)

    def traced(self, observations: Tree) -> Tree:
        return batches.each_leaf(_LeafEncoder.traced, self._tree, observations)

    def for_update(self, observations: Tree) -> Tree:
        """The tree with None in place of what `update` has no use for."""
        return batches.each_leaf(lambda leaf, a: a if leaf.size else None, self._tree, observations)

    def update(
        self, observations: Tree, rewards: np.ndarray, discounted: np.ndarray, share: float
    ) -> None:
        """Update the statistics with a rollout that is this ``share`` of all steps so far."""

        def take(leaf: _LeafEncoder, array: np.ndarray) -> None:
            if leaf.size:
                _blend(leaf.mean, leaf.variance, array.reshape(-1, *leaf.space.shape), share)

        batches.each_leaf(take, self._tree, observations)
        _blend(self._return_mean, self._return_variance, discounted.reshape(-1), share)
        self._reward += share * (np.clip(rewards, -1, 1).mean() - self._reward)
        self.refresh()

    def repair(self, fallback: np.ndarray) -> None:
        """Replace negative variances by those in ``fallback``, a state that ends in statistics.

        A site that runs ahead adds its own change to a mean that may have made that change already.
        """
        wrong = self._is_variance & (self.statistics < 0)
        self.statistics[wrong] = fallback[-len(wrong) :][wrong]
        self.refresh()

    def refresh(self) -> None:
        """Recompute the scales, after ``statistics`` has been written to."""
        for leaf in self._leaves:
            leaf.scale = 1 / np.sqrt(np.maximum(leaf.variance, 0) + np.float32(1e-8))


def _blend(mean: np.ndarray, variance: np.ndarray, values: np.ndarray, share: float) -> None:
    gap = values.mean(axis=0, dtype=np.float64) - mean
    variance += share * (values.var(axis=0, dtype=np.float64) - variance + (1 - share) * gap**2)
    mean += share * gap
