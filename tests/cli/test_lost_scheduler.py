"""Commands whose scheduler dies, and two commands that want one folder."""

import json
import signal
from pathlib import Path

import pytest

from driftsync.coordinator.runs import RunWriter
from tests.cli.helpers import COMMAND, SIMULATED, contents, error_of, invoke, train
from tests.cli.test_processes import running, wait_until
from tests.cli.test_resume import HOLDING, assert_whole
from tests.cli.test_watch import FOLLOW, PIPES, detach
from tests.clusters import Daemons

DATA = ["late.csv", "--target", "late"]
#: Only a worker that was started with this variable holds its run.
HOLDING_IF_ASKED = HOLDING.replace(
    "_CoordinatorLoop._listen = listen",
    "import os\nif os.environ.get('HOLD'):\n    _CoordinatorLoop._listen = listen",
).replace("threading.Event()", "open('held', 'w').close()\n        threading.Event()")


def held_run(daemons, *flags):
    """A command whose run stands still after three rounds, until its workers are replaced."""
    Path("holding.py").write_text(HOLDING_IF_ASKED)
    where = ["--scheduler-file", daemons.file, "--wait-for-workers", "1", "--upload", "holding.py"]
    steps = ["--sync", "periodic", "--passes", "5", "--sites", "2", "--json"]
    return running(*COMMAND, "train", *DATA, *steps, *where, *flags, **PIPES)


@pytest.fixture
def doomed(folder):
    with Daemons(folder, environment={"HOLD": "1"}) as daemons:
        processes = daemons.scheduler(), daemons.worker()
        wait_until(Path(daemons.file).exists, processes[0])
        yield daemons, *processes


@pytest.mark.parametrize(
    ("how", "flags", "advice"),
    [
        (signal.SIGTERM, [], "only a run with --out can be resumed"),
        (
            signal.SIGKILL,
            ["--out", "run", "--wait-for-scheduler", "0.5"],
            "--resume goes on from run",
        ),
    ],
)
def test_a_dead_scheduler_ends_a_command_in_one_line_that_says_what_to_do(
    doomed, how, flags, advice
):
    daemons, scheduler, _ = doomed
    with held_run(daemons, *flags) as process:
        wait_until(Path("run/checkpoint.npz" if flags else "held").exists, process)
        scheduler.send_signal(how)
        stdout, stderr = process.communicate(timeout=30)
    assert (process.returncode, stdout) == (1, "")
    assert "Traceback" not in stderr
    (line,) = [line for line in stderr.splitlines() if "Error" in line]
    assert stderr.endswith(f"{line}\n")
    assert "Dask scheduler" in line and advice in line


def test_a_command_waits_for_its_schedulers_return_and_resumes_by_itself(doomed, folder):
    daemons, *processes = doomed
    with held_run(daemons, "--out", "run") as process, Daemons(folder) as returned:
        wait_until(Path("run/checkpoint.npz").exists, process)
        daemons.kill(*processes)
        notice = next(line for line in process.stderr if "lost the Dask scheduler" in line)
        assert "waiting up to 600 s" in notice and "--resume" in notice
        Path(daemons.file).unlink()
        returned.scheduler(), returned.worker()
        stderr, stdout = process.stderr.read(), process.stdout.read()
        assert process.wait() == 0, stderr
    assert stderr.index("the scheduler is back") < stderr.index("resuming after round")
    assert "Traceback" not in stderr
    assert_whole(json.loads(stdout), 3000)


def test_watching_a_detached_run_whose_scheduler_dies_says_how_to_resume(doomed):
    daemons, scheduler, _ = doomed
    where = ["--scheduler-file", daemons.file]
    flags = [*FOLLOW, *where, "--wait-for-workers", 1, "--out", "run"]
    run_id = detach(*flags)
    wait_until(Path("run/checkpoint.npz").exists, scheduler)
    assert f"`driftsync stop {run_id}`" in error_of(invoke("train", *flags, "--resume"))
    with running(*COMMAND, "watch", run_id, *where, **PIPES) as process:
        wait_until(lambda: any(path.is_dir() for path in Path("run").iterdir()), process)
        daemons.kill(scheduler)
        (line,) = process.communicate(timeout=30)[1].splitlines()
    assert line.endswith(f"with --resume, goes on from {Path('run').absolute()}")


@pytest.mark.parametrize("has_run", [False, True])
def test_a_second_command_on_one_folder_is_refused_and_changes_nothing(has_run):
    flags = [*DATA, *SIMULATED, "--passes", 1, "--out", "run"]
    if has_run:
        train(*flags)
    with RunWriter("run"):
        before = contents(Path("run"))
        assert "the run in run is still going" in error_of(invoke("train", *flags))
        assert contents(Path("run")) == before
    assert train(*flags)["rows"] == 600
