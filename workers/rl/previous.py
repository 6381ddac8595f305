"""The previous action and reward as part of the observation, for algorithms that use them."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def space_with_previous(observations: gym.Space, actions: gym.Space) -> spaces.Dict:
    reward = spaces.Box(-1, 1, ())
    parts = ("observation", observations), ("previous_action", actions), ("previous_reward", reward)
    return spaces.Dict(list(parts))


def no_action(space: Any) -> Any:
    """What stands for the action before an episode's first."""
    if isinstance(space, spaces.Box):
        return np.clip(np.zeros(space.shape, space.dtype), space.low, space.high)
    return (np.zeros(space.shape, space.dtype) + getattr(space, "start", 0)).astype(space.dtype)


class WithPrevious(gym.Wrapper):
    """The reward that the policy sees is clipped to ±1. The one that it learns from is not."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.observation_space = space_with_previous(env.observation_space, env.action_space)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return with_previous(observation, no_action(self.action_space), 0.0), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        clipped = min(1.0, max(-1.0, float(reward)))
        return with_previous(observation, action, clipped), reward, terminated, truncated, info


def with_previous(observation: Any, action: Any, reward: Any) -> dict[str, Any]:
    return {"observation": observation, "previous_action": action, "previous_reward": reward}
