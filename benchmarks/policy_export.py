"""Whether exported policies act as `load_policy`'s do, in a process without driftsync."""

from __future__ import annotations

import copy
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from benchmarks.common import show, two_workers
from benchmarks.page import table
from driftsync.coordinator import Policy, load_policy, train_policy
from driftsync.workers.envs import batches
from driftsync.workers.envs.masks import choice_counts

PACKAGES = ("Gymnasium", "torch", "onnxruntime")

OBSERVATIONS: dict[str, gym.Space] = {
    "Box": spaces.Box(-50, 900, (2, 3)),
    "float64 Box": spaces.Box(-np.inf, np.inf, (4,), np.float64),
    "image": spaces.Box(0, 255, (40, 40, 3), np.uint8),
    "Discrete": spaces.Discrete(5, start=-2),
    "MultiDiscrete": spaces.MultiDiscrete([[2, 3], [4, 2]]),
    "MultiBinary": spaces.MultiBinary(3),
    "Text": spaces.Text(6, min_length=0, charset="abcé€"),
}
OBSERVATIONS["Dict and Tuple"] = spaces.Dict(
    z=spaces.Tuple(OBSERVATIONS.values()), a=spaces.Box(-3, 3, ())
)
ACTIONS: dict[str, gym.Space] = {
    "Discrete": spaces.Discrete(4, start=3),
    "MultiDiscrete": spaces.MultiDiscrete([3, 2], start=[1, 0]),
    "MultiBinary": spaces.MultiBinary(3),
    "Box": spaces.Box(np.float32([[0, -9]]), np.float32([[1, 30]])),
}
_REPLAY = {"learning_starts": 256, "steps_per_update": 16}
#: Each one's settings, and the actions that it takes.
ALGORITHMS: dict[str, tuple[dict[str, Any], Sequence[str]]] = {
    "ppo": ({"algo": "ppo"}, list(ACTIONS)),
    "impala": ({"algo": "impala"}, list(ACTIONS)),
    "impala with an LSTM": ({"algo": "impala", "lstm": 16}, list(ACTIONS)),
    "apex": ({"algo": "apex", **_REPLAY}, ["Discrete"]),
    "sac": ({"algo": "sac", **_REPLAY}, ["Box"]),
}
BATCH_SIZES, STEPS = (1, 2, 64), 6


class Random(gym.Env):
    """Random observations, rewards and, if it is ``masked``, masks."""

    def __init__(self, observations: gym.Space, actions: gym.Space, masked: bool) -> None:
        self.observation_space, self.action_space = copy.deepcopy(observations), actions
        self.masked = masked

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        observation, *_, info = self.step(None)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        rng = self.np_random
        info = {"action_mask": random_masks(self.action_space, 1, rng)[0]} if self.masked else {}
        return self.observation_space.sample(), rng.normal(), rng.random() < 0.2, False, info


def random_masks(space: gym.Space, n: int, rng: np.random.Generator) -> np.ndarray:
    scores = [rng.random((n, count)) for count in choice_counts(space) or ()]
    return np.concatenate([own >= own.max(1, keepdims=True) / 2 for own in scores], axis=1)


def _as_exported(space: gym.Space, values: Any) -> Any:
    if not isinstance(space, spaces.Text):
        return values
    codes = np.array(values, f"U{space.max_length}").view(np.int32)
    return codes.reshape(len(values), -1).astype(np.int64)


def play(policy: Policy, n: int) -> tuple[list[list[Any]], list[np.ndarray]]:
    """The exported model's inputs for some steps of ``n`` rows, and the policy's actions."""
    space, rng = copy.deepcopy(policy.observation_space), np.random.default_rng(n)
    space.seed(n)
    steps, actions, starts = [], [], np.ones(n, bool)
    previous = np.array([policy.action_space.sample() for _ in range(n)])
    policy.reset()
    for _ in range(STEPS):
        seen = batches.stack(space, [space.sample() for _ in range(n)])
        rewards = rng.normal(size=n).astype(np.float32)
        mask = random_masks(policy.action_space, n, rng) if policy.masked else None
        inputs = [batches.each_leaf(_as_exported, batches.each_space(lambda s: s, space), seen)]
        inputs += [mask] if policy.masked else []
        inputs += [previous, rewards, starts] if policy.algo == "impala" else []
        steps.append(inputs)
        actions.append(previous := policy(seen, reward=rewards, action_mask=mask))
        policy.reset(starts := rng.random(n) < 0.3)
    return steps, actions


def differences(policies: Mapping[Path, Policy]) -> dict[Path, float]:
    """Export each policy to its file. Returns the largest difference between their actions."""
    expected = {}
    for file, policy in policies.items():
        policy.export(file)
        steps, expected[file] = zip(*(play(policy, n) for n in BATCH_SIZES), strict=True)
        Path(f"{file}.in").write_bytes(pickle.dumps(steps))
    script = Path(__file__).with_name("run_exported.py")
    subprocess.run([sys.executable, "-I", script, *policies], check=True)
    return {
        file: max(map(_difference, pickle.loads(Path(f"{file}.out").read_bytes()), wanted))
        for file, wanted in expected.items()
    }


def _difference(actual: list[np.ndarray], expected: list[np.ndarray]) -> float:
    ours, theirs = np.array(actual), np.array(expected)
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return np.inf
    return float(np.abs(ours - theirs).max())


def measure(algorithms: Sequence[str] = tuple(ALGORITHMS)) -> dict[str, Any]:
    """Each algorithm gets every kind of observation, with its kinds of action in turn."""
    figures = {}
    with two_workers() as client, tempfile.TemporaryDirectory() as folder:
        for name in algorithms:
            settings, kinds = ALGORITHMS[name]
            policies = {}
            for i, observations in enumerate(OBSERVATIONS.values()):
                kind, run = kinds[i % len(kinds)], Path(folder, f"{name} {i}")
                env = partial(Random, observations, ACTIONS[kind], i >= 4 and kind != "Box")
                train_policy(env, client=client, steps=1024, eval_every=1024, out=run, **settings)
                policies |= {run / f"policy.{end}": load_policy(run) for end in ("onnx", "pt2")}
            found = differences(policies)
            figures[name] = {"policies": len(OBSERVATIONS)} | {
                f"{end} {label}": max(
                    (
                        found[file]
                        for file, policy in policies.items()
                        if file.suffix == end and isinstance(policy.action_space, spaces.Box) == box
                    ),
                    default=None,
                )
                for end in (".onnx", ".pt2")
                for label, box in (("discrete", False), ("continuous", True))
            }
    return figures


def markdown(figures: dict[str, Any]) -> str:
    columns = list(next(iter(figures.values())))
    rows = [
        [name, *("–" if own[column] is None else f"{own[column]:.2g}" for column in columns)]
        for name, own in figures.items()
    ]
    return table(["largest difference", *columns], rows)


if __name__ == "__main__":
    show(measure())
