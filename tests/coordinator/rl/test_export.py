"""Exported policies, against the policy itself."""

import json
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces

from benchmarks.policy_export import ACTIONS, OBSERVATIONS, differences
from driftsync.common.errors import InputError
from driftsync.coordinator import Policy, load_policy, train_policy
from driftsync.workers.rl.agent import Agent, Design
from driftsync.workers.rl.networks import Network, RecurrentNetwork
from tests.cli.helpers import error_of, invoke

from .simple_envs import TINY, Linear

VECTOR, EVERYTHING = OBSERVATIONS["Box"], OBSERVATIONS["Dict and Tuple"]
HALF_BOUNDED = spaces.Box(np.array([0, -np.inf]), np.array([np.inf, 0.1]), dtype=np.float64)


def policy_for(algo, seen, actions, network=Network, masked=False):
    """Its weights and statistics are random, so that no part of it does nothing."""
    kwargs = {"hidden": [8]} if network in (Network, RecurrentNetwork) else {}
    design = Design(algo, seen, actions, network, kwargs, masked=masked)
    agent, rng = Agent(design), np.random.default_rng(0)
    state, n = agent.get_state(), len(agent.inputs.statistics)
    state[:-n] += rng.normal(0, 0.15, len(state) - n)
    state[-n:] = rng.uniform(1, 900, n)
    return Policy(design, state, None, None)


def test_it_acts_as_the_policy_does_at_any_batch_size_without_driftsync(tmp_path):
    policies = {
        "all": policy_for("ppo", EVERYTHING, ACTIONS["MultiDiscrete"], masked=True),
        "lstm": policy_for("impala", VECTOR, ACTIONS["MultiBinary"], RecurrentNetwork, True),
        "dict": policy_for("ppo", spaces.Dict(b=VECTOR, a=VECTOR), ACTIONS["Box"]),
        "open": policy_for("impala", VECTOR, HALF_BOUNDED),
        "apex": policy_for("apex", spaces.Box(-9, 9, (3,)), ACTIONS["Discrete"], Linear, True),
        "sac": policy_for("sac", OBSERVATIONS["float64 Box"], ACTIONS["Box"]),
    }
    # An ONNX file is converted from the same program. The benchmark has both for every policy.
    names = "all.onnx", "lstm.onnx", "lstm.pt2", "open.pt2", "apex.pt2", "sac.pt2", "dict.pt2"
    files = {tmp_path / name: policies[name.partition(".")[0]] for name in names}
    assert differences(files) == pytest.approx(dict.fromkeys(files, 0), abs=1e-4)
    assert not any(sys.prefix.encode() in file.read_bytes() for file in tmp_path.glob("*.onnx"))


@pytest.mark.parametrize(
    ("algo", "actions", "end"),
    [("ppo", "Discrete", "onnx"), ("ppo", "Box", "pt2"), ("sac", "Box", "pt2")],
)
def test_a_sampling_export_draws_as_the_policy_does(tmp_path, algo, actions, end):
    policy = policy_for(algo, VECTOR, ACTIONS[actions], masked=actions == "Discrete")
    policy.export(file := tmp_path / f"policy.{end}", deterministic=False)
    seen, mask = np.ones((20_000, 2, 3), np.float32), None
    torch.manual_seed(0)
    onnxruntime.set_seed(0)
    policy.reset(seed=0)
    if end == "onnx":
        mask = np.tile([True, False, True, True], (len(seen), 1))
        inputs = {"observation": seen, "action_mask": mask}
        (drawn,) = onnxruntime.InferenceSession(file).run(None, inputs)
        assert set(drawn.tolist()) == {3, 5, 6}
    else:
        drawn = torch.export.load(file).module()(torch.tensor(seen)).numpy()
    own = policy(seen, deterministic=False, action_mask=mask)
    assert abs(drawn.mean(0) - own.mean(0)).max() < 0.04 * own.std(0).max()
    assert drawn.std(0) == pytest.approx(own.std(0), rel=0.03)


class Branching(Linear):
    def forward(self, observations):
        return super().forward(observations if observations.sum() > 0 else -observations)


class Counting(Linear):
    def forward(self, observations):
        return super().forward(observations + torch.zeros(len(observations), 1))


@pytest.mark.parametrize("network", [Branching, Counting])
def test_a_network_that_cannot_be_traced_is_named_and_the_old_file_stays(tmp_path, network):
    (file := tmp_path / "policy.pt2").write_text("old")
    policy = policy_for("ppo", spaces.Box(-9, 9, (3,)), ACTIONS["Discrete"], network)
    with pytest.raises(InputError, match=f"can't export {network.__name__} for any batch size"):
        policy.export(file)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_command_exports_a_run_and_says_what_the_file_takes(tmp_path):
    run, file = tmp_path / "run", tmp_path / "pendulum.onnx"
    train_policy("Pendulum-v1", steps=64, out=run, eval_max_steps=3, **TINY)
    ports = json.loads(invoke("export", run, "--out", file, "--json").stdout)
    assert ports["inputs"] == [{"name": "observation", "dtype": "float32", "shape": [3]}]
    session, seen = onnxruntime.InferenceSession(file), np.float32([[0.6, 0.8, -7]])
    assert [port.shape for port in session.get_outputs()] == [["batch", 1]]
    (action,) = session.run(["action"], {"observation": seen})
    assert action == pytest.approx(load_policy(run)(seen), abs=1e-6)
    assert ".onnx or a .pt2" in error_of(invoke("export", run, "--out", tmp_path / "policy.pt"))
    assert "can't write" in error_of(invoke("export", run, "--out", tmp_path / "no" / "a.pt2"))
    assert "no run directory" in error_of(invoke("export", tmp_path / "no", "--out", file))
