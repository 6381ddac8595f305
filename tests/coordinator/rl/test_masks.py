"""A masked action is never played."""

import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import find_highest_version

from driftsync.coordinator import EpisodeSampler, load_policy, train_policy
from driftsync.workers.envs.masks import flat_mask

from .simple_envs import TINY, Doors, Noise
from .team_envs import FORMS, train


@pytest.mark.parametrize(("form", "by_method"), [*zip(FORMS, [False, True] * 2, strict=True)])
def test_each_algorithm_learns_among_the_allowed_actions(client, form, by_method):
    options = {"steps": 30_000, "eval_every": 500, "target_return": 3, "learning_rate": 0.01}
    options |= {"gamma": 0.1} | ({"lstm": 4} if form == "impala" else {})
    policy = train(form, client, partial(Doors, by_method), **options)
    assert policy.masked
    assert policy.report.reached_target
    assert len(policy.evaluate(20, deterministic=False)) == 20


def test_a_stored_policy_obeys_masks_however_it_is_called(tmp_path):
    train_policy(Doors, steps=64, out=tmp_path, **TINY)
    train_policy(Doors, steps=128, out=tmp_path, resume=True, backend="simulator")
    policy = pickle.loads(pickle.dumps(load_policy(tmp_path)))
    assert [policy([0], action_mask=mask) for mask in np.eye(4)] == [1, 2, 3, 4]
    drawn = policy(np.zeros((200, 1)), action_mask=[[0, 1, 1, 0]] * 200, deterministic=False)
    assert set(drawn.tolist()) == {2, 3}
    with EpisodeSampler(partial(Doors, True), 2, backend="inline") as sampler:
        for run_on in "hosts", "caller":
            assert sampler.sample(policy, 9, run_on=run_on).lengths.tolist() == [3] * 9
    with pytest.warns(RuntimeWarning, match="pass action_mask="):
        policy([0])
    with pytest.raises(ValueError, match="an action mask for each of 2"):
        policy([[0], [0]], action_mask=[1, 1, 0, 0])


def test_masks_can_be_turned_off():
    with pytest.raises(Exception, match="that door is locked"):
        train_policy(Doors, steps=64, action_masks=False, **TINY)


@pytest.mark.parametrize(
    ("space", "mask", "allowed"),
    [
        (spaces.MultiDiscrete([2, 3]), (np.int8([0, 1]), np.int8([1, 0, 1])), [0, 1, 1, 0, 1]),
        (spaces.MultiDiscrete([2, 3]), [False, True, True, False, True], [0, 1, 1, 0, 1]),
        (spaces.MultiBinary(3), np.int8([0, 1, 2]), [1, 0, 0, 1, 1, 1]),
        (spaces.MultiBinary(2), [1, 0, 1, 1], [1, 0, 1, 1]),
    ],
)
def test_gymnasiums_masks_and_flat_ones_mean_the_same(space, mask, allowed):
    assert flat_mask(space, mask).tolist() == allowed


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ([1, 1, 0, 0], "allows no action"),
        ([1, 1, 1], "must have 4 values of 0 or 1"),
        ([0, -np.inf, 0, 0], "must have 4 values of 0 or 1"),
        (None, "is missing"),
    ],
)
def test_a_mask_that_makes_no_sense_is_refused(mask, message):
    with pytest.raises(ValueError, match=message):
        flat_mask(spaces.MultiDiscrete([2, 2]), mask)


def test_masks_hold_in_evaluation_though_training_had_none():
    unlocked = partial(Noise, Doors.observation_space, Doors.action_space)
    policy = train_policy(unlocked, steps=32, eval_env=Doors, **TINY)
    assert not policy.masked
    assert policy.evaluate(20, Doors).lengths.tolist() == [3] * 20
    with pytest.warns(RuntimeWarning, match="eval_env has none"):
        train_policy(Doors, steps=32, eval_env=unlocked, **TINY)


def test_the_masks_of_an_environment_whose_actions_a_wrapper_replaces_are_ignored_aloud():
    def moves_only():
        taxi = gym.make(f"Taxi-v{find_highest_version(None, 'Taxi')}", max_episode_steps=3)
        return gym.wrappers.TransformAction(taxi, int, spaces.Discrete(4))

    with pytest.warns(RuntimeWarning, match="action masks are ignored: .* must have 4 values"):
        assert not train_policy(moves_only, steps=32, **TINY).masked
