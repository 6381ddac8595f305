"""Taking one action for several steps."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np

from .checks import positive


def add_reward(total: Any, reward: Any) -> Any:
    """A two-player environment may pay a pair."""
    several = isinstance(reward, tuple | list | np.ndarray) and np.size(reward) > 1
    return total + (np.asarray(reward, float) if several else float(np.asarray(reward).item()))


class ActionRepeat(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Take each action ``repeat`` times or until the episode ends, and sum the rewards."""

    def __init__(self, env: gym.Env, repeat: int) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, repeat=repeat)
        gym.Wrapper.__init__(self, env)
        self.repeat = positive("repeat", repeat)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(self.repeat):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total = add_reward(total, reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info
