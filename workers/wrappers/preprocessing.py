"""Changing the entries of a Dict observation, flattening them, and choosing channels."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs
from gymnasium.wrappers import TransformObservation

from ..envs import find_wrapper
from .subspaces import image_space, parts, replaced


class _Entry(gym.Env):
    """Shows one entry as a whole observation, so that Gymnasium's wrappers can work on it."""

    def __init__(self, space: gym.Space, action_space: gym.Space) -> None:
        self.observation_space, self.action_space = space, action_space
        self.next_step: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self.next_step[0], {}

    def step(self, action: Any) -> Any:
        return *self.next_step, {}


class TransformKeys(gym.Wrapper, RecordConstructorArgs):
    """Pass entries of a Dict observation through their own pipelines, and the others unchanged.

    ``pipelines`` maps a key to a stage or a list of stages. A stage is an observation wrapper (its
    class, a partial of that, or an entry as in a spec's "wrappers"), a function of the value, or
    a pair of a function and the space of its results. A lone function is tried on a sample, and
    its space is a Box of the shape and the dtype that come out, as wide as that dtype.

    >>> env = gym.make("driftsync.workers.examples:driftsync/Blocks-v0")
    >>> env = TransformKeys(env, {"image": ["GrayscaleObservation", lambda grey: grey[::2, ::2]]})
    >>> env.observation_space["image"]
    Box(0, 255, (24, 24), uint8)
    """

    def __init__(self, env: gym.Env, pipelines: Mapping[str, Any]) -> None:
        RecordConstructorArgs.__init__(self, pipelines=pipelines, _disable_deepcopy=True)
        gym.Wrapper.__init__(self, env)
        if not isinstance(pipelines, Mapping):
            raise ValueError(f"pipelines must be a dict from keys to stages, got {pipelines!r}")
        self._pipelines: dict[str, tuple[_Entry, gym.Env]] = {}
        for key, space in parts(env.observation_space, pipelines).items():
            start = _Entry(space, env.action_space)
            end: gym.Env = start
            given = pipelines[key]
            several = isinstance(given, list | tuple) and not _has_space(given)
            for number, stage in enumerate(given if several else [given]):
                try:
                    end = _with_stage(end, stage)
                except Exception as error:  # whatever the user's function raises
                    raise ValueError(
                        f"stage {number} of {key!r} can't be applied to {end.observation_space} "
                        f"({type(error).__name__}: {error})"
                    ) from error
            self._pipelines[key] = start, end
        results = {key: end.observation_space for key, (_, end) in self._pipelines.items()}
        self.observation_space = replaced(env.observation_space, results)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        observation = dict(observation)
        for key, (start, end) in self._pipelines.items():
            start.next_step = observation[key], 0.0, False, False
            observation[key] = end.reset(seed=seed)[0]
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        observation = dict(observation)
        for key, (start, end) in self._pipelines.items():
            start.next_step = observation[key], reward, terminated, truncated
            observation[key] = end.step(action)[0]
        return observation, reward, terminated, truncated, info


def _has_space(stage: Any) -> bool:
    return isinstance(stage, tuple | list) and len(stage) == 2 and isinstance(stage[1], gym.Space)


def _with_stage(env: gym.Env, stage: Any) -> gym.Env:
    function, space = stage if _has_space(stage) else (stage, None)
    function = inner = find_wrapper(function)
    while isinstance(inner, partial):
        inner = inner.func
    if isinstance(inner, type) and issubclass(inner, gym.Wrapper):
        return function(env)
    source = deepcopy(env.observation_space)  # sampling would move the original's stream
    source.seed(0)
    if space is not None:
        return TransformObservation(env, partial(_call, function), space)
    with np.errstate(all="ignore"):
        result = np.asarray(function(source.sample()))
    if result.dtype.kind not in "biuf":
        raise ValueError("it gives no array of numbers, so pair it with the space of its results")
    low, high = (0, 1) if result.dtype.kind == "b" else (-np.inf, np.inf)
    if result.dtype.kind in "iu":
        low, high = np.iinfo(result.dtype).min, np.iinfo(result.dtype).max
    space = spaces.Box(low, high, result.shape, result.dtype.type)
    return TransformObservation(env, partial(_call_for, space, function), space)


def _call(function: Callable[[Any], Any], value: Any) -> Any:
    return function(deepcopy(value))  # it may work in place, on the environment's own buffer


def _call_for(space: spaces.Box, function: Callable[[Any], Any], value: Any) -> np.ndarray:
    result = np.asarray(_call(function, value), space.dtype)
    if result.shape != space.shape:
        raise ValueError(f"{function} gave the shape {space.shape} at first, now {result.shape}")
    return result


class FlattenKeys(TransformObservation):
    """Join the entries ``keys`` of a Dict observation into one vector, in that order.

    By default it takes all, in the order of the space. Each is flattened as Gymnasium does.

    >>> env = gym.make("driftsync.workers.examples:driftsync/Blocks-v0")
    >>> FlattenKeys(env, ["state"]).observation_space
    Box(0, 5, (8,), int64)
    """

    def __init__(self, env: gym.Env, keys: str | Sequence[str] | None = None) -> None:
        chosen = parts(env.observation_space, keys)
        RecordConstructorArgs.__init__(self, keys=list(chosen))
        for key, part in chosen.items():
            if not part.is_np_flattenable:
                raise ValueError(f"{key!r} has no fixed size, so it can't be flattened: {part}")
        ordered = spaces.Dict(list(chosen.items()))  # it would sort a dict
        super().__init__(env, partial(spaces.flatten, ordered), spaces.flatten_space(ordered))


class SelectChannels(TransformObservation):
    """Keep some ``channels`` of the observation, or of its entry ``key``, in the order given.

    They are numbers along ``axis``, or letters of "rgba". The axis stays even for one channel.

    >>> env = gym.make("driftsync.workers.examples:driftsync/Blocks-v0")
    >>> SelectChannels(env, "br", key="image").observation_space["image"].shape
    (48, 48, 2)
    """

    def __init__(
        self,
        env: gym.Env,
        channels: int | str | Sequence[int],
        key: str | None = None,
        axis: int = -1,
    ) -> None:
        RecordConstructorArgs.__init__(self, channels=channels, key=key, axis=axis)
        image = image_space(env.observation_space, key, (3, 4))
        if axis not in range(-len(image.shape), len(image.shape)):
            raise ValueError(f"an image of shape {image.shape} has no axis {axis!r}")
        count = image.shape[axis]
        numbers = ["rgba".find(c) for c in channels] if isinstance(channels, str) else channels
        kept = np.atleast_1d(numbers)
        if kept.dtype.kind not in "iu" or kept.ndim > 1 or not np.isin(kept, range(count)).all():
            raise ValueError(
                f"channels must be numbers from 0 to {count - 1}, or letters of "
                f"{'rgba'[:count]!r}, got {channels!r}"
            )
        take = partial(np.take, indices=kept, axis=axis)
        dtype: Any = image.dtype
        space = spaces.Box(take(image.low), take(image.high), dtype=dtype)
        if key is None:
            super().__init__(env, take, space)
        else:
            whole = replaced(env.observation_space, {key: space})
            super().__init__(env, partial(_under_key, key, take), whole)


def _under_key(key: str, function: Callable[[Any], Any], observation: Any) -> dict[str, Any]:
    return {**observation, key: function(observation[key])}
