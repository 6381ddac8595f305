"""Runs that go on: --follow, --detach, watch and stop."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from sklearn.linear_model import SGDClassifier

from driftsync.cli.display import Display
from driftsync.coordinator import list_runs, load_run, start_run
from tests.cli.helpers import COMMAND, error_of, invoke, orders, train
from tests.cli.test_processes import running, wait_until

DATA = ["late.csv", "--target", "late"]
FOLLOW = [*DATA, "--follow", "--max-round-seconds", "0.05"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.fixture
def there(client):
    yield ["--scheduler", client.scheduler.address]
    for run in list_runs(client):
        if run.state == "running":
            invoke("stop", run.id, "--scheduler", client.scheduler.address)


def add_orders(n_rows, **changes):
    table = orders(n_rows, seed=1).drop(columns="minutes").assign(**changes)
    table.to_csv("late.csv", mode="a", header=False, index=False)


def detach(*arguments):
    result = invoke("train", *arguments, "--detach")
    assert result.exit_code == 0, result.stderr
    return result.stdout.strip()


def summary_of(*arguments):
    result = invoke(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def wait_for_rows(client, run_id, n_rows):
    while (run := next(run for run in list_runs(client) if run.id == run_id)).rows < n_rows:
        assert run.state == "running"
        time.sleep(0.02)


def test_following_trains_on_added_rows_until_interrupted(there):
    def rows():
        texts = [file.read_text() for file in Path("run").glob(".draft-*/rounds.jsonl")]
        return max([json.loads(x)["rows"] for t in texts for x in t.split("\n")[:-1]], default=0)

    with running(*COMMAND, "train", *FOLLOW, *there, "--out", "run", "--json", **PIPES) as process:
        wait_until(lambda: rows() >= 600, process)
        add_orders(101, depot="south")
        wait_until(lambda: rows() >= 701, process)
        os.killpg(process.pid, signal.SIGINT)
        stdout, stderr = process.communicate()
    assert process.returncode == 130, stderr
    model = load_run("run")
    assert json.loads(stdout)["rows"] == model.report_.rows == 701
    assert (model.predict(table := orders(seed=2)) == table.late).mean() > 0.85


def test_a_detached_run_is_listed_watched_stopped_and_saved(client, there, monkeypatch, folder):
    run_id = detach(*FOLLOW, *there, "--out", "run")
    assert not Path("run/run.json").exists()
    add_orders(50)
    wait_for_rows(client, run_id, 650)
    with running(*COMMAND, "watch", run_id, *there, **PIPES) as process:
        wait_until(lambda: any(Path("run").glob(".draft-*")), process)
        os.killpg(process.pid, signal.SIGINT)
        assert "Stopped watching" in process.communicate()[1]
    assert process.returncode == 130
    assert "is a file" in error_of(invoke("stop", run_id, *there, "--out", "late.csv"))
    (listed,) = [run for run in summary_of("watch", *there)["runs"] if run["id"] == run_id]
    assert (listed["state"], listed["detached"], listed["rows"]) == ("running", True, 650)
    table = [line.split()[:5] for line in invoke("watch", *there).stdout.splitlines()]
    assert [run_id, "running", "yes", "2", "650"] in table
    assert run_id in error_of(invoke("stop", "nothing", *there))

    monkeypatch.chdir(folder.parent)
    result = invoke("stop", run_id, *there)
    assert result.exit_code == 0, result.stderr
    assert "Trained on 650 rows" in result.stdout
    assert len(invoke("predict", folder / "run", folder / "late.csv").stdout.split()) == 651


def test_watch_scores_a_finished_run_unless_its_files_have_changed(there):
    scoring = "--holdout", 0.25, "--metric", "accuracy", "--metric", "recall", "--positive", "no"
    run_id = train(*DATA, *there, *scoring, "--detach", "--out", "first")["id"]
    summary = summary_of("watch", run_id, *there, "--out", "second")
    assert summary["score"] > 0.85 > summary["baseline"]
    diagnostics = json.loads(Path("second/result.json").read_text())["diagnostics"]
    (found, missed), _ = diagnostics["confusion"]["rows"]
    assert summary["scores"]["recall"] == pytest.approx(found / (found + missed))
    assert diagnostics["importance"]["columns"][0]["name"] == "km"
    assert (summary["scored_rows"], summary["interrupted"]) == (150, False)
    assert load_run("second").summary == summary
    assert not Path("first/run.json").exists()
    add_orders(5)
    assert summary_of("watch", run_id, *there)["score"] is None
    assert load_run("first").report_.rows == summary["rows"]


def test_a_new_class_ends_the_run_with_the_model_so_far_saved(client, there):
    run_id = detach(*FOLLOW, *there, "--out", "run")
    wait_for_rows(client, run_id, 600)
    add_orders(1, late="lost")
    error = error_of(invoke("watch", run_id, *there))
    assert all(part in error for part in ("line 602", "'lost'", "--classes", "saved"))
    assert load_run("run").report_.rows == 600


def test_a_new_class_saves_a_run_that_is_not_detached_too(client, there, monkeypatch):
    def follow(*arguments):
        (run,) = [run for run in list_runs(client) if run.state == "running"]
        wait_for_rows(client, run.id, 600)
        add_orders(1, late="lost")

    monkeypatch.setattr(Display, "follow", follow)
    assert "--classes" in error_of(invoke("train", *FOLLOW, *there, "--out", "run"))
    assert load_run("run").report_.rows == 600


def test_stop_ends_a_run_that_python_started_but_cannot_save_it(client, there):
    with start_run(SGDClassifier(), classes=[0, 1], client=client) as run:
        run.feed([[0.0], [1.0]], [0, 1])
        run.sync()
        assert "didn't start it" in error_of(invoke("stop", run.id, *there, "--out", "run"))
        assert summary_of("stop", run.id, *there)["rows"] == 2
        assert run.result().coef_.shape == (1, 1)


@pytest.mark.parametrize(
    "flags", ["--holdout 0.2", "--test late.csv", "--passes 2", "--backend simulator"]
)
def test_follow_refuses_by_name_what_it_cannot_do(flags):
    assert f"Error: {flags.split()[0]}" in error_of(invoke("train", *FOLLOW, *flags.split()))


@pytest.mark.parametrize(
    "command",
    [["train", *DATA, "--detach"], ["train", *DATA, "--detach", "--workers", 1], ["watch"]],
)
def test_a_cluster_must_be_there_already(command):
    assert "already running: give --scheduler" in error_of(invoke(*command))
