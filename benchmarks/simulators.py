"""The environments that the benchmarks step. It imports little, since many processes load it."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle, islice
from multiprocessing.connection import Connection
from typing import Any

import gymnasium as gym
import numpy as np


class Computing(gym.Env):
    """Each step keeps a core busy for ``seconds`` of its own CPU time."""

    observation_space = gym.spaces.Box(-1, 1, (8,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, seconds: float = 0.001) -> None:
        self.seconds = seconds

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        return np.zeros(8, np.float32), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        end = time.thread_time() + self.seconds
        while time.thread_time() < end:
            sum(range(200))
        return np.zeros(8, np.float32), 1.0, False, False, {}


def factory(name: str) -> Callable[[], gym.Env]:
    if name == "1 ms":
        return Computing
    return partial(gym.make, f"ale_py:{name}" if name.startswith("ALE/") else name)


def random_actions(space: gym.Space, steps: int = 1000) -> list[Any]:
    space.seed(0)
    return [space.sample() for _ in range(steps)]


def play(envs: Any, actions: list[Any], steps: int | None = None) -> None:
    """By default each action is played once."""
    for batch in islice(cycle(actions), steps or len(actions)):
        envs.step(batch)


def play_on_demand(name: str, n: int, pipe: Connection) -> None:
    """One of the independent processes that set the limit."""
    envs = gym.vector.SyncVectorEnv([factory(name)] * n)
    envs.reset(seed=0)
    actions = random_actions(envs.action_space)
    while steps := pipe.recv():
        play(envs, actions, steps)
        pipe.send(None)


def small_policy(observations: np.ndarray, params: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    return (np.tanh(observations @ params[0]) @ params[1]).argmax(axis=1)


def blind_cartpole() -> gym.Env:
    """CartPole with its two velocities hidden, so that a policy needs memory."""
    env = gym.make("CartPole-v1")
    high = env.observation_space.high[::2]
    return gym.wrappers.TransformObservation(env, _positions, gym.spaces.Box(-high, high))


def pendulum_under(gravities: Sequence[float], run: int, index: int) -> gym.Env:
    """Each ``run`` of environments has the next of the gravities, which the policy can't see."""
    return gym.make("Pendulum-v1", g=gravities[index // run % len(gravities)])


def cartpole_of(lengths: Sequence[float], run: int, index: int) -> gym.Env:
    """The same for the length of CartPole's pole."""
    env = gym.make("CartPole-v1")
    core: Any = env.unwrapped
    core.length = lengths[index // run % len(lengths)]
    core.polemass_length = core.masspole * core.length
    return env


def _positions(observation: np.ndarray) -> np.ndarray:
    return observation[::2]
