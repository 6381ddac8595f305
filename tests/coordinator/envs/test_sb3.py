"""The adaptor gives what Stable-Baselines3's `DummyVecEnv` gives."""

import sys
from contextlib import closing, contextmanager
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from stable_baselines3 import PPO
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor, VecNormalize

from driftsync.coordinator import DaskVectorEnv
from driftsync.coordinator.envs.sb3 import SB3VecEnv
from tests.coordinator.envs.random_envs import (
    INFO_VALUES,
    Counter,
    RandomEnv,
    assert_identical,
)

BOX = spaces.Box(-1, 1, (3,))
DICT = spaces.Dict(a=BOX, b=spaces.Discrete(4))


@contextmanager
def both(env_fns, client=None, **options):
    backend = "dask" if client else "inline"
    with (
        closing(DummyVecEnv(env_fns)) as oracle,
        closing(DaskVectorEnv(env_fns, client, 2, backend=backend, **options).to_sb3()) as envs,
    ):
        yield envs, oracle


def plain(value):
    """Without what may differ: the kind and order of dicts, the kind of a flag, and the clock."""
    if isinstance(value, dict):
        return {key: plain(value[key]) for key in sorted(value, key=str) if key != "t"}
    if type(value) in (list, tuple):
        return type(value)(map(plain, value))
    return bool(value) if isinstance(value, np.bool_) else value


def play(envs):
    """Results are kept as they come, so one that a later step overwrites is found."""
    envs.action_space.seed(0)
    results = [envs.seed(3)]
    for options in {"level": 1}, None, [{}, {"level": 2}, {}]:
        if options:
            envs.set_options(options)
        results += [envs.reset(), list(envs.unwrapped.reset_infos)]
        for _ in range(6):
            actions = [envs.action_space.sample() for _ in range(3)]
            is_dict = isinstance(envs.action_space, spaces.Dict)
            results.append(envs.step(actions if is_dict else np.array(actions)))
            results.append(list(envs.unwrapped.reset_infos))
    return plain([*results, envs.get_attr("given")])


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize(
    ("observations", "actions", "infos", "copy"),
    [
        (BOX, spaces.Discrete(3), [], False),
        (DICT, BOX, list(INFO_VALUES), False),
        (spaces.Tuple([BOX, spaces.MultiBinary(2)]), DICT, ["int", "nested"], True),
        (spaces.Discrete(5), spaces.MultiDiscrete([2, 3]), ["float32"], True),
    ],
)
def test_steps_are_the_oracles(observations, actions, infos, copy, mode):
    env_fns = [partial(RandomEnv, observations, actions, (infos, 0.6))] * 3
    with both(env_fns, autoreset_mode=mode, copy=copy) as (envs, oracle):
        assert isinstance(envs, VecEnv)
        assert (envs.observation_space, envs.action_space) == (observations, actions)
        assert envs.metadata == oracle.metadata
        assert_identical(play(envs), play(oracle))


@pytest.mark.parametrize(("space", "keys"), [(BOX, None), (DICT, ["a"])])
def test_its_wrappers_give_what_they_give_on_the_oracle(client, space, keys):
    with both([partial(RandomEnv, space)] * 3, client) as pair:
        wrapped = [VecNormalize(VecMonitor(envs), norm_obs_keys=keys) for envs in pair]
        assert_identical(*map(play, wrapped))


def test_attributes_methods_and_images_are_the_oracles(client):
    def make(limited):
        env = RandomEnv(render_mode="rgb_array")
        return gym.wrappers.TimeLimit(env, 5) if limited else env

    def use(envs):
        envs.seed(0)
        envs.reset()
        for indices in None, 1, -1, [2, 0], [1, 1], range(2), []:
            yield envs.env_method("raise_level", 2, times=3, indices=indices)
            envs.set_attr("longest", [indices], indices)
            yield envs.get_attr("level", indices), envs.get_attr("longest")
            for wrapper in gym.wrappers.TimeLimit, gym.Wrapper, Monitor:
                yield envs.env_is_wrapped(wrapper, indices)
        envs.set_attr("only_here", 1, 0)
        yield [envs.has_attr(name) for name in ("level", "raise_level", "only_here", "absent")]
        yield envs.render_mode, envs.get_images(), envs.render()
        with pytest.raises(AttributeError, match="absent"):
            envs.get_attr("absent")
        with pytest.raises(IndexError):
            envs.get_attr("level", -4)

    with both([partial(make, limited) for limited in (True, False, True)], client) as pair:
        assert_identical(*(list(use(envs)) for envs in pair))


def test_there_are_no_images_in_another_render_mode():
    with both([partial(RandomEnv, render_mode="human")] * 2) as pair:
        for envs in pair:
            assert envs.render_mode == "human"
            with pytest.warns(UserWarning, match="rgb_array"):
                assert envs.get_images() == [None, None]


def test_environments_that_share_an_info_get_one_each():
    env_fns = [partial(Counter, length=length) for length in (1, 2, 2)]
    with closing(DaskVectorEnv(env_fns, backend="inline").to_sb3()) as envs:
        envs.set_attr("info", {"name": "shared"})
        envs.reset()
        infos = envs.step(np.zeros(3, int))[3]
    assert infos[0]["terminal_observation"].tolist() == [1, 1]
    assert infos[1] == infos[2] == {"name": "shared", "TimeLimit.truncated": False}
    assert infos[1] is not infos[2]


def test_a_reset_drops_a_pending_step_and_bad_input_is_named():
    with closing(DaskVectorEnv([Counter] * 2, backend="inline").to_sb3()) as envs:
        envs.reset()
        envs.step_async([0, 0])
        with pytest.raises(gym.error.AlreadyPendingCallError):
            envs.step_async([0, 0])
        assert not envs.reset().any()
        with pytest.raises(gym.error.NoAsyncCallError):
            envs.step_wait()
        with pytest.raises(ValueError, match="an action for each of 2 environments, got 3"):
            envs.step([0, 0, 0])
        envs.set_options([{}])
        with pytest.raises(ValueError, match="options for each of 2 environments, got 1"):
            envs.reset()
        with pytest.raises(TypeError, match="must be a DaskVectorEnv"):
            SB3VecEnv(gym.wrappers.vector.ClipReward(envs.vector_env, 0, 1))
    assert envs.vector_env.fleet.closed


def test_the_error_says_what_to_install(monkeypatch):
    monkeypatch.delitem(sys.modules, SB3VecEnv.__module__)
    monkeypatch.setitem(sys.modules, "stable_baselines3.common.vec_env", None)
    with (
        DaskVectorEnv([Counter], backend="inline") as envs,
        pytest.raises(ImportError, match="pip install stable-baselines3"),
    ):
        envs.to_sb3()


def test_ppo_learns_the_same_weights_on_a_cluster_as_on_the_oracle(client):
    def learned(envs):
        model = PPO("MlpPolicy", envs, n_steps=32, n_epochs=2, seed=0, device="cpu")
        before = model.policy.parameters_to_vector()
        after = model.learn(256).policy.parameters_to_vector()
        assert not np.array_equal(before, after)
        return after

    env_fns = [partial(gym.make, "CartPole-v1", max_episode_steps=15)] * 4
    with both(env_fns, client) as pair, torch.random.fork_rng():
        assert_identical(*map(learned, pair))
