"""Tiny environments and networks, importable by their paths."""

import copy

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from torch import nn

#: Settings for a run of a few gradient steps on the simulator.
TINY = {
    "backend": "simulator",
    "sites": 2,
    "n_envs": 2,
    "unroll": 8,
    "epochs": 2,
    "minibatches": 2,
    "hidden": [4],
    "eval_episodes": 2,
    "eval_every": 64,
}


class Aim(gym.Env):
    """The best action is 10 + 2x, for the x that it shows as ``centre + spread · x``."""

    action_space = spaces.Box(6, 14, (1,))
    observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, centre=0.0, spread=1.0):
        self.centre, self.spread = centre, spread

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.time += 1
        reward = -abs(float(action[0]) - 10 - 2 * self.x)
        return self.show(), reward, self.time == 4, False, {}

    def show(self):
        self.x = self.np_random.uniform(-1, 1)
        return np.float32([self.centre + self.spread * self.x])


class Noise(gym.Env):
    """Random values of any space. An episode is cut off after three steps."""

    def __init__(self, observations=None, actions=None):
        self.observation_space = copy.deepcopy(
            spaces.Box(-2, 2, (2,)) if observations is None else observations
        )
        self.action_space = spaces.Discrete(3) if actions is None else actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        is_box = isinstance(self.action_space, spaces.Box)  # which warns of a scalar
        assert self.action_space.contains(np.asarray(action) if is_box else action)
        self.time += 1
        reward = float(np.sum(action)) / 4 + self.np_random.normal()
        return self.observation_space.sample(), reward, False, self.time == 3, {}


class Doors(gym.Env):
    """Higher doors pay more. It doesn't show which are locked, and raises if one is tried."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(4, start=1)

    def __init__(self, by_method=False):
        self.by_method, self.open = by_method, np.zeros(4, np.int8)
        if by_method:
            self.action_masks = lambda: self.open

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), self.lock()

    def step(self, action):
        assert self.open[action - 1], "that door is locked"
        is_best, self.time = not self.open[action:].any(), self.time + 1
        info = self.lock()
        self.open *= self.time < 3  # at the end nothing is allowed
        return np.zeros(1, np.float32), float(is_best), False, self.time == 3, info

    def lock(self):
        self.open[:] = self.np_random.permutation([1, 1, 0, 0])
        return {} if self.by_method else {"action_mask": self.open}


class Linear(nn.Module):
    def __init__(self, space, n_outputs, bias=True):
        super().__init__()
        self.layer = nn.Linear(space.shape[0], n_outputs + 1, bias)

    def forward(self, observations):
        both = self.layer(observations)
        return both[:, 1:], both[:, 0]
