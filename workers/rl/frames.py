"""Sends each frame of an actor's observations once.

An observation that stacks the latest k frames repeats k − 1 of the one before, and a rollout begins
with the observation that the last one ended on. Repeats are found by comparing, so it is lossless
whatever wrappers the environment has. Both ends must see all of one actor's rollouts, in order.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import starmap
from typing import Any

import numpy as np

from ..envs import Tree, batches
from .rollouts import Rollout

#: An observation of fewer bytes isn't worth the search.
_WORTH_PACKING = 1024
_SAMPLES = 8


@dataclass(frozen=True)
class _NewFrames:
    """The ``[time, environment]`` observations of one leaf, without their repeats."""

    #: None if the last rollout ended with it.
    first: np.ndarray | None
    #: The axis of an observation that frames are stacked along, and how many entries one adds.
    axis: int
    depth: int
    #: For each later observation, whether it is the one before with a new frame shifted in.
    shifted: np.ndarray
    #: The frames of those that are, and all of the others, with that axis first.
    frames: np.ndarray
    wholes: np.ndarray


class FrameSender:
    def __init__(self) -> None:
        self._is_first = True

    def pack(self, rollout: Rollout) -> Rollout:
        observations = batches.each_leaf(self._pack, rollout.observations)
        self._is_first = False
        return rollout._replace(observations=observations)

    def _pack(self, leaf: np.ndarray) -> Any:
        if leaf[0, 0].nbytes < _WORTH_PACKING:
            return leaf
        axis, depth = _stacking(leaf)
        stacks = np.moveaxis(leaf, 2 + axis, 2)
        same = stacks[1:, :, :-depth] == stacks[:-1, :, depth:]
        shifted = same.all(axis=tuple(range(2, same.ndim)))
        frames, wholes = stacks[1:, :, -depth:][shifted], stacks[1:][~shifted]
        return _NewFrames(leaf[0] if self._is_first else None, axis, depth, shifted, frames, wholes)


class FrameReceiver:
    def __init__(self) -> None:
        self._last: Tree = None

    def unpack(self, rollout: Rollout) -> Rollout:
        packed = rollout.observations
        whole = batches.each_leaf(_unpack, packed, packed if self._last is None else self._last)
        self._last = batches.each_leaf(lambda leaf: leaf[-1].copy(), whole)
        return rollout._replace(observations=whole)


def _stacking(leaf: np.ndarray) -> tuple[int, int]:
    """The axis and the depth that save the most on a few steps, spread over the rollout.

    Frames are stacked along a new first axis, or joined as grey or colour channels at either end.
    """
    length, width = leaf.shape[:2]
    steps = [(i * (length - 1) // _SAMPLES, i % width) for i in range(_SAMPLES)]
    saved = {}
    for axis in 0, leaf.ndim - 3:
        stacks = np.moveaxis(leaf, 2 + axis, 2)
        for depth in 1, 3:
            pairs = [(stacks[t + 1, i, :-depth], stacks[t, i, depth:]) for t, i in steps]
            saved[axis, depth] = sum(starmap(np.array_equal, pairs)) * (1 - depth / stacks.shape[2])
    return max(saved, key=saved.__getitem__)


def _unpack(packed: Any, last: Any) -> np.ndarray:
    if not isinstance(packed, _NewFrames):
        return packed
    first, depth = last if packed.first is None else packed.first, packed.depth
    leaf = np.empty((len(packed.shifted) + 1, *first.shape), first.dtype)
    leaf[0] = first
    stacks = np.moveaxis(leaf, 2 + packed.axis, 2)
    stacks[1:, :, -depth:][packed.shifted] = packed.frames
    stacks[1:][~packed.shifted] = packed.wholes
    for t, shifted in enumerate(packed.shifted):
        stacks[t + 1, shifted, :-depth] = stacks[t, shifted, depth:]
    return leaf
