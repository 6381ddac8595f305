"""Action masks: where an environment gives them, and the one form that policies get.

That form is a boolean for each option of each choice, in turn. A bit of a MultiBinary is a choice
between 0 and 1.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import Space, spaces

#: The key of an info, and the method that stands in for it.
MASK, _METHOD = "action_mask", "action_masks"


def choice_counts(space: Space) -> list[int] | None:
    """The number of options of each choice in an action, or None if it isn't made of choices."""
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.ravel().tolist()
    return [2] * math.prod(space.shape) if isinstance(space, spaces.MultiBinary) else None


def given_mask(env: gym.Env, info: Mapping[str, Any]) -> Any:
    """The mask as the environment gives it after this info, or None."""
    if (mask := info.get(MASK)) is None and env.has_wrapper_attr(_METHOD):
        return method() if callable(method := env.get_wrapper_attr(_METHOD)) else None
    return mask


def first_mask(env: gym.Env) -> Any:
    """The mask after a reset, if the environment has actions that can be masked, and masks them."""
    return given_mask(env, env.reset()[1]) if choice_counts(env.action_space) else None


def flat_mask(space: Space, mask: Any, *, ended: bool = False) -> np.ndarray:
    """One environment's mask, checked. It may allow nothing once the episode has ``ended``."""
    if (counts := choice_counts(space)) is None:
        raise ValueError(f"actions of {space} can't be masked")
    if mask is None and not ended:
        raise ValueError(f"the action mask is missing: give info[{MASK!r}] at every step")
    values = np.ones(sum(counts)) if mask is None else _flattened(mask)
    if isinstance(space, spaces.MultiBinary) and len(values) == len(counts):
        # As in Gymnasium's `sample`, a bit is fixed by a 0 or a 1, and left free by a 2.
        values = np.stack([values != 1, values != 0], 1).ravel()
    allowed = values == 1
    if len(values) != sum(counts) or (allowed != values).any():
        raise ValueError(
            f"an action mask for {space} must have {sum(counts)} values of 0 or 1, got {mask!r}"
        )
    if np.logical_or.reduceat(allowed, np.cumsum([0, *counts[:-1]])).all():
        return allowed
    if ended:
        return np.ones_like(allowed)
    raise ValueError(f"the action mask allows no action, though the episode goes on: {mask!r}")


def _flattened(mask: Any) -> np.ndarray:
    """Gymnasium's masks for a MultiDiscrete are nested tuples of arrays of different lengths."""
    if isinstance(mask, tuple | list) and mask and np.iterable(mask[0]):
        return np.concatenate([_flattened(part) for part in mask])
    return np.ravel(mask)
