"""Every later driftsync must resume these killed runs. Never write them again: add newer ones.

A checkpoint's identity is compared only under the keys that both sides have. So a key that is
renamed would let any value through, and each one has a case here.
"""

import json
import re
import shutil
from pathlib import Path

import pytest
from sklearn.linear_model import Perceptron

from driftsync.coordinator import load_run, start_run
from tests.release.command import invoke, succeed
from tests.release.formats import KILLED_RUN, TABLES, X, Y, estimator

SAMPLES = Path(__file__).parent / "killed_1"
TRAIN = ["train", TABLES / "sales.csv", *KILLED_RUN, "--resume"]


@pytest.fixture
def killed_train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(SAMPLES / "train", tmp_path / "run")


@pytest.fixture
def killed_fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SAMPLES / "fit", "run")


def refusal(*arguments):
    """The differences that the error lists."""
    result = invoke(*arguments)
    assert result.exit_code == 2, result.output
    assert "can't resume" in result.stderr
    return result.stderr.rpartition("another run")[2]


def test_a_killed_train_command_is_resumed(killed_train):
    (draft,) = killed_train.glob(".*/rounds.jsonl")
    earlier = [json.loads(line) for line in draft.read_text().splitlines()]
    summary = json.loads(succeed(*TRAIN, "--json"))
    rounds = [json.loads(line) for line in (killed_train / "rounds.jsonl").read_text().splitlines()]
    assert 0 < earlier[-1]["rows"] < summary["rows"] == load_run("run").report_.rows == 3 * 48
    assert [line["round"] for line in rounds] == [*range(1, summary["rounds"] + 1)]
    assert all(old.items() <= new.items() for old, new in zip(earlier, rounds, strict=False))
    assert not draft.parent.exists()


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--param alpha=0.5", "alpha"),
        ("--param penalty=l1", "penalty"),
        ("--model svm", "model"),
        ("--holdout 0.2", "holdout"),
        ("--target shop", "target"),
        ("--features size,price", "features"),
        ("--site-by shop", "site.by"),
        ("--time-by day", "time.by"),
        ("--task classification", "task"),
        ("--classes no,yes,maybe", "classes"),
        ("--seed 1", "seed"),
        ("--sites 3", "sites"),
        ("--passes 4", "passes"),
        ("--batch-size 4", "batch.size"),
    ],
)
def test_a_killed_train_command_refuses_other_flags(killed_train, flags, named):
    assert re.search(f"{named} was", refusal(*TRAIN, *flags.split()))


def test_a_killed_train_command_refuses_other_data(killed_train):
    Path("other.csv").write_text((TABLES / "sales.csv").read_text().replace("east", "south"))
    assert "the data" in refusal("train", "other.csv", *TRAIN[2:])


def test_a_killed_train_command_refuses_to_follow(killed_train, cluster):
    on_dask = ["--backend", "dask", "--scheduler", cluster.scheduler_address]
    assert "follow was" in refusal(*TRAIN, "--follow", "--passes", 1, *on_dask)


def test_a_killed_fit_is_resumed(killed_fit):
    with pytest.raises(ValueError, match="unfinished run"):
        estimator().fit(X, Y)
    model = estimator(resume=True, n_sites=None).fit(X, Y)
    report = model.report_
    assert (report.rows, report.sites) == (3 * len(X), 2)
    assert [summary.round for summary in report.history] == [*range(1, report.rounds + 1)]
    assert model.score(X, Y) > 0.8


@pytest.mark.parametrize(
    ("name", "value", "named"),
    [
        ("estimator", Perceptron(alpha=0.001), "learner"),
        ("estimator__alpha", 0.5, "alpha"),
        ("n_sites", 3, "sites"),
        *(
            (name, value, name)
            for name, value in {
                "threshold": 0.5,
                "budget": 10,
                "safe_function": "norm",
                "min_radius": 0.5,
                "sync": "once",
                "period": 2,
                "batch_size": 4,
                "passes": 4,
                "shuffle": False,
                "correction": False,
                "momentum": 0.5,
                "compression": "int8",
                "random_state": 1,
            }.items()
        ),
    ],
)
def test_a_killed_fit_refuses_other_settings(killed_fit, name, value, named):
    with pytest.raises(ValueError, match=f"can't resume.*{named} was"):
        estimator(resume=True, **{name: value}).fit(X, Y)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"X": X + 1}, "the data"),
        ({"sites": "interleave"}, "interleave"),
        ({"classes": [0, 1, 2]}, "classes"),
    ],
)
def test_a_killed_fit_refuses_other_inputs(killed_fit, arguments, named):
    with pytest.raises(ValueError, match=f"can't resume.*another run.*{named}"):
        estimator(resume=True).fit(**{"X": X, "y": Y} | arguments)


def test_a_killed_fit_refuses_sources(killed_fit):
    with pytest.raises(ValueError, match=r"can't resume.*the input was"):
        start_run(
            estimator().estimator,
            [list, list],
            classes=[0, 1],
            backend="simulator",
            checkpoint="run",
            resume=True,
        )
