"""Privileged state, kept beside what the policy sees."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym

from ..sampling import SIDE, hook

Side = str | Sequence[str] | Callable[[gym.Env], Any]


class SideObservation(gym.Wrapper):
    """Adds ``info["side_observation"]`` to every reset and step.

    ``source`` is a function of the environment, the name of one of its methods or attributes, or
    a list of keys, which are then taken out of its Dict observation.
    """

    def __init__(self, env: gym.Env, source: Side) -> None:
        super().__init__(env)
        self._source = source
        self._keys: list[str] = []
        if isinstance(source, str):
            hook(env, source)
        elif not callable(source):
            self._keys, space = list(source), env.observation_space
            if not isinstance(space, gym.spaces.Dict) or not set() < set(source) < set(space):
                raise ValueError(f"{self._keys} must be some of the keys of {space}, and not all")
            shown = [(key, part) for key, part in space.items() if key not in self._keys]
            self.observation_space = gym.spaces.Dict(shown)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        return self._split(*self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        observation, info = self._split(observation, info)
        return observation, reward, terminated, truncated, info

    def _split(self, observation: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        if isinstance(self._source, str):
            side = self.env.get_wrapper_attr(self._source)
            side = side() if callable(side) else side
        elif callable(self._source):
            side = self._source(self.env)
        else:
            side = {key: observation[key] for key in self._keys}
            observation = {key: part for key, part in observation.items() if key not in side}
        return observation, {**info, SIDE: side}
