"""Every later driftsync must load these policies. Never write them again: add newer ones."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from driftsync.coordinator import load_policy, train_policy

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
