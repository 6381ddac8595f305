"""Taking one action for several steps."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np

from ...common.settings import whole_number


def add_reward(total: Any, reward: Any) -> Any:
    """``total + reward``, as a float, or as an array if each player has a reward."""
    several = isinstance(reward, tuple | list | np.ndarray) and np.size(reward) > 1
    return total + (np.asarray(reward, float) if several else float(np.asarray(reward).item()))


class ActionRepeat(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Take each action ``repeat`` times or until the episode ends, and sum the rewards."""

    def __init__(self, env: gym.Env, repeat: int) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, repeat=repeat)
        gym.Wrapper.__init__(self, env)
        self.repeat = whole_number("repeat", repeat, 1)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(self.repeat):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total = add_reward(total, reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info
