"""``vectorization_mode="vector_entry_point"``, against the vector environments themselves."""

import os

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from driftsync.coordinator import DaskVectorEnv, EnvError
from driftsync.coordinator.envs.infos import join_infos

OWN = {"vectorization_mode": "vector_entry_point"}


class Chatty(CartPoleEnv):
    def step(self, action):
        if self.np_random_seed == 666:
            os._exit(1)
        *step, _ = super().step(action)
        return *step, {"cart": {"x": self.state[0]}} if action else {}


def chatty_vector(num_envs, autoreset_mode=AutoresetMode.NEXT_STEP):
    return SyncVectorEnv([Chatty] * num_envs, autoreset_mode=autoreset_mode)


CHATTY = gym.envs.registration.EnvSpec("Chatty-v0", vector_entry_point=chatty_vector)


@pytest.mark.parametrize("sizes", [(3, 3), (2, 3)])
def test_each_host_runs_the_environments_own_vector_form(client, sizes):
    oracles = [gym.make_vec("CartPole-v1", size, max_episode_steps=12) for size in sizes]
    options = {"n_hosts": 2, "max_episode_steps": 12, **OWN}
    with DaskVectorEnv.from_id("CartPole-v1", sum(sizes), client, **options) as envs:
        assert envs.single_observation_space == oracles[0].single_observation_space
        assert envs.get_attr("num_envs") == sizes
        first = [
            one.reset(seed=seed)[0] for one, seed in zip(oracles, (7, 7 + sizes[0]), strict=True)
        ]
        np.testing.assert_equal(envs.reset(seed=7), (np.concatenate(first), {}))
        envs.set_attr("gravity", 3.0)
        for one in oracles:
            one.gravity = 3.0
        envs.action_space.seed(0)
        steps, expected = [], []
        for _ in range(30):
            steps.append(envs.step(actions := envs.action_space.sample()))
            own = map(lambda one, part: one.step(part)[:4], oracles, np.split(actions, sizes[:1]))
            expected.append((*map(np.concatenate, zip(*own, strict=True)), {}))
        np.testing.assert_equal(steps, expected)
        assert any(step[3].any() for step in steps)
        with pytest.raises(EnvError, match="invalid"):
            envs.step(np.full(sum(sizes), 5))


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_infos_and_partial_resets_are_those_of_one_large_vector_environment(mode):
    oracle, options = chatty_vector(5, mode), {"autoreset_mode": mode, "backend": "inline", **OWN}
    with DaskVectorEnv.from_id(CHATTY, 5, n_hosts=3, **options) as envs:
        assert envs.metadata["autoreset_mode"] == mode
        seeds = [5, 1, 4, 2, 3]
        np.testing.assert_equal(envs.reset(seed=seeds), oracle.reset(seed=seeds))
        oracle.action_space.seed(0)
        for step in range(40):
            actions = oracle.action_space.sample()
            ours, theirs = envs.step(actions), oracle.step(actions)
            for infos in ours[4], theirs[4]:
                infos["final_obs"] = list(infos.get("final_obs", ()))
            np.testing.assert_equal(ours, theirs)
            if step == 3:
                mask = np.array([False, False, True, False, False])
                ours, theirs = (one.reset(options={"reset_mask": mask}) for one in (envs, oracle))
                np.testing.assert_equal(ours, theirs)


@pytest.mark.parametrize(("mode", "reward"), [("NextStep", 0), ("SameStep", 1)])
def test_a_block_that_crashes_is_restarted_whole(mode, reward):
    options = {"on_failure": "restart", "isolation": "process", "backend": "inline", **OWN}
    with DaskVectorEnv.from_id(CHATTY, 4, n_hosts=2, autoreset_mode=mode, **options) as envs:
        envs.reset(seed=[0, 1, 666, 3])
        *_, truncated, infos = envs.step([0] * 4)
        assert truncated.tolist() == infos["crashed"].tolist() == [False, False, True, True]
        assert envs.step([0] * 4)[1].tolist() == [1, 1, reward, reward]


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("Acrobot-v1", OWN, "Acrobot-v1 has no vector_entry_point"),
        ("CartPole-v1", OWN | {"wrappers": [gym.Wrapper]}, "no single environments to wrap"),
        ("CartPole-v1", OWN | {"env_kwargs": {}}, "takes no observation_mode, env_kwargs"),
        ("CartPole-v1", {"vectorization_mode": "native"}, "vectorization_mode must be one of"),
    ],
)
def test_what_it_cannot_do_is_refused(env, options, message):
    with pytest.raises(ValueError, match=message):
        DaskVectorEnv.from_id(env, 2, backend="inline", **options)


def test_a_block_is_restored_from_its_snapshot_unless_that_would_lose_its_state():
    with DaskVectorEnv.from_id("CartPole-v1", 4, backend="inline", **OWN) as envs:
        envs.reset(seed=0)
        snapshot, step = envs.fleet.snapshot(), envs.step([1] * 4)
        envs.fleet.restore(snapshot)
        np.testing.assert_equal(envs.step([1] * 4), step)

    def with_a_simulator(num_envs):
        vector = gym.make_vec("CartPole-v1", num_envs)
        vector.simulator = gym.make("Hopper-v5")
        return vector

    physics = gym.envs.registration.EnvSpec("Physics-v0", vector_entry_point=with_a_simulator)
    with (
        DaskVectorEnv.from_id(physics, 1, backend="inline", **OWN) as envs,
        pytest.warns(RuntimeWarning, match="HopperEnv would lose its state"),
    ):
        envs.fleet.snapshot()


def test_infos_that_a_block_lacks_are_masked_and_its_own_go_to_each_member():
    blocks = [{"lives": np.array([5, 4]), "histogram": [1, 2, 3]}, {}]
    joined = join_infos(blocks, [slice(0, 2), slice(2, 3)])
    assert {key: value.tolist() for key, value in joined.items()} == {
        "lives": [5, 4, 0],
        "_lives": [True, True, False],
        "histogram": [[1, 2, 3], [1, 2, 3], None],
    }
