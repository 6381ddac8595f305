"""The forms that resets and steps take: their arguments, and their results."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode

from ...workers.envs import batches
from ...workers.envs.slot import Step
from ...workers.envs.step_batch import OUTCOME, StepBatch

Autoreset = AutoresetMode | str | bool

STEP_OPERATIONS = {
    AutoresetMode.NEXT_STEP: "step_next",
    AutoresetMode.SAME_STEP: "step_same",
    AutoresetMode.DISABLED: "step_only",
}


class Steps(NamedTuple):
    """One step of each of several environments. Their spaces may differ, so nothing is stacked."""

    observations: list[Any]
    rewards: np.ndarray
    terminations: np.ndarray
    truncations: np.ndarray
    infos: list[dict[str, Any]]


def autoreset_mode(mode: Autoreset) -> AutoresetMode:
    if isinstance(mode, bool):
        return AutoresetMode.SAME_STEP if mode else AutoresetMode.DISABLED
    try:
        return AutoresetMode(mode)
    except ValueError:
        names = ", ".join(repr(known.value) for known in AutoresetMode)
        raise ValueError(f"the autoreset mode must be one of {names}, got {mode!r}") from None


def seeds(seed: Any, indices: Sequence[int]) -> list[int | None]:
    """A seed for each environment. For a single number, that is the number plus the index."""
    if seed is None:
        return [None] * len(indices)
    if isinstance(seed, Integral):
        return [int(seed) + index for index in indices]
    each = list(seed) if isinstance(seed, Iterable) else [seed]
    if not all(one is None or isinstance(one, Integral) for one in each):
        raise TypeError(f"seed must be a whole number, or a list of them, got {seed!r}")
    batches.one_each(each, len(indices), "a seed")
    return [None if one is None else int(one) for one in each]


def checked_mask(mask: Any, n: int) -> np.ndarray:
    must = "`options['reset_mask']` must"
    if not isinstance(mask, np.ndarray):
        raise TypeError(f"{must} be a numpy array, got {type(mask)}")
    if mask.shape != (n,):
        raise ValueError(f"{must} have shape `({n},)`, got {mask.shape}")
    if mask.dtype != np.bool_:
        raise TypeError(f"{must} have `dtype=np.bool_`, got {mask.dtype}")
    if not mask.any():
        raise ValueError(
            f"{must} contain a boolean array with at least one True value, got reset_mask={mask}"
        )
    return mask


def action_rows(actions: Any, n: int) -> batches.Tree:
    """An action for each of ``n`` environments, as a numeric array or else as a list."""
    if type(actions) is not np.ndarray or not actions.ndim or actions.dtype.hasobject:
        if isinstance(actions, str | Mapping) or not np.iterable(actions):
            raise TypeError(f"expected a list with an action for each environment, got {actions!r}")
        actions = list(actions)
    return batches.one_each(actions, n, "an action")


def each_step(parts: Iterable[StepBatch]) -> Iterator[tuple[int, Step]]:
    """Each environment's index, and its step with a copy of the observation."""
    for part in parts:
        own = batches.each_leaf(lambda leaf: leaf.copy(), part.observations)
        outcomes = np.frombuffer(part.outcomes, OUTCOME).tolist()
        rows = part.indices, batches.rows(own, len(outcomes)), outcomes, part.each_info()
        for index, seen, (reward, terminated, truncated), info in zip(*rows, strict=True):
            yield index, (seen, reward, terminated, truncated, info)


def gathered(steps: Sequence[Step]) -> Steps:
    observations, rewards, terminations, truncations, infos = (
        zip(*steps, strict=True) if steps else [()] * 5
    )
    return Steps(
        list(observations),
        np.array(rewards, np.float64),
        np.array(terminations, np.bool_),
        np.array(truncations, np.bool_),
        list(infos),
    )
