import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest

from driftsync.cli.options import ClusterFlags
from driftsync.cli.rollout_steps import RolloutTotals
from tests.cli.helpers import COMMAND, error_of, invoke
from tests.cli.test_processes import running, wait_until
from tests.clusters import eventually

INLINE = ["--backend", "inline"]
OWN = "corridors:Corridor-v0"
MODULE = """
import os
from pathlib import Path

import gymnasium as gym


class Corridor(gym.Env):
    '''Three steps long. The copy that was seeded with 1 does `event` in its fifth step.'''

    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, timeout=1.0, event=None):
        self.reward, self.event, self.steps, self.chosen = float(timeout), event, 0, False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.chosen |= seed == 1
        self.place = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        self.place += 1
        if self.chosen and self.steps == 5:
            print("the fifth step", flush=True)
            if self.event == "raise":
                raise ValueError("the floor gave way")
            if self.event == "die":
                os._exit(1)
            Path("stepping").touch()
        return 0, self.reward, self.place == 3, False, {"crashed": True}


gym.register("Corridor-v0", "corridors:Corridor", disable_env_checker=True)
gym.register("Absent-v0", "absent_simulator:Env")
"""


@pytest.fixture
def upload():
    Path("corridors.py").write_text(MODULE)
    yield ["--upload", "corridors.py"]
    sys.modules.pop("corridors", None)
    for name in "Corridor-v0", "Absent-v0":
        gym.registry.pop(name, None)


def rollout(*arguments):
    result = invoke("rollout", *arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def test_the_episodes_are_those_of_a_plain_loop(cluster):
    space = gym.spaces.MultiDiscrete([2] * 3, seed=7 + 3)
    actions = np.array([space.sample() for _ in range(167)])
    lengths = []
    for index, n_steps in enumerate([167, 167, 166]):
        env = gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1"))
        env.reset(seed=7 + index)
        for action in actions[:n_steps, index]:
            if any(env.step(action)[2:4]):
                env.reset()
        lengths += env.length_queue
    place = ["--scheduler", cluster.scheduler_address, "--hosts", 3]
    summary = rollout("CartPole-v1", "--envs", 3, "--steps", 500, "--seed", 7, *place)
    assert (summary["steps"], summary["episodes"], summary["hosts"]) == (500, len(lengths), 3)
    figures = {name: getattr(np, name)(lengths) for name in ("mean", "std", "min", "max")}
    assert summary["returns"] == summary["lengths"] == pytest.approx(figures)
    assert summary["score"] == pytest.approx(np.mean(lengths))
    assert summary["steps_per_second"] == pytest.approx(500 / summary["seconds"])


def test_a_reset_is_no_step_and_a_simulators_own_crashed_is_no_restart(upload):
    summary = rollout(OWN, *upload, *INLINE, "--envs", 4, "--steps", 23, "--max-episode-steps", 2)
    assert (summary["steps"], summary["episodes"], summary["restarts"]) == (23, 11, 0)
    assert summary["lengths"] == {"mean": 2, "std": 0, "min": 2, "max": 2}


def test_an_uploaded_environment_gets_its_arguments_on_a_cluster(upload, cluster):
    place = ["--scheduler", cluster.scheduler_address]
    result = invoke("rollout", OWN, *upload, *place, "--steps", 24, "--env-arg", "timeout=0.5")
    assert result.exit_code == 0, result.stderr
    assert "8 copies of corridors:Corridor-v0 on 2 hosts" in result.stderr
    assert "8 episodes ended\nreturn: mean 1.5, std 0, from 1.5 to 1.5" in result.stdout


@pytest.mark.parametrize("flags", [["--steps", 2], ["--steps", 24, "--env-arg", "timeout=nan"]])
def test_the_score_is_null_without_a_finite_return(upload, flags):
    assert rollout(OWN, *upload, *INLINE, *flags)["score"] is None
    assert invoke("rollout", OWN, *upload, *INLINE, *flags).exit_code == 0


def test_the_progress_has_a_bar_and_the_recent_returns():
    tally = RolloutTotals(2, total=8)
    tally.add(np.array([1.0, 2.5]), np.array([False, True]), [])
    tally.seconds = 0.5
    assert tally.figures() == [
        (0.25, "2 of 8 steps"),
        (None, "4 steps/s"),
        (None, "1 episode, mean return 2.5 in the last 1"),
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["CartPol-v1"], "did you mean CartPole-v1"),
        (["corridors:Coridor-v0"], "did you mean Corridor-v0"),
        (["absent_module:Env-v0"], "No module named 'absent_module'"),
        (["corridors:Absent-v0"], "No module named 'absent_simulator'"),
        ([OWN, "--timeout", "nan"], "--timeout must be a positive"),
        ([OWN, *INLINE, "--workers", 2], "can't take --workers"),
        ([OWN, *INLINE, "--timeout", 2], "needs --isolation process"),
        ([OWN, *INLINE, "--env-arg", "colour=red"], "unexpected keyword argument 'colour'"),
    ],
)
def test_bad_input_is_refused_before_a_cluster_starts(upload, monkeypatch, arguments, words):
    monkeypatch.delattr(ClusterFlags, "connect")
    assert words in error_of(invoke("rollout", *arguments, *upload))


def test_a_module_that_the_workers_lack_too_is_bad_input(cluster):
    result = invoke("rollout", "absent_module:Env-v0", "--scheduler", cluster.scheduler_address)
    assert "No module named 'absent_module'" in error_of(result)


def test_an_environment_that_raises_is_named_with_its_cause(upload):
    result = invoke("rollout", OWN, *upload, *INLINE, "--env-arg", "event=raise")
    assert "environment 1 failed in step: ValueError: the floor gave way" in error_of(result, 1)


def test_a_crash_costs_only_its_episode_with_restarts(upload):
    flags = ["--env-arg", "event=die", "--isolation", "process", "--on-failure", "restart"]
    summary = rollout(OWN, *upload, *INLINE, *flags, "--envs", 2, "--steps", 17)
    # Environment 0 takes 9 steps. The other takes 3, 1 that is cut off, and then 4.
    assert (summary["steps"], summary["episodes"], summary["restarts"]) == (17, 5, 1)
    assert summary["lengths"]["min"] == summary["lengths"]["max"] == 3


def test_ctrl_c_prints_the_figures_so_far_and_leaves_no_process(upload):
    command = [*COMMAND, "rollout", OWN, *upload, "--workers", "1", "--steps", "1000000000"]
    with running(*command, "--json", stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        wait_until(Path("stepping").exists, process)
        children = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        stdout, stderr = process.communicate()
    assert process.returncode == 130, stderr
    assert stderr.splitlines()[1:] == ["the fifth step", "Interrupted."]
    summary = json.loads(stdout)
    assert summary["interrupted"]
    assert summary["steps"] >= 32
    assert summary["score"] == 3
    assert children
    eventually(lambda: all(map(is_gone, children)))


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
