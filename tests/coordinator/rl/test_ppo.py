"""PPO's sites on the simulator."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from driftsync.common.errors import InputError
from driftsync.coordinator import load_policy, train_policy

from .simple_envs import TINY, Aim, Linear, Noise

HERE = "tests.coordinator.rl.simple_envs"
AIMING = TINY | {"n_envs": 8, "epochs": 4, "hidden": [16], "learning_rate": 0.01, "gamma": 0.5}


def weights(policy):
    return nn.utils.parameters_to_vector(policy.network.parameters())


def test_cartpole_is_learnt():
    policy = train_policy(
        "CartPole-v1",
        steps=30_000,
        sites=2,
        target_return=150,
        eval_episodes=3,
        backend="simulator",
    )
    assert policy.report.reached_target
    assert policy.report.score > 100  # random actions get about 22
    assert policy.report.steps < 30_000


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": None, "max_lag": 0},
        {"compression": "topk", "density": 0.5},
        {"sync": "periodic"},
    ],
)
def test_continuous_actions_are_learnt_from_observations_far_from_zero(options):
    settings = AIMING | {"eval_every": 1536} | options
    policy = train_policy(lambda: Aim(5000, 100), steps=1536, **settings)
    assert policy([[4950], [5000], [5050]])[:, 0] == pytest.approx([9, 10, 11], abs=0.4)


def test_the_same_seed_gives_the_same_run():
    first, again, other = (train_policy(Aim, steps=128, seed=s, **TINY) for s in (3, 3, 4))
    assert torch.equal(weights(first), weights(again))
    assert (first.report.score, first.report.bytes) == (again.report.score, again.report.bytes)
    assert not torch.equal(weights(first), weights(other))


def test_observation_statistics_are_shared_by_the_sites(tmp_path):
    def make(index):
        return Aim(centre=100 if index < 2 else 300)

    train_policy(make, steps=128, out=tmp_path, threshold=0.01, **TINY)
    mean, variance = np.load(tmp_path / "last.npz")["state"][-5:-3]
    assert mean == pytest.approx(200, abs=15)
    assert variance > 50**2  # each site alone sees 1/3


def test_fgm_and_compression_send_fewer_bytes_than_averaging_after_every_step():
    settings = TINY | {"steps": 128, "hidden": [32, 32], "eval_every": 128, "threshold": 0.03}
    settings |= {"compression": None, "max_lag": 0}
    every, fgm, small = (
        train_policy(Aim, **settings | options).report
        for options in ({"sync": "periodic", "period": 1}, {}, {"compression": "int8"})
    )
    assert every.rounds >= 16 > fgm.rounds > 1
    assert small.bytes < fgm.bytes < every.bytes / 2
    for report in every, fgm, small:
        assert (report.steps, report.updates, report.site_steps) == (128, 32, {0: 64, 1: 64})
        assert report.episodes == 32


class Words(gym.Space):
    def sample(self):
        return "go left"

    def __eq__(self, other):
        return isinstance(other, Words)


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


SPACES = {
    "dict": (spaces.Dict(z=spaces.Box(-5, 5, ()), a=spaces.Dict(b=spaces.MultiBinary(2))), None),
    "hwc": (image(40, 36, 3), None),
    "chw": (image(3, 8, 14), None),
    "stacked": (image(2, 3, 8, 8), None),
    "text": (spaces.Text(6, min_length=0), None),
    "own strings": (spaces.Dict(mission=Words(), view=image(7, 7, 3)), None),
    "discrete": (spaces.Discrete(4, start=-1), spaces.Discrete(2, start=1, dtype=np.int32)),
    "tuple": (spaces.Tuple([spaces.Discrete(3), spaces.MultiDiscrete([[2, 3]])]), None),
    "multidiscrete": (None, spaces.MultiDiscrete([2, 3], start=[1, -1])),
    "multibinary": (None, spaces.MultiBinary(3)),
    "matrix": (None, spaces.Box(-1, np.inf, (2, 2), np.float64)),
    "scalar": (None, spaces.Box(0, 1, ())),
}


@pytest.mark.parametrize(("seen", "actions"), SPACES.values(), ids=SPACES)
def test_each_kind_of_space_is_trained_on_and_loaded(seen, actions, tmp_path):
    def make():
        return Noise(seen, actions)

    policy = train_policy(make, steps=32, out=tmp_path, **TINY)
    biases = [p for name, p in policy.network.named_parameters() if name.endswith("bias")]
    assert all(bias.any() for bias in biases[-4:])  # they start at zero
    loaded, envs = load_policy(tmp_path), gym.vector.SyncVectorEnv([make] * 2, copy=False)
    one, batch = make().reset(seed=0)[0], envs.reset(seed=0)[0]
    assert np.asarray(loaded(one)) in envs.single_action_space
    assert loaded(batch) in envs.action_space
    np.testing.assert_allclose(loaded(batch)[0], policy(one), atol=1e-6)
    assert loaded.evaluate(2, make).total_rewards.shape == (2,)


@pytest.mark.parametrize(
    ("seen", "actions", "message"),
    [
        (spaces.Sequence(spaces.Discrete(2)), None, "can't take observations of Sequence"),
        (spaces.Dict(a=spaces.OneOf([spaces.Discrete(2)])), None, "observations of OneOf"),
        (None, spaces.Dict(a=spaces.Discrete(2)), "ppo needs a Discrete, .* got Dict"),
        (None, spaces.Box(0, 5, (1,), int), "float Box action space, got Box"),
    ],
)
def test_other_spaces_are_refused_before_anything_is_written(seen, actions, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train_policy(lambda: Noise(seen, actions), out=tmp_path / "runs" / "first", **TINY)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("network", [Linear, f"{HERE}:Linear"])
def test_a_users_network_is_trained_and_found_again_by_its_path(network, tmp_path):
    policy = train_policy(
        Aim, steps=32, network=network, network_kwargs={"bias": False}, out=tmp_path, **TINY
    )
    loaded = load_policy(tmp_path)
    assert type(loaded.network) is Linear
    assert loaded.network.layer.bias is None
    assert torch.equal(weights(loaded), weights(policy))


def test_a_network_without_an_import_path_is_passed_again(tmp_path):
    class Local(Linear):
        pass

    policy = train_policy(Aim, steps=32, network=Local, out=tmp_path, **TINY)
    with pytest.raises(InputError, match="no import path: pass it as network="):
        load_policy(tmp_path)
    assert load_policy(tmp_path, network=Local)([0.5]) == policy([0.5])


class ColumnOfValues(Linear):
    def forward(self, observations):
        return self.layer(observations).split(1, 1)


class NoValues(Linear):
    def forward(self, observations):
        return self.layer(observations)


class Remembers(Linear):
    initial_state = None


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (ColumnOfValues, r"values of shape \(3,\), and returned \(3, 1\) and \(3, 1\)"),
        (NoValues, r"NoValues must return outputs of shape \(3, 1\) and values"),
        (Remembers, "only impala"),
        (nn.Identity, "no parameters"),
        (lambda space, n: None, "must make a torch.nn.Module"),
        (nn.Linear(1, 1), "pass its class, not an instance"),
        (f"{HERE}:Absent", "can't import the network"),
    ],
)
def test_a_network_that_breaks_the_contract_is_refused(network, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        train_policy(Aim, network=network, out=tmp_path / "run", **TINY)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("base", [{"entry_point": Aim}, {"entry_point": f"{HERE}:Aim"}])
def test_a_specs_arguments_and_wrappers_apply_in_training_and_after_loading(base, tmp_path):
    stack = {"name": "FrameStackObservation", "stack_size": 3}
    spec = base | {"kwargs": {"spread": np.float32(2)}, "max_episode_steps": 2, "wrappers": [stack]}
    policy = train_policy(spec, steps=32, out=tmp_path, **TINY)
    assert policy.observation_space.shape == (3, 1)
    assert policy.report.history[-1].episode_length == 2
    wanted = policy.evaluate(3).total_rewards
    np.testing.assert_array_equal(load_policy(tmp_path).evaluate(3).total_rewards, wanted)


class Breaks(Aim):
    closed = 0

    def step(self, action):
        raise OSError("the arm is stuck")

    def close(self):
        Breaks.closed += 1


def test_an_environments_error_ends_the_run_and_the_folder_can_be_used_again(tmp_path):
    with pytest.raises(Exception, match="the arm is stuck"):
        train_policy(Breaks, steps=32, out=tmp_path, **TINY)
    assert Breaks.closed >= 4  # the evaluator's, and those of the site that failed
    with pytest.raises(InputError, match="has no weights"):
        load_policy(tmp_path)
    assert train_policy(Aim, steps=32, out=tmp_path, **TINY).report.steps == 32


def test_a_reward_that_is_not_a_number_is_named_as_the_cause():
    with pytest.raises(Exception, match="rewards for NaN"):
        train_policy(lambda: gym.wrappers.TransformReward(Aim(), lambda r: np.nan), **TINY)
