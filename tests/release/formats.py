"""Writes samples of the file formats into ``tests/formats``, and says how each one was made.

``python -m tests.release.formats`` writes those that are missing, and leaves the others alone.
The tests import the inputs from here, so an input must stay as it is once its sample is stored.
"""

import json
import multiprocessing
import os
import shutil
import sys
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
from distributed import Client
from sklearn.linear_model import SGDClassifier

from driftsync.coordinator import EnvFleet, FGMClassifier, load_policy, load_run, train_policy
from driftsync.workers import (
    ActionRepeat,
    AugmentEpisodes,
    ColourJitter,
    FlattenKeys,
    Opponent,
    RandomShift,
    RecordEpisodes,
    SelectChannels,
    SideObservation,
    Skills,
    TransformKeys,
)
from driftsync.workers.examples import DUEL_OPPONENTS, BlocksEnv, DuelEnv, GoalEnv
from tests.clusters import local_cluster
from tests.release import HERE
from tests.release.command import succeed
from tests.release.user_code import Counter, Small, corner

FORMATS = HERE.parent / "formats"

#: Quarters are exact, so these rows have the same fingerprint on every machine.
X = (np.arange(96)[:, None] * [3, 5, 7] % [11, 13, 17] - 6) / 4
Y = (X[:, 0] + X[:, 1] > 0).astype(int)


def plain(value):
    """``value`` as JSON's types."""
    return json.loads(json.dumps(value, default=lambda array: array.tolist()))


def assert_close(actual, expected):
    """Compare with stored JSON. Numbers may be rounded otherwise, and dicts may have more keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_close(actual[key], value)
    elif isinstance(expected, list):
        assert len(actual) == len(expected)
        for one, value in zip(actual, expected, strict=True):
            assert_close(one, value)
    elif isinstance(expected, float):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)
    else:
        assert actual == expected


def expected(sample):
    """What the release answered, which is stored beside the sample."""
    return json.loads(sample.with_suffix(".json").read_text(encoding="utf-8"))


def store_expected(sample, answers):
    sample.with_suffix(".json").write_text(json.dumps(plain(answers)) + "\n", encoding="utf-8")


def check_no_local_path(folder):
    places = [HERE.parent.parent, Path.home(), sys.prefix, sys.base_prefix, tempfile.gettempdir()]
    for path in filter(Path.is_file, folder.rglob("*")):
        if found := [place for place in places if os.fsencode(place) in path.read_bytes()]:
            raise ValueError(f"{path} names {found[0]}")


@contextmanager
def scratch_folder():
    """Work in an empty folder, with relative paths left relative, so that no sample names it."""
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        mock.patch.object(Path, "absolute", lambda path: path),
    ):
        yield


# Run directories

TABLES = FORMATS / "tables"
#: The data and the flags of ``driftsync train``.
RUNS = {
    "mlp": ("sales.csv", "--target sold --model mlp --param hidden_layer_sizes=[3]"),
    "regression": ("sales.csv", "--target price"),
    "sparse": ("sales.svm", "--model svm"),
}
KILLED_RUN = [
    *("--target", "sold", "--model", "logistic", "--param", "alpha=0.001", "--passes", "3"),
    *("--batch-size", "8", "--backend", "simulator", "--out", "run"),
]


def write_tables(folder):
    folder.mkdir()
    table, sparse = ["day,size,shop,price,sold"], []
    for i, ((a, b, c), y) in enumerate(zip(X[:48], Y, strict=False)):
        shop = ["east", "north", "west"][i % 3]
        table.append(f"2024-03-{1 + i % 28:02},{a},{shop},{10 + 2 * a + b},{['no', 'yes'][y]}")
        sparse.append(f"{y} {i % 2}:{a} 2:{b} 5:{c}")
    (folder / "sales.csv").write_text("\n".join(table) + "\n")
    (folder / "sales.svm").write_text("\n".join(sparse) + "\n")


def write_run(folder):
    data, flags = RUNS[folder.name]
    shutil.copy(TABLES / data, data)
    quick = "--passes 2 --sync periodic --backend simulator --sites 2 --out run"
    succeed("train", data, *flags.split(), *quick.split())
    description = Path("run/run.json")
    description.write_text(description.read_text().replace(f"{Path.cwd()}/", ""))
    shutil.copytree("run", folder, ignore=shutil.ignore_patterns("checkpoint.npz"))
    store_expected(folder, load_run(folder).predict(data))


# Checkpoints of runs that were killed


def estimator(**changes):
    settings = {"n_sites": 2, "passes": 3, "batch_size": 8, "threshold": "auto"}
    place = {"backend": "simulator", "checkpoint": "run"}
    return FGMClassifier(SGDClassifier(alpha=0.001), **settings, **place).set_params(**changes)


def _until_killed(train):
    """Call ``train`` in a process that dies just after it has saved its third round."""
    from driftsync.coordinator.runs.base.checkpoint import Checkpointer

    def save(self, snapshot, history, real=Checkpointer.save):
        real(self, snapshot, history)
        if snapshot.commit.round >= 3:
            os._exit(9)

    with mock.patch.multiple(Checkpointer, save=save, seconds=1e-9):
        process = multiprocessing.get_context("fork").Process(target=train)
        process.start()
    process.join()
    assert process.exitcode == 9


def write_killed_run(folder):
    _until_killed(lambda: succeed("train", TABLES / "sales.csv", *KILLED_RUN, "--sites", 2))
    shutil.copytree("run", folder)


def write_killed_fit(folder):
    _until_killed(lambda: estimator().fit(X, Y))
    shutil.copytree("run", folder)


# Policy directories

#: Classes in a spec are stored by their import paths, which lead into private modules.
GOAL = {"entry_point": GoalEnv, "max_episode_steps": 5}
BLOCKS = {
    "entry_point": BlocksEnv,
    "kwargs": {"n_blocks": 2},
    "max_episode_steps": 5,
    "wrappers": [
        {"name": "AugmentEpisodes", "augmentations": [RandomShift, ColourJitter], "key": "image"},
        {"name": "TransformKeys", "pipelines": {"image": corner}},
        FlattenKeys,
    ],
}
TINY = {"steps": 64, "sites": 1, "n_envs": 2, "unroll": 8, "eval_every": 64, "eval_episodes": 1}
_APEX = {"learning_starts": 16, "batch_size": 4, "capacity": 64, "steps_per_update": 8}
#: The environment, and the keywords of `train_policy`.
POLICIES = {
    "apex": ("CartPole-v1", {"algo": "apex", "hidden": [4], **_APEX}),
    "central": (GOAL, {"central": True, "hidden": [4], "epochs": 1}),
    "own_network": ("CartPole-v1", {"network": Small, "network_kwargs": {"width": 3}, "epochs": 1}),
    "wrapped": (BLOCKS, {"hidden": [4], "epochs": 1}),
}
#: These have a learner, and so need a cluster.
ON_DASK = ("apex", "central", "sac")
POLICIES_2 = {
    "sac": ("Pendulum-v1", {"algo": "sac", "hidden": [4], **_APEX, "learning_rate": [0.01, 0]}),
    "masked": (
        {"entry_point": "tests.coordinator.rl.simple_envs:Doors"},
        {"hidden": [4], "epochs": 1, "eval_actions": "both"},
    ),
}


def policy_answers(policy):
    """Its actions in a fixed series of observations, and its network's weights."""
    space = policy.observation_space
    seen = np.sin(np.arange(8 * space.shape[0]) * 1.7).reshape(8, -1)
    seen = (seen if space.dtype.kind == "f" else 2 * abs(seen)).astype(space.dtype)
    mask = {"action_mask": [1, 0, 1, 0]} if policy.masked else {}
    return {
        "algo": policy.algo,
        "actions": [policy(one, reward=1, **mask) for one in seen],
        "weights": {name: float(w.sum()) for name, w in policy.network.state_dict().items()},
        "steps": policy.report.steps,
    }


def write_policy(folder):
    env, keywords = (POLICIES | POLICIES_2)[folder.name]
    if folder.name in ON_DASK:
        with local_cluster() as cluster, Client(cluster):
            train_policy(env, out=folder, **TINY, **keywords)
    else:
        train_policy(env, out=folder, backend="simulator", **TINY, **keywords)
    store_expected(folder, policy_answers(load_policy(folder)))


# Snapshots


def preprocessed():
    env = SideObservation(Counter(), ["secret"])
    env = AugmentEpisodes(env, [RandomShift(1), ColourJitter()], key="image")
    env = SelectChannels(env, "br", key="image")
    space = gym.spaces.Box(0, 255, (1,), np.uint8)
    env = TransformKeys(env, {"image": corner, "total": (np.flip, space)})
    return ActionRepeat(FlattenKeys(env), 2)


def skilled():
    return Skills(Counter(), 2, lengths=2, scripts={1: [2, 1, 2]})


def recorded():
    return RecordEpisodes(skilled(), "videos", key="image")


def duel():
    return Opponent(DuelEnv(), DUEL_OPPONENTS)


#: An environment, and the action that it is given at every step.
ENVS = {
    "blocks": (lambda: BlocksEnv(2), 1),
    "duel": (duel, 1),
    "goal": (lambda: gym.make("driftsync/Goal-v0"), [0.5, -1.0]),
    "preprocessed": (preprocessed, 1),
    "recorded": (recorded, (1, 0)),
    "skills": (skilled, (1, 0)),
}


def without_images(observation):
    is_dict = isinstance(observation, dict)
    return {k: v for k, v in observation.items() if k != "image"} if is_dict else observation


def fleet_answers(fleet, action):
    """The observation now, and the next three steps."""
    seen = without_images(fleet.observe(0))
    steps = [fleet.step(action, 0) for _ in range(3)]
    return [seen, [[without_images(step[0]), *step[1:]] for step in steps]]


def write_snapshot(folder):
    make, action = ENVS[folder.name]
    with EnvFleet(make, 1, backend="inline") as fleet:
        fleet.reset(seed=0)
        fleet.step([action])
        assert fleet.save(folder)
        store_expected(folder, fleet_answers(fleet, action))


WRITERS = {
    "tables": write_tables,
    "killed_1/train": write_killed_run,
    "killed_1/fit": write_killed_fit,
    **{f"models_1/{name}": write_run for name in RUNS},
    **{f"policy_1/{name}": write_policy for name in POLICIES},
    **{f"policy_2/{name}": write_policy for name in POLICIES_2},
    **{f"wrapped_snapshot_1/{name}": write_snapshot for name in ENVS},
}


def main():
    for name, write in WRITERS.items():
        if not (folder := FORMATS / name).exists():
            with scratch_folder():
                write(folder)
            check_no_local_path(folder)


if __name__ == "__main__":
    main()
