"""The action mask as part of the observation, so that it goes wherever that goes in training."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
from gymnasium import spaces

from ..envs import masks

#: A masked action's output. Its probability is exactly 0, and unlike −inf it gives no NaN entropy.
MASKED = -1e30


def space_with_mask(observations: gym.Space, actions: gym.Space) -> spaces.Dict:
    size = sum(masks.choice_counts(actions) or ())
    return spaces.Dict([("observation", observations), (masks.MASK, spaces.MultiBinary(size))])


class WithActionMask(gym.Wrapper):
    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.observation_space = space_with_mask(env.observation_space, env.action_space)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._with_mask(observation, info, False), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        seen = self._with_mask(observation, info, terminated or truncated)
        return seen, reward, terminated, truncated, info

    def _with_mask(self, observation: Any, info: dict[str, Any], ended: bool) -> dict[str, Any]:
        mask = masks.flat_mask(self.action_space, masks.given_mask(self.env, info), ended=ended)
        return {"observation": observation, masks.MASK: mask}
