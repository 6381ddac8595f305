"""Hosts whose workers are retired, and infos whose keys come late."""

import threading
from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from distributed import Client

from driftsync.coordinator import (
    DaskVectorEnv,
    EnvCrashError,
    EnvFleet,
    Episodes,
    EpisodeSampler,
)
from tests.clusters import eventually, local_cluster
from tests.coordinator.envs.fleet_envs import Foreseeing, Hooked, Locked, Tally, numbered


@pytest.fixture(scope="module")
def elastic():
    with local_cluster(0) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def replenish(client):
    """Two workers, in place of those that were retired."""
    alive = set(client.run(lambda dask_worker: dask_worker.name).values())
    client.cluster.sync(client.cluster.scale_down, set(client.cluster.worker_spec) - alive)
    client.cluster.scale(2)
    client.wait_for_workers(2)


@pytest.fixture
def two(elastic):
    replenish(elastic)
    return elastic


def test_environments_go_on_in_mid_episode_when_their_worker_is_retired(two):
    makers = [lambda: gym.make("CartPole-v1")] * 4
    oracle, random = gym.vector.SyncVectorEnv(makers), np.random.default_rng(0)
    with DaskVectorEnv(makers, client=two) as envs:
        np.testing.assert_array_equal(envs.reset(seed=0)[0], oracle.reset(seed=0)[0])
        leaving = envs.fleet.workers[0]
        retiring = threading.Thread(target=two.retire_workers, args=[[leaving]])
        steps_to_go = 100
        retiring.start()
        while steps_to_go := steps_to_go - (leaving not in envs.fleet.workers):
            actions = random.integers(2, size=4)
            np.testing.assert_equal(envs.step(actions), oracle.step(actions))
        retiring.join()
        assert envs.fleet.restarts == [0] * 4


def test_an_idle_fleet_moves_with_a_pending_step_and_spreads_out_again(two):
    with EnvFleet(numbered, 4, client=two, isolation="process") as fleet:
        fleet.reset()
        fleet.set_attr("length", 3)
        fleet.step([1] * 4)
        two.retire_workers([fleet.workers[0]])
        fleet.send([1] * 4)
        assert fleet.receive().observations == [2, 12, 22, 32]
        assert len(set(fleet.workers)) == 1
        replenish(two)
        eventually(lambda: fleet.observe() and len(set(fleet.workers)) == 2, 15)
        steps = fleet.step([1] * 4)
        assert (steps.observations, steps.terminations.all()) == ([3, 13, 23, 33], True)


@pytest.mark.parametrize("on_failure", ["raise", "restart"])
def test_an_environment_with_no_snapshot_is_lost_alone_and_uses_up_no_restart(two, on_failure):
    options = {"client": two, "n_hosts": 1, "on_failure": on_failure, "max_restarts": 0}
    with EnvFleet([Tally, Locked], **options) as fleet:
        fleet.reset()
        fleet.step([1, 1])
        two.retire_workers([fleet.workers[0]])
        if on_failure == "raise":
            with pytest.raises(EnvCrashError, match=r"environment 1: .* retired, and no snapshot"):
                fleet.step([1, 1])
            assert fleet.observe(0) == 2
        else:
            steps = fleet.step([1, 1])
            assert (steps.observations, steps.truncations.tolist()) == ([2, 0], [False, True])
        assert fleet.restarts == [0, 0]


class Farsighted(Hooked):
    """It has hooks for its state, and keeps its own simulated steps."""

    simulate, reset_simulation, ahead = Foreseeing.simulate, Foreseeing.reset_simulation, 0


def test_attributes_and_simulated_steps_move_too_or_else_an_error_says_so(two):
    with EnvFleet([Tally, Farsighted], client=two, n_hosts=1) as fleet:
        fleet.reset()
        fleet.set_attr("length", 1)
        fleet.simulate([5, 5])
        two.retire_workers([fleet.workers[0]])
        assert fleet.simulate(5, 0)[0] == 10
        with pytest.raises(ValueError, match="rewound its simulated steps"):
            fleet.simulate(5, 1)
        assert fleet.step([1, 1]).terminations.all()


def test_the_last_worker_can_be_retired_and_its_snapshots_wait_for_the_next(two):
    with EnvFleet(numbered, 2, client=two, n_hosts=1, startup_timeout=1) as fleet:
        fleet.reset()
        fleet.step([1, 1])
        two.retire_workers(list(two.nthreads().keys() - set(fleet.workers)))
        assert list(two.retire_workers(fleet.workers[:1])) == fleet.workers[:1]
        with pytest.raises(EnvCrashError, match="no new host could start"):
            fleet.step([1, 1])
        replenish(two)
        object.__setattr__(fleet._settings, "startup_timeout", 60)
        assert fleet.step([1, 1]).observations == [2, 12]


def test_a_sampler_plays_the_same_episodes_through_a_retirement(two, tmp_path):
    def policy(observations, params):
        if (params / "hold").exists():
            (params / "playing").touch()
            threading.Event().wait(0.01)
        return (observations[:, 2] > 0).astype(int)

    def retire():
        eventually((tmp_path / "playing").exists)
        two.retire_workers([sampler.fleet.workers[0]])
        (tmp_path / "hold").unlink()

    with EpisodeSampler("CartPole-v1", 4, two, max_restarts=0) as sampler:
        expected = sampler.sample(policy, 40, params=tmp_path, seed=0)
        (tmp_path / "hold").touch()
        (retiring := threading.Thread(target=retire)).start()
        episodes = sampler.sample(policy, 40, params=tmp_path, seed=0)
        retiring.join()
        assert len(set(sampler.fleet.workers)) == 1
    np.testing.assert_array_equal(episodes.observations, expected.observations)


class Late(Tally):
    """From its third episode on, its infos have one more key."""

    def __init__(self, key):
        super().__init__(length=3)
        self.key = key

    def reset(self, **options):
        observation, _ = super().reset(**options)
        return observation, self.info()

    def step(self, action):
        return *super().step(action)[:4], self.info()

    def info(self):
        return {"steps": self.steps} | ({self.key: 0.5} if self.episodes > 2 else {})


def test_a_late_info_key_arrives_in_a_vector_environment(client):
    makers = [lambda: Late("late")] * 4
    oracle, seen = gym.vector.SyncVectorEnv(makers), Counter()
    with DaskVectorEnv(makers, client=client) as envs:
        envs.reset(), oracle.reset()
        for _ in range(12):
            infos = envs.step(np.ones(4, int))[4]
            np.testing.assert_equal(infos, oracle.step(np.ones(4, int))[4])
            seen.update(infos.keys())
    assert 0 < seen["late"] < seen["steps"]


@pytest.mark.parametrize("key", ["late", "side_observation"])
def test_a_late_info_key_arrives_in_episodes_and_unrolls(client, key, tmp_path):
    def policy(observations, params):
        return np.ones(len(observations), int)

    expected = [[None] * 3] * 2 + [[0.5] * 3] * 2
    with EpisodeSampler(lambda: Late(key), 1, client) as sampler:
        sampler.sample(policy, 4).save(tmp_path / "episodes.npz")
    infos = Episodes.load(tmp_path / "episodes.npz").infos
    assert [[info.get(key) for info in episode] for episode in infos] == expected
    with EpisodeSampler(lambda: Late(key), 1, client) as sampler:
        (infos,) = sampler.unroll(policy, 12).infos
    assert [info.get(key) for info in infos] == np.ravel(expected).tolist()
