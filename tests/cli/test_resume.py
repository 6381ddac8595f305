import json
import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from driftsync.cli.display import Display
from driftsync.cli.text import describe
from driftsync.coordinator import load_run
from driftsync.coordinator.runs.base import recording
from driftsync.coordinator.runs.base.checkpoint import read_checkpoint
from tests.cli.helpers import SIMULATED, contents, error_of, invoke, orders, train
from tests.cli.test_processes import running
from tests.cli.test_watch import (
    FOLLOW,
    add_orders,
    detach,
    summary_of,
    there,  # noqa: F401
    wait_for_rows,
)
from tests.clusters import eventually

LATE = ["late.csv", "--target", "late", "--out", "run"]
#: A round for each minibatch makes a run long enough to be caught under way.
STEPWISE = [*LATE, "--sync", "periodic"]
FILES = {"run.json", "preprocessing.json", "model.npz", "rounds.jsonl", "result.json"}
#: The command, which freezes with its workers just after it has saved a checkpoint.
FREEZING = """
import os, signal
from driftsync.cli.main import main
from driftsync.coordinator.learning.checkpoint import Checkpointer

def save(self, snapshot, history, real=Checkpointer.save):
    real(self, snapshot, history)
    if snapshot.commit.round >= 3:
        os.killpg(0, signal.SIGSTOP)

Checkpointer.save, Checkpointer.seconds = save, 0.01
main()
"""
#: A module for its workers. Without it, a fast run could end before its second commit.
HOLDING = """
import threading
from driftsync.coordinator.runs.driver.coordinator_task import _CoordinatorLoop

def listen(self, timeout, real=_CoordinatorLoop._listen):
    real(self, timeout)
    if self._machine.commit.round >= 3:
        self._commit(self._machine.commit)
        threading.Event().wait()

_CoordinatorLoop._listen = listen
"""


def assert_whole(summary, rows):
    lines = [json.loads(line) for line in Path("run/rounds.jsonl").read_text().splitlines()]
    assert [line["round"] for line in lines] == list(range(1, summary["rounds"] + 1))
    assert summary["rows"] == lines[-1]["rows"] == load_run("run").report_.rows == rows
    assert set(os.listdir("run")) == FILES | {"checkpoint.npz"}


def interrupt_after(rounds, monkeypatch, *arguments):
    def record(run, *others):
        next(summary for summary in run.rounds() if summary.round >= rounds)
        run.stop()
        real(run, *others)

    real = recording._record_rounds
    with monkeypatch.context() as patch:
        patch.setattr(recording, "_record_rounds", record)
        result = invoke("train", *arguments)
    assert result.exit_code == 130, result.stderr
    return result


def test_a_run_that_was_killed_finishes_on_other_workers(there):  # noqa: F811
    train(*LATE, *SIMULATED, "--passes", 1)
    earlier = {name: Path("run", name).read_bytes() for name in FILES}
    flags = [*STEPWISE, "--passes", "40"]
    Path("holding.py").write_text(HOLDING)
    local = ["--workers", "1", "--sites", "3", "--upload", "holding.py"]
    command = [sys.executable, "-c", FREEZING, "train", *flags, *local]
    with running(*command, stderr=subprocess.PIPE) as process:
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
        assert not read_checkpoint(Path("run")).finished
        assert "still going" in error_of(invoke("train", *flags, "--resume", *there))
        os.killpg(process.pid, signal.SIGKILL)
    assert {name: Path("run", name).read_bytes() for name in FILES} == earlier
    Path("run/.draft-abandoned").mkdir()
    summary = train(*flags, "--resume", *there)
    assert_whole(summary, 24_000)
    assert (summary["sites"], summary["interrupted"], summary["lost_sites"]) == (3, False, [])
    assert summary["score"] > 0.9


def test_an_interrupted_run_goes_on_and_keeps_more_rounds_than_a_checkpoint_does(monkeypatch):
    flags = [*STEPWISE, *SIMULATED, "--passes", 120]
    interrupt_after(990, monkeypatch, *flags)
    interrupt_after(1100, monkeypatch, *flags, "--resume")
    Path("late.csv").rename("moved.csv")
    summary = train("moved.csv", *flags[1:], "--resume")
    assert_whole(summary, 72_000)
    again = train("moved.csv", *flags[1:], "--resume")
    assert_whole(again, 72_000)
    assert again["score"] == summary["score"]


def test_what_cannot_be_resumed_gets_one_line_and_changes_nothing(monkeypatch):
    flags = [*STEPWISE, *SIMULATED]
    assert "needs --out" in error_of(invoke("train", *LATE[:3], "--resume"))
    assert "no checkpoint" in error_of(invoke("train", *flags, "--resume"))
    assert not Path("run").exists()
    interrupt_after(5, monkeypatch, *flags)
    assert "replaces an unfinished one" in interrupt_after(5, monkeypatch, *flags).stderr
    before = contents(Path("run"))
    for more, named in [
        (["--sites", 3], "sites was 2 and is 3"),
        (["--holdout", 0.2], "--holdout was None and is 0.2"),
        (["--model", "svm"], "--model was 'table' and is 'svm'"),
        (["--passes", 3], "passes was 10 and is 3"),
        (["--param", "bins=8"], "--param bins was"),
        (["--batch-size", 8], "batch_size was 32 and is 8"),
    ]:
        assert named in error_of(invoke("train", *flags, "--resume", *more))
    orders(seed=5).drop(columns="minutes").to_csv("late.csv", index=False)
    assert "the data changed" in error_of(invoke("train", *flags, "--resume"))
    assert contents(Path("run")) == before
    Path("run/checkpoint.npz").write_bytes(before["checkpoint.npz"][:-9])
    assert "cut off" in error_of(invoke("train", *flags, "--resume"))


def test_a_detached_follower_resumes_with_its_first_encoding(client, there):  # noqa: F811
    flags = [*FOLLOW, *there, "--out", "run"]
    run_id = detach(*flags)
    add_orders(50)
    wait_for_rows(client, run_id, 650)
    eventually(lambda: read_checkpoint(Path("run")))
    assert "still going" in error_of(invoke("train", *flags, "--resume"))
    summary_of("stop", run_id, *there)
    encoding = Path("run/preprocessing.json").read_text()
    add_orders(70, depot="south")
    run_id = detach(*flags, "--resume")
    wait_for_rows(client, run_id, 720)
    assert_whole(summary_of("stop", run_id, *there), 720)
    assert Path("run/preprocessing.json").read_text() == encoding


@pytest.mark.parametrize(("rows_lost", "said"), [(True, "(rows were"), (False, "(no rows were")])
def test_the_summary_names_lost_sites(rows_lost, said):
    lost = {"site": 1, "cause": "its worker died", "rows_lost": rows_lost}
    summary = train(*LATE, *SIMULATED, "--passes", 1) | {"lost_sites": [lost]}
    assert f"Lost site 1 {said} lost): its worker died" in describe(summary, None)


def test_the_librarys_warnings_are_notices(capsys):
    with Display():
        logging.getLogger("driftsync").warning("site %d is slow", 3)
    assert capsys.readouterr().err == "Note: site 3 is slow\n"
