"""Stands for a user's own module. Stored samples name what is here, so none of it may change."""

import gymnasium as gym
import numpy as np
from torch import nn


class Mean:
    """A learner that moves towards the mean of its batches."""

    def __init__(self):
        self.state = np.zeros(1)

    def get_state(self):
        return self.state

    def set_state(self, state):
        self.state = state

    def learn(self, batch):
        self.state = (self.state + np.mean(batch)) / 2


def ones():
    return [np.ones((4, 1))] * 3


def box(drift, estimate, radius):
    return np.abs(drift).max() - radius


class Small(nn.Module):
    def __init__(self, space, n_outputs, width=32):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(space.shape[0], width), nn.Tanh())
        self.outputs, self.value = nn.Linear(width, n_outputs), nn.Linear(width, 1)

    def forward(self, observations):
        features = self.body(observations)
        return self.outputs(features), self.value(features).squeeze(-1)


class Counter(gym.Env):
    """Sums its actions, and shows the sum as a number and in a small image."""

    def __init__(self):
        self.action_space = gym.spaces.Discrete(3)
        self.observation_space = gym.spaces.Dict(
            image=gym.spaces.Box(0, 255, (2, 2, 3), np.uint8),
            total=gym.spaces.Box(0, 255, (1,), np.uint8),
            secret=gym.spaces.Discrete(2),
        )
        self.total = 0

    def reset(self, *, seed=None, options=None):
        self.total = 0
        return self._observe(), {}

    def step(self, action):
        self.total += int(action)
        return self._observe(), float(action), False, False, {}

    def _observe(self):
        image = (20 * np.arange(12) + self.total).astype(np.uint8).reshape(2, 2, 3)
        return {"image": image, "total": np.array([self.total], np.uint8), "secret": self.total % 2}


def corner(image):
    return image[-1:, -1:]
