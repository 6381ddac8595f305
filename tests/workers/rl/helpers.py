import gymnasium as gym
import numpy as np
from gymnasium import spaces

from driftsync.common.pickling import pickled
from driftsync.workers.envs.recipes import Recipe
from driftsync.workers.envs.slots import ThreadSlots
from driftsync.workers.rl.agent import Agent, Design
from driftsync.workers.rl.networks import Network
from driftsync.workers.rl.previous import WithPrevious
from driftsync.workers.rl.rollouts import Collector


class Counting(gym.Env):
    """It shows its episode and its time, in one array that it overwrites, and pays the time.

    Episodes take three steps. Even ones terminate, and odd ones are truncated.
    """

    observation_space = spaces.Box(0, np.inf, (2,))
    action_space = spaces.Discrete(3)

    def __init__(self, index):
        self.shown = np.float32([index - 1, 0])

    def reset(self, *, seed=None, options=None):
        self.shown[:] = self.shown[0] + 1, 0
        return self.shown, {}

    def step(self, action):
        self.shown[1] += 1
        episode, time = self.shown.tolist()
        ends, is_odd = time == 3, episode % 2 == 1
        return self.shown, time, ends and not is_odd, ends and is_odd, {}


def agent_for(algo="ppo", network=Network, seen=Counting.observation_space, **kwargs):
    """Its weights are random enough for actions and observations to differ in value."""
    agent = Agent(Design(algo, seen, Counting.action_space, network, {"hidden": [8], **kwargs}))
    state = agent.get_state()
    state[: agent.n_weights] = np.random.default_rng(0).normal(0, 0.4, agent.n_weights)
    agent.set_state(state)
    return agent


def collector_for(agent, n_envs=2, gamma=0.9, choose=None):

    recipe = Recipe(Counting, wrappers=(WithPrevious,) * agent.design.algorithm.sees_previous)
    slots, indices, made = ThreadSlots(), range(n_envs), pickled(recipe, "the environment")
    slots.build(indices, [(index, made, None, None, False) for index in indices])
    return Collector(lambda *call: slots.run(*call).results, indices, agent, gamma, [0], choose)


def collect(collector, n):
    for _ in range(n):
        collector.step()
    return collector.take()
