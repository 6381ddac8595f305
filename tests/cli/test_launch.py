"""``driftsync launch``, with each site in a process of its own."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.cli.helpers import COMMAND, error_of, invoke
from tests.cli.test_processes import running, wait_until
from tests.clusters import eventually

#: Each step adds to an entry of its own, so the result shows how often each got into it.
SCRIPT = """
import os, signal, sys
from pathlib import Path
import torch
from driftsync.workers import current_site
from sibling import ROOM

steps, site = int(sys.argv[1]), current_site()
model = torch.nn.ParameterList([torch.zeros(site.count, ROOM), torch.full((1,), 10.0)])
optimizer = torch.optim.SGD(model.parameters(), lr=1)
site.share(model, optimizer)
Path(f"pid-{site.index}").write_text(str(os.getpid()))
for step in torch.utils.data.DataLoader(range(site.steps, steps), num_workers=1):
    if (site.index, step) == (1, 20):
        exec(sys.argv[2] if sys.argv[2:] and not Path("done").exists() else "")
    optimizer.zero_grad()
    (-model[0][site.index, step % ROOM]).backward()
    optimizer.step()
    site.log(loss=1 / (1 + step), **{"<b>": 2})
site.finish()
print(f"{site.index} of {site.count}:\\x1b[0m {model[0].gt(0).sum()}")
"""
ONCE = 'Path("done").touch(); '


@pytest.fixture(autouse=True)
def script(tmp_path, monkeypatch):
    (tmp_path / "job").mkdir()
    monkeypatch.chdir(tmp_path / "job")
    Path("tally.py").write_text(SCRIPT)
    Path("sibling.py").write_text("ROOM = 40")


def launch(cluster, *arguments):
    return invoke("launch", "--scheduler", cluster.scheduler_address, *arguments)


def is_gone(pid):
    return not Path(f"/proc/{pid}").exists() or ") Z " in Path(f"/proc/{pid}/stat").read_text()


def test_the_script_runs_unchanged_under_plain_python():
    result = subprocess.run([sys.executable, "tally.py", "40"], capture_output=True, text=True)
    assert result.stdout == "0 of 1:\x1b[0m 40\n", result.stderr


def test_a_script_runs_at_every_worker_and_leaves_a_run_directory(cluster):
    result = launch(cluster, "--sync", "periodic", "tally.py", 40, "pass", "--out")
    assert result.exit_code == 0, result.stderr
    *printed, logged, took, saved = result.stdout.splitlines()
    assert sorted(printed) == [f"[site {i}] {i} of 2:\\x1b[0m 80" for i in range(2)]
    assert logged.endswith("loss 0.025, <b> 2") and took.startswith("Took 80 steps")
    assert saved == "Saved to runs/tally-1"
    assert "--out is passed to the script" in result.stderr
    assert torch.load("runs/tally-1/model.pt")["0"].eq(0.5).all()
    second = json.loads(Path("runs/tally-1/rounds.jsonl").read_text().splitlines()[1])
    assert (second["loss"], second["logs"]) == (1, {"loss": 1, "<b>": 2})
    page = invoke("report", "runs/tally-1", "--out", "-").stdout
    assert "tally.py" in page and "&lt;b&gt;" in page and "<dt><b>" not in page
    assert "torch.load" in error_of(invoke("predict", "runs/tally-1", "tally.py"))


def test_an_exception_is_shown_with_the_scripts_own_traceback(cluster):
    result = launch(cluster, "tally.py", 40, "{}['snapped']")
    assert result.exit_code == 1
    lines = result.stderr.splitlines()
    first = lines.index("Traceback (most recent call last):")
    assert "tally.py" in lines[first + 1] and "exec(sys.argv[2]" in lines[first + 2]
    assert lines[-1] == "Error: site 1 failed: KeyError: 'snapped'"
    eventually(lambda: all(is_gone(file.read_text()) for file in Path().glob("pid-*")))


def test_a_script_that_crashes_starts_again_at_its_steps(cluster):
    crash = ONCE + "os.kill(os.getpid(), signal.SIGKILL)"
    result = launch(cluster, "--json", "--out", "run", "tally.py", 40, crash)
    summary = json.loads(result.stdout)
    assert summary["steps"] == 80 and "its process died" in summary["lost_sites"][0]["cause"]
    assert set(torch.load("run/model.pt")["0"].flatten().tolist()) <= {0.5, 1}


def test_a_killed_worker_takes_its_script_along_and_ctrl_c_saves_a_run_that_resumes(cluster):
    kill = (
        ONCE
        + 'Path("orphan").write_text(str(os.getpid())); os.kill(os.getppid(), 9); signal.pause()'
    )
    command = [*COMMAND, "launch", "--workers", "2", "--out", "run", "--json", "tally.py"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}

    def has_gone_on():
        files = list(Path("run").glob(".draft-*/rounds.jsonl"))
        lines = files[0].read_text().split("\n")[:-1] if files else []
        return lines and json.loads(lines[-1])["rows"] > 300

    with running(*command, "1000000", kill, **pipes) as process:
        wait_until(has_gone_on, process)
        os.killpg(process.pid, signal.SIGINT)
        stdout, stderr = process.communicate()
    assert process.returncode == 130, stderr
    summary = json.loads(stdout)
    assert summary["interrupted"] and summary["lost_sites"][0]["site"] == 1
    assert all(is_gone(Path(name).read_text()) for name in ("orphan", "pid-0", "pid-1"))
    steps = summary["steps"]
    resumed = launch(cluster, "--out", "run", "--resume", "--json", "tally.py", steps)
    assert json.loads(resumed.stdout)["steps"] == 2 * steps
    assert f"with {steps:,} steps done" in resumed.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.py"], "does not exist"),
        (["broken.py"], "can't run broken.py: '(' was never closed"),
        (["--resume", "tally.py"], "--resume needs --out"),
        (["--out", ".", "tally.py"], "--out must be new, empty or an earlier run"),
        (["--density", "0.1", "tally.py"], "--density needs --compression topk"),
        (["--batch-size", "8", "tally.py"], "No such option"),
    ],
)
def test_a_mistake_is_named_before_any_worker_starts(arguments, message):
    Path("broken.py").write_text("print(")
    assert message in error_of(invoke("launch", *arguments))
    assert not Path("runs").exists()
