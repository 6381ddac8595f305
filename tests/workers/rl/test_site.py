"""A PPO site's trainer, driven by hand."""

import math

import numpy as np
import pytest

from driftsync.common.pickling import pickled
from driftsync.protocol.safe_functions import Zone
from driftsync.workers.envs.recipes import Recipe
from driftsync.workers.rl.ppo import PPOTrainer
from driftsync.workers.rl.settings import PPOSettings
from driftsync.workers.rl.site import LOCAL_LISTENERS, RolloutFeed

from .helpers import Counting, agent_for

SETTINGS = PPOSettings(steps=10**9, n_envs=2, unroll=4, epochs=3, minibatches=1)
ACTIONS = []


class Recorded(Counting):
    def step(self, action):
        ACTIONS.append(int(action))
        return super().step(action)


@pytest.fixture
def trainer(monkeypatch):
    ACTIONS.clear()
    monkeypatch.setitem(LOCAL_LISTENERS, "topic", [].extend)
    recipe = pickled(Recipe(Recorded), "the environment")
    trainer = PPOTrainer(agent_for(), recipe, SETTINGS, "cpu", "topic")
    begin(trainer, trainer.initial_state())
    yield trainer
    trainer.close()


def begin(trainer, estimate):
    zone = Zone("ball", estimate, 0.1, 0, trainer.weights)
    trainer.begin_round(zone, estimate, None, 0, 2)
    return zone


def always(action):
    agent = agent_for()
    agent.network.outputs[-1].bias.data[action] = 100
    return agent.get_state()


def blocks(position=None):
    return [segment.block for segment in RolloutFeed(0, 2, SETTINGS).segments(position, None)]


def test_a_site_returns_after_each_step_and_collects_nothing_ahead(trainer):
    calls = []
    for block in blocks():
        done = 0
        while done < len(block):
            before = len(ACTIONS)
            learnt = trainer.train(block, done, len(block), math.inf)[0]
            calls.append((len(ACTIONS) - before, learnt))
            done += learnt
    assert calls == ([(2, 0)] * 4 + [(0, 1)] * 3) * 2


def test_a_new_estimate_takes_the_very_next_step(trainer):
    block = blocks()[0]
    for action in 2, 0, 1:
        begin(trainer, always(action))
        trainer.train(block, 0, 3, math.inf)
    assert ACTIONS == [2, 2, 0, 0, 1, 1]


def test_learning_goes_on_from_a_new_estimate_and_phi_is_of_the_drift_from_it(trainer):
    block = blocks()[0]
    for _ in range(5):
        trainer.train(block, 0, 3, 0.0)
    zone = begin(trainer, always(1))
    phi = trainer.train(block, 1, 3, 0.0).phi
    length = np.linalg.norm((trainer.get_state() - zone.estimate)[: trainer.weights])
    assert 0 < length < 1
    assert phi == pytest.approx(length - zone.radius)


@pytest.mark.parametrize(
    ("position", "bounds"),
    [(None, [[0, 8, 8, 8]] * 2), ((0, 2), [[8, 8], [0, 8, 8, 8]]), ((0, 3), [[0, 8, 8, 8]])],
)
def test_a_rollouts_steps_count_once_wherever_a_site_starts(position, bounds):
    assert [block.bounds.tolist() for block in blocks(position)] == bounds


def test_running_ahead_leaves_no_variance_negative(trainer):
    estimate = trainer.initial_state()
    ahead = estimate.copy()
    ahead[-7:-3] = -3, 4, -0.5, 2  # two means, and their variances
    trainer.begin_round(Zone("ball", estimate, 0.1, 0, trainer.weights), ahead, None, 0, 2)
    assert trainer.get_state()[-7:-3].tolist() == [-3, 4, 1, 2]
