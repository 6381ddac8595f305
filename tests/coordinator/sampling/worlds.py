"""Small environments and policies, and the plain loop that the sampler must agree with."""

import os
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from driftsync.coordinator import EpisodeSampler
from tests.clusters import eventually

PARAMS = np.array([0.5, -0.25])


def inline(env, n_envs=3, **options):
    return EpisodeSampler(env, n_envs, backend="inline", **{"n_hosts": 2} | options)


class Walk(gym.Env):
    """Random lengths and both endings. It reuses its observation and its info."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Box(-np.inf, np.inf, (), np.float64)

    def __init__(self, lengths=(1, 2, 5, 9)):
        self.lengths, self.goal = lengths, 0.0
        self.place = np.zeros(2)
        self.info = {"place": self.place}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place[:] = self.np_random.normal(size=2)
        self.left = int(self.np_random.choice(self.lengths))
        return self.place, {}

    def step(self, action):
        self.place += self.np_random.normal(size=2) + action
        self.left -= 1
        ended, high = self.left == 0, bool(self.place[1] > 0)
        reward = -abs(self.place[0] - self.goal)
        return self.place, reward, ended and high, ended and not high, self.info


class Goals(Walk):
    def sample_tasks(self, n, scale=1):
        return (scale * self.np_random.random(n)).tolist()

    def reset_task(self, task):
        self.goal = float(task)


class Trap(Goals):
    """Notes its seeds. The first episode with the ``fatal`` one crashes, hangs or dawdles."""

    def __init__(self, folder, fatal, how):
        super().__init__()
        self.folder, self.fatal, self.how = folder, fatal, how

    def reset(self, *, seed=None, options=None):
        with (self.folder / "seeds").open("a") as file:
            print(seed, file=file)
        self.doomed = seed == self.fatal and not (self.folder / "sprung").exists()
        return super().reset(seed=seed)

    def step(self, action):
        if not self.doomed:
            return super().step(action)
        (self.folder / "sprung").touch()
        if self.how == "crash":
            os._exit(1)
        if self.how == "hang":
            eventually((self.folder / "go").exists)
        time.sleep(0.01)
        return self.place, 0.0, False, False, {}


class Mixed(gym.Env):
    """Observes random values of a space, and reports its action."""

    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        ended = self.np_random.random() < 0.4
        return self.observation_space.sample(), 1.0, ended, False, {"action": action}


class Duel(gym.Env):
    """Each player sees the other's last move, and the higher move wins the difference."""

    observation_space = action_space = spaces.Tuple([spaces.Discrete(9)] * 2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 3
        return (0, 1), {}

    def step(self, action):
        self.left -= 1
        return action[::-1], action[0] - action[1], not self.left, False, {}


def linear(observations, params):
    return observations[:, 0] * params[0] + observations[:, 1] * params[1]


def noisy(observations, params, rngs):
    noise = np.array([rng.normal() for rng in rngs])
    return linear(observations, params) + noise, {"noise": noise}


def recurrent(observations, params, state):
    state *= 0.5
    state += linear(observations, params)
    return state, {"state": state, "double": 2 * state}


def plain(env, seed, policy=linear, params=PARAMS):
    """One episode, as a dict of the fields of an `Episode`."""
    keywords = {
        noisy: {"rngs": [np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(0,)))]},
        recurrent: {"state": np.ones(1)},
    }.get(policy, {})
    seen, steps, ended = env.reset(seed=seed)[0].copy(), [], False
    while not ended:
        answer = policy(seen[None], params, **keywords)
        action = (answer[0] if isinstance(answer, tuple) else answer)[0]
        after, reward, terminated, truncated, _ = env.step(action)
        steps.append((seen, action, reward, {"place": after.copy()}))
        seen, ended = after.copy(), terminated or truncated
    names = "observations", "actions", "rewards", "infos"
    fields = dict(zip(names, map(list, zip(*steps, strict=True)), strict=True))
    ending = {"final_observation": seen, "terminated": terminated, "truncated": truncated}
    return fields | ending | {"seed": seed, "length": len(steps)}


def assert_plain(episodes, seeds, policy=linear, params=PARAMS, goals=(0.0,)):
    assert len(episodes) == len(seeds)
    for j, (episode, seed) in enumerate(zip(episodes, seeds, strict=True)):
        env = Goals()
        env.reset_task(goals[j % len(goals)])
        expected = plain(env, seed, policy, params)
        np.testing.assert_equal({name: getattr(episode, name) for name in expected}, expected)
