import dataclasses
import json
import signal
import sys
from pathlib import Path

import gymnasium as gym
import imageio.v3 as iio
import numpy as np
import pytest
from click.testing import CliRunner

from driftsync.cli.main import main
from driftsync.cli.options import ClusterFlags
from driftsync.cli.rl_display import MetricsDisplay
from driftsync.coordinator import load_policy
from driftsync.workers.rl.settings import ALGORITHMS as TABLE
from tests.cli.helpers import SIMULATED, error_of, invoke, train

ALGORITHMS = {algo: row.settings for algo, row in TABLE.items()}
TINY = ["--envs", 2, "--unroll", 8, "--eval-episodes", 1, "--eval-every", 10**6]
PPO = ["CartPole-v1", *SIMULATED, *TINY, "--epochs", 1, "--max-episode-steps", 12]
NETS = """
from torch import nn

class Line(nn.Module):
    def __init__(self, space, n_outputs, extra=0):
        super().__init__()
        self.layer = nn.Linear(space.shape[0], n_outputs + 1 + extra)

    def forward(self, observations):
        both = self.layer(observations)
        return both[:, 1:], both[:, 0]
"""
WORLDS = """
import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv

class Brittle(CartPoleEnv):
    def step(self, action):
        raise RuntimeError("the pole snapped")

gym.register("Brittle-v0", Brittle)
"""


@pytest.fixture(autouse=True)
def modules(folder):
    Path("nets.py").write_text(NETS)
    Path("worlds.py").write_text(WORLDS)
    yield
    for name in "nets", "moved", "worlds":
        sys.modules.pop(name, None)
    gym.registry.pop("Brittle-v0", None)


def summary_of(*arguments):
    result = invoke(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def saved(run="run"):
    return json.loads(Path(run, "run.json").read_text())


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_help_has_every_setting_with_the_algorithms_default(algo):
    text = CliRunner().invoke(main, ["rl", "--help"], terminal_width=400).stdout
    entries = {entry.split()[0].rstrip(","): entry for entry in text.split("\n  --")}
    for field in dataclasses.fields(ALGORITHMS[algo]):
        entry = entries[field.name.replace("_", "-")]
        assert field.metadata["about"] in entry
        if type(field.default) in (int, float, str):
            defaults = entry.rstrip("]").split("[default: ")[1].split("; ")
            (own,) = [one for one in defaults if "(" not in one or algo in one]
            assert own.split()[0] == str(field.default)


def test_flags_go_over_the_file_which_goes_over_the_defaults():
    Path("ppo.toml").write_text('gamma = 0.5\nclip = 0.3\nanneal = false\ncompression = "int8"')
    flags = "--config ppo.toml --clip 0.1 --compression none --hidden 8,4 --steps 6.4e1 --out run"
    summary = summary_of("rl", *PPO, *flags.split())
    settings = saved()["settings"]
    expected = {"gamma": 0.5, "clip": 0.1, "anneal": False, "compression": None, "hidden": [8, 4]}
    assert settings.items() >= expected.items()
    assert settings["learning_rate"] == ALGORITHMS["ppo"]().learning_rate
    report = json.loads(json.dumps(load_policy("run").report.as_dict()))
    assert summary == report | {"metric": "mean_return", "env": "CartPole-v1"}
    assert (summary["steps"], summary["sites"]) == (64, 2)
    assert 8 <= summary["score"] <= 12


def test_a_signal_saves_the_run_and_resume_needs_no_flag_again(monkeypatch):
    with monkeypatch.context() as patch:
        flags = "--steps 1000000 --eval-every 32 --sync periodic --out run --json"
        patch.setattr(MetricsDisplay, "show", signal_once())
        result = invoke("rl", *PPO, *flags.split())
    assert result.exit_code == 130, result.stderr
    assert "--resume goes on" in result.stderr
    first, before = json.loads(result.stdout), saved()
    assert (first["interrupted"], first["score"]) == (True, None)
    again = ["--backend", "simulator", "--out", "run", "--resume"]
    for change, cause in (
        (["CartPole-v0"], "id was 'CartPole-v1'"),
        (["CartPole-v1", "--max-episode-steps", 9], "max_episode_steps was 12"),
        (["CartPole-v1", "--gamma", 0.1], "gamma was"),
        (["CartPole-v1", "--network-arg", "hidden=[3]"], "other network_kwargs"),
    ):
        assert cause in error_of(invoke("rl", *change, *again))
    steps = (first["steps"] // 32 + 2) * 32
    assert summary_of("rl", "CartPole-v1", *again, "--steps", steps)["steps"] == steps
    assert saved()["settings"] == before["settings"] | {"steps": steps}
    assert saved()["env"]["max_episode_steps"] == 12


def signal_once():
    numbers = [signal.SIGTERM]
    return lambda display, metrics: numbers and signal.raise_signal(numbers.pop())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("CartPol-v1", "did you mean CartPole-v1"),
        ("Pendulum-v1 --algo apex", "apex needs a Discrete action space"),
        ("CartPole-v1 --lstm 8", "--lstm is for --algo impala, not ppo"),
        ("CartPole-v1 --algo apex --central", "--central is for --algo ppo, not apex"),
        ("CartPole-v1 --config typo.json", "did you mean gamma"),
        ("CartPole-v1 --config absent.toml", "absent.toml"),
        ("CartPole-v1 --gamma 2", "gamma must be"),
        ("CartPole-v1 --hidden 8,wide", "'--hidden': expected a number"),
        ("CartPole-v1 --resume", "--resume needs --out"),
        ("CartPole-v1 --tensorboard", "--tensorboard needs --out"),
        ("CartPole-v1 --out .", "isn't empty"),
        ("CartPole-v1 --network nets.py", "MODULE:CLASS"),
        ("CartPole-v1 --network nets:Curve", "can't import --network nets:Curve"),
        ("CartPole-v1 --network nets:Line --hidden 8", "--hidden shapes the default network"),
        ("CartPole-v1 --network nets:Line --network-arg extra=1", "must return outputs of shape"),
        ("CartPole-v1 --network nets:Line --network-arg depth=1", "depth"),
        ("CartPole-v1 --learner-resources GPU=one", "must be a number"),
        ("CartPole-v1 --backend simulator --on-workers a", "can't take --on-workers"),
    ],
)
def test_a_mistake_is_refused_before_a_cluster_starts(arguments, cause, monkeypatch):
    monkeypatch.setattr(ClusterFlags, "connect", lambda self: pytest.fail("a cluster started"))
    Path("typo.json").write_text('{"gama": 0.9}')
    assert cause in error_of(invoke("rl", *arguments.split()))


@pytest.mark.parametrize("command", ["rl", "evaluate"])
def test_without_torch_the_error_names_the_extra(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "driftsync[torch]" in error_of(invoke(command, "CartPole-v1"))


def test_an_environment_that_raises_fails_the_run():
    assert "the pole snapped" in error_of(invoke("rl", "worlds:Brittle-v0", *SIMULATED), 1)


def test_actors_and_a_learner_run_on_the_workers_that_are_named(cluster):
    flags = ["--algo", "impala", "--steps", 64, *TINY, "--scheduler", cluster.scheduler_address]
    assert "nobody" in error_of(invoke("rl", "CartPole-v1", *flags, "--learner-workers", "nobody"))
    one = min(cluster.scheduler_info["workers"])  # left alone, the learner would take the other
    roles = ["--on-workers", one, "--learner-workers", one, "--max-episode-steps", 12]
    result = invoke("rl", "CartPole-v1", *flags, *roles)
    assert result.exit_code == 0, result.stderr
    assert "Evaluation at 64 steps: mean return" in result.stderr
    assert "1 actor, 4 updates" in result.stdout
    assert "policy lag" in result.stdout


def test_evaluate_plays_ones_own_network_as_a_plain_loop_does():
    own = ["--network", "nets:Line", "--max-episode-steps", 40]
    summary_of("rl", *PPO, *own, "--steps", 32, "--out", "run")
    policy, env, lengths = load_policy("run", "last"), gym.make("CartPole-v1", 40), []
    for seed in range(5, 10):
        (seen, _), length, ended = env.reset(seed=seed), 0, False
        while not ended:
            seen, _, terminated, truncated, _ = env.step(policy(seen))
            length, ended = length + 1, terminated or truncated
        lengths.append(length)
    flags = ["evaluate", "run", "--episodes", 5, "--seed", 5, "--last"]
    summary = summary_of(*flags)
    assert (summary["score"], summary["steps"]) == (np.mean(lengths), sum(lengths))
    assert "the policy is for the spaces" in error_of(invoke(*flags, "--env", "Acrobot-v1"))
    assert "did you mean" in error_of(invoke(*flags, "--env", "Acrobat-v1"))

    Path("nets.py").rename("moved.py")
    del sys.modules["nets"]
    assert "--network" in error_of(invoke(*flags))
    assert summary_of(*flags, "--network", "moved:Line")["score"] == summary["score"]


def test_evaluate_records_each_episode():
    summary_of("rl", *PPO, "--steps", 32, "--out", "run")
    summary = summary_of("evaluate", "run", "--episodes", 2, "--video", "videos")
    folders = sorted(Path("videos").glob("*/episode_*"))
    records = [json.loads((folder / "episode.json").read_text()) for folder in folders]
    assert [record["seed"] for record in records] == [0, 1]
    assert np.mean([record["return"] for record in records]) == summary["score"]
    frames = iio.imread(folders[0] / "raw.mp4", plugin="FFMPEG")
    assert frames.shape == (records[0]["length"] + 1, 400, 600, 3)


def test_each_kind_of_directory_names_its_own_command():
    summary_of("rl", *PPO, "--steps", 32, "--out", "policy")
    train("late.csv", "--target", "late", *SIMULATED, "--passes", 1, "--out", "table")
    assert "driftsync evaluate" in error_of(invoke("predict", "policy", "late.csv"))
    assert "driftsync predict" in error_of(invoke("evaluate", "table"))


def test_a_run_starts_from_another_and_is_evaluated_as_the_flags_say(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    assert invoke("rl", *PPO, "--steps", 32, "--hidden", 5, "--out", first).exit_code == 0
    flags = ["--init", first, "--learning-rate", "1e-3,0", "--eval-actions", "both"]
    flags += ["--eval-max-steps", 3, "--eval-env-arg", "sutton_barto_reward=true"]
    result = invoke("rl", *PPO, "--steps", 32, *flags, "--out", second)
    assert "mean return 0 in 20 fresh episodes" in result.stdout
    assert "(greedy 0, sampled 0); 2 episodes cut off" in result.stderr
    settings = json.loads((second / "run.json").read_text())["settings"]
    assert (settings["hidden"], settings["learning_rate"]) == ([5], [1e-3, 0])
    resumed = ["--resume", "--eval-actions", "sampled", "--out", second]
    assert invoke("rl", *PPO, *resumed).exit_code == 0
    played = invoke("evaluate", second, "--json")
    assert json.loads(played.stdout)["actions"] == "sampled"
    assert "20 of 20 episodes were cut off" in played.stderr
    assert "--init has --hidden 5" in error_of(invoke("rl", *PPO, "--init", first, "--hidden", 6))
