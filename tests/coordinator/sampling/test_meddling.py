"""What a sampler does when its tasks or its fleet are changed behind its back."""

import numpy as np
import pytest

from driftsync.coordinator import EnvError, EpisodeSampler


def rest(observations, params):
    return np.zeros((len(observations), 2))


@pytest.fixture
def sampler():
    with EpisodeSampler("driftsync/Goal-v0", 2, backend="inline") as sampler:
        yield sampler


def test_a_task_is_kept_as_it_was_given(sampler):
    task = {"goal": (1, 1)}
    sampler.reset_task(task)
    before = sampler.sample(rest, 2)
    task["goal"] = (0, 0)
    sampler.fleet.rebuild(0)
    assert sampler.sample(rest, 2).total_rewards.tolist() == before.total_rewards.tolist()
    assert before.tasks == [{"goal": (1, 1)}] * 2


def test_the_tasks_that_were_accepted_before_a_failure_are_recorded(sampler):
    with pytest.raises(EnvError, match="environment 1"):
        sampler.reset_tasks([{"goal": (1, 1)}, {"gaol": 1}])
    assert sampler.sample(rest, 2).tasks == [{"goal": (1, 1)}, None]


def test_an_unroll_starts_afresh_after_the_fleet_has_moved(sampler):
    sampler.unroll(rest, 3, seed=0)
    assert not sampler.unroll(rest, 3).starts[0].any()
    sampler.fleet.reset(seed=50)
    assert sampler.unroll(rest, 3).starts[0].all()


def test_paused_environments_are_not_played(sampler):
    sampler.fleet.pause([1])
    with pytest.raises(ValueError, match="resume"):
        sampler.sample(rest, 2)
