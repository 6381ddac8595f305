import json
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from driftsync.coordinator import Episodes
from tests.cli.helpers import error_of, invoke

INLINE = ["--backend", "inline"]
AGENT = """
def tilt(observations, params):
    return (observations[:, 2] > 0).astype(int)

def stumble(observations, params):
    raise ValueError("lost my footing")

def forgetful(observations, params, state):
    pass

number = 3
"""


@pytest.fixture(autouse=True)
def agent(folder):
    Path("agent.py").write_text(AGENT)
    yield
    sys.modules.pop("agent", None)


def rollout(*arguments):
    result = invoke("rollout", *arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def tilted_length(env, seed):
    (seen, _), length, ended = env.reset(seed=seed), 0, False
    while not ended:
        seen, _, ended, _, _ = env.step(int(seen[2] > 0))
        length += 1
    return length


def test_a_policy_from_the_current_directory_plays_and_saves_episodes_on_a_local_cluster():
    flags = "--episodes 5 --envs 2 --seed 7 --policy agent:tilt --save out.npz --workers 1"
    summary = rollout("CartPole-v1", *flags.split())
    lengths = [tilted_length(gym.make("CartPole-v1"), 7 + j) for j in range(5)]
    assert Episodes.load("out.npz").lengths.tolist() == lengths
    assert (summary["episodes"], summary["steps"]) == (5, sum(lengths))
    assert summary["score"] == pytest.approx(np.mean(lengths))


def test_a_policy_takes_exactly_the_steps_asked_for():
    summary = rollout(
        "CartPole-v1", "--envs", "2", "--steps", "601", "--policy", "agent:tilt", *INLINE
    )
    lengths = []
    for seed, left in (0, 301), (1, 300):
        env = gym.make("CartPole-v1")
        while (length := tilted_length(env, seed)) <= left:
            seed, left = None, left - length
            lengths.append(length)
    assert (summary["steps"], summary["episodes"]) == (601, len(lengths))
    assert summary["score"] == pytest.approx(np.mean(lengths))


@pytest.mark.parametrize("env_id", ["CartPole-v1", "driftsync/Goal-v0"])
def test_random_episodes_depend_on_the_seed_alone(env_id):
    def actions(*flags):
        rollout(env_id, "--episodes", "4", "--save", "out.npz", *INLINE, *flags)
        return Episodes.load("out.npz").actions.tolist()

    assert (
        actions("--envs", "1") == actions("--envs", "3", "--hosts", "2") != actions("--seed", "9")
    )


def test_each_episode_is_recorded_in_its_environments_folder():
    rollout("driftsync/Goal-v0", "--episodes", "3", "--envs", "2", "--video", "a/b", *INLINE)
    folders = sorted(Path("a/b").iterdir())
    assert [len(list(folder.glob("*/raw.mp4"))) for folder in folders] == [2, 1]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--episodes 2 --steps 10000", "give only one"),
        ("--save out.npz", "needs --episodes"),
        ("--episodes 2 --save absent/out.npz", "can't write --save absent/out.npz"),
        ("--episodes 2 --save .", "is a directory"),
        ("--video agent.py/videos", "can't write --video"),
        ("--video videos --env-arg render_mode=human", "needs the render_mode rgb_array"),
        ("--policy agent", "MODULE:FUNCTION"),
        ("--policy agent.py:tilt", "MODULE:FUNCTION"),
        ("--policy absent:tilt", "No module named 'absent'"),
        ("--policy agent:absent", "no attribute 'absent'"),
        ("--policy agent:number", "must be a function"),
        ("--policy agent:forgetful", "initial_state"),
    ],
)
def test_a_mistake_is_one_line(flags, cause):
    assert cause in error_of(invoke("rollout", "CartPole-v1", *flags.split(), *INLINE))


@pytest.mark.parametrize("length", ["--episodes", "--steps"])
def test_a_policy_that_raises_names_the_environment_and_keeps_the_old_file(length):
    Path("out.npz").write_text("old")
    flags = ["--envs", "1", length, "2", "--policy", "agent:stumble"]
    flags += ["--save", "out.npz"] if length == "--episodes" else []
    error = error_of(invoke("rollout", "CartPole-v1", *flags, *INLINE), status=1)
    assert "environment 0" in error
    assert "lost my footing" in error
    assert Path("out.npz").read_text() == "old"
