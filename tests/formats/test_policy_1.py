"""Every later driftsync must load these policies. Never write them again: add newer ones."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from driftsync.coordinator import PPOSettings, load_policy, train_policy
from tests.release.formats import ON_DASK, POLICIES, assert_close, expected, plain, policy_answers

SAMPLES = Path(__file__).parent / "policy_1"
SEEN = np.sin(np.arange(48) * 1.7)


def test_a_ppo_policy_of_version_1_takes_the_same_actions():
    policy = load_policy(SAMPLES / "ppo")
    actions = policy(SEEN[:12].reshape(4, 3)).ravel()
    assert actions == pytest.approx([-0.0015452, 0.0422807, 0.0089000, -0.0437738], abs=1e-6)
    assert (policy.env, policy.report.steps) == ("Pendulum-v1", 256)


def test_an_impala_lstm_of_version_1_takes_the_same_actions():
    policy = load_policy(SAMPLES / "impala")
    actions = [policy(seen, reward=1) for seen in SEEN.reshape(12, 4) / 10]
    assert actions == [1, 0, 0, 0, 0, 0, 1, 0, 1, 1, 1, 0]
    assert load_policy(SAMPLES / "impala", "last").report == policy.report


def test_a_ppo_run_of_version_1_is_resumed(tmp_path):
    run = shutil.copytree(SAMPLES / "ppo", tmp_path / "run")
    earlier = load_policy(run).report
    report = train_policy(
        "Pendulum-v1", steps=384, out=run, resume=True, backend="simulator"
    ).report
    assert (report.steps, report.updates) == (384, earlier.updates * 3 // 2)
    assert report.history[: len(earlier.history)] == earlier.history
    assert report.rounds > earlier.rounds


@pytest.mark.parametrize("name", POLICIES)
def test_a_policy_of_version_1_acts_as_it_did_and_rebuilds_its_environment(name):
    policy = load_policy(SAMPLES / name)
    assert_close(plain(policy_answers(policy)), expected(SAMPLES / name))
    assert len(policy.evaluate(1)) == 1


@pytest.mark.parametrize("name", [*POLICIES, "impala"])
def test_each_kind_of_run_of_version_1_is_resumed(name, tmp_path, request):
    """Two have classes in their specs. Those stay the same environment wherever a class moves."""
    run = shutil.copytree(SAMPLES / name, tmp_path / "run")
    policy = load_policy(run)
    env, earlier = POLICIES[name][0] if name in POLICIES else policy.env, policy.report
    on_dask = name in (*ON_DASK, "impala")
    place = {"client": request.getfixturevalue("client")} if on_dask else {"backend": "simulator"}
    report = train_policy(env, steps=earlier.steps + 64, out=run, resume=True, **place).report
    assert report.steps >= earlier.steps + 64
    assert report.updates > earlier.updates
    assert report.history[: len(earlier.history)] == earlier.history


def test_the_dataclass_that_began_a_run_of_version_1_resumes_it_with_its_old_defaults(tmp_path):
    run = shutil.copytree(SAMPLES / "ppo", tmp_path / "run")
    stored = json.loads((run / "run.json").read_text())["settings"]
    own = {k: v for k, v in stored.items() if k not in ("algo", "threshold", "compression")}
    settings = PPOSettings(**own | {"steps": 384})
    train_policy("Pendulum-v1", settings=settings, out=run, resume=True, backend="simulator")
    kept = json.loads((run / "run.json").read_text())["settings"]
    assert (kept["threshold"], kept["compression"], kept["max_lag"]) == (0.1, None, 0)
