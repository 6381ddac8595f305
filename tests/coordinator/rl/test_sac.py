"""SAC on a real cluster."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

from driftsync.common.errors import InputError
from driftsync.coordinator import train_policy

from .simple_envs import Aim, Linear, Noise

SMALL = {"sites": 2, "hidden": [32], "batch_size": 64, "learning_starts": 128, "gamma": 0.5}


def test_it_learns_and_its_critics_outlast_a_resume_and_a_warm_start(client, tmp_path):
    options = {"eval_every": 256, "target_return": -1, "learning_rate": 0.01, "out": tmp_path / "a"}
    policy = train_policy(Aim, "sac", 20_000, client=client, **SMALL | options)
    assert policy.report.reached_target
    assert policy([[-0.5], [0.5]])[:, 0] == pytest.approx([9, 11], abs=0.6)
    assert policy.report.history[-1].temperature > 0

    def critics_updates(run):
        with np.load(tmp_path / run / "last.npz") as saved:
            return saved["critics_updates"]

    steps = policy.report.steps + 256
    resumed = train_policy(
        Aim, steps=steps, client=client, out=tmp_path / "a", resume=True, target_return=None
    ).report
    assert critics_updates("a") == resumed.updates == policy.report.updates + (256 - 128) / 2
    warm = train_policy(
        Aim, steps=640, client=client, init=tmp_path / "a", out=tmp_path / "b", **SMALL
    ).report
    assert critics_updates("b") == resumed.updates + warm.updates
    assert warm.updates == (640 - 128) / 2


def test_it_trains_a_users_network_on_actions_of_any_shape(client):
    env = partial(Noise, None, spaces.Box(-1, 3, (2, 2), np.float64))
    policy = train_policy(env, "sac", 320, client=client, network=Linear, **SMALL)
    assert policy.report.updates > 0
    assert policy.action_space.contains(policy([0, 0], deterministic=False))


@pytest.mark.parametrize(
    ("actions", "advice"),
    [(spaces.Discrete(2), "ppo or impala or apex$"), (spaces.Box(0, np.inf), "ppo or impala$")],
)
def test_it_needs_actions_with_bounds(client, actions, advice):
    with pytest.raises(InputError, match=f"sac needs a bounded float Box .*: use {advice}"):
        train_policy(partial(Noise, None, actions), "sac", client=client)
