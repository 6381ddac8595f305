"""An algorithm is one module and one row of the table, and nothing else knows it."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from driftsync.cli.rl import rl
from driftsync.coordinator import load_policy, train_policy
from driftsync.workers.rl.settings import ALGORITHMS, load_class
from tests.coordinator.rl import a2c
from tests.coordinator.rl.team_envs import Cue

ROOT = Path(__file__).parents[3]
SMALL = {"sites": 2, "n_envs": 4, "unroll": 8, "hidden": [16], "learning_rate": 0.01}
UNTIL_SOLVED = {"steps": 100_000, "eval_every": 1000, "target_return": 1}


def add_row():
    ALGORITHMS["a2c"] = a2c.ROW


def remove_row():
    del ALGORITHMS["a2c"]


@pytest.fixture
def row(monkeypatch):
    monkeypatch.setitem(ALGORITHMS, "a2c", a2c.ROW)


def assert_has_learnt(policy):
    assert (policy.algo, policy.report.score) == ("a2c", 1)
    assert [policy(np.array([sign, 1], np.float32)) for sign in (-1, 1)] == [0, 1]


def test_a_new_algorithm_learns_at_sites_and_is_saved_and_resumed(row, tmp_path):
    place = {"out": tmp_path, "backend": "simulator"}
    first = train_policy(Cue, "a2c", **SMALL, **UNTIL_SOLVED, **place).report
    assert_has_learnt(load_policy(tmp_path))
    second = train_policy(Cue, steps=first.steps + 256, resume=True, **place).report
    assert second.updates > first.updates


def test_a_new_algorithm_learns_with_a_learner_and_actors(row, client):
    client.run(add_row)
    try:
        policy = train_policy(Cue, "a2c", client=client, one_learner=True, **SMALL, **UNTIL_SOLVED)
    finally:
        client.run(remove_row)
    assert_has_learnt(policy)
    assert policy.report.weight_bytes > 0


def test_a_new_algorithm_has_its_flags(row, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    # The command keeps the flags that it first made, so this one is a copy that has made none.
    command = type(rl)("rl", params=rl.params, callback=rl.callback, settings=rl._make_options)
    flags = "CartPole-v1 --algo a2c --critic-weight 2 --steps 8 --unroll 2 --backend simulator"
    result = CliRunner().invoke(command, [*flags.split(), "--out", str(tmp_path)])
    assert result.exit_code == 0, result.exception
    assert json.loads((tmp_path / "run.json").read_text())["settings"]["critic_weight"] == 2


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_a_row_names_classes_that_exist(algo):
    row = ALGORITHMS[algo]
    assert row.settings.algo == algo
    assert all(load_class(path) for path in (row.learner, row.actor, row.trainer) if path)


def test_only_the_table_and_an_algorithms_own_module_name_it():
    names = {*ALGORITHMS, *(row.settings.__name__ for row in ALGORITHMS.values())}
    naming = {
        path.stem
        for pattern in ("workers/rl/*.py", "coordinator/rl/*.py", "cli/*.py")
        for path in ROOT.glob(pattern)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if (isinstance(node, ast.Constant) and node.value in names)
        or (isinstance(node, ast.Name) and node.id in names)
    }
    assert naming == {"settings", *ALGORITHMS}


def test_the_table_the_flags_and_the_learners_task_import_no_torch(tmp_path):
    script = """
import sys
import driftsync.workers.rl.learner_task
from driftsync.cli.rl import algorithm_options
assert list(algorithm_options()) and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
