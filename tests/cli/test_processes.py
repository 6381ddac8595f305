"""The command as a process of its own: entry points, signals, the wheel and a separate cluster."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import time
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from driftsync.cli.display import Display
from driftsync.coordinator import load_run
from tests.cli.helpers import COMMAND, SIMULATED, error_of, invoke
from tests.clusters import signal_beside_the_main_thread

CHECKOUT = Path(__file__).parents[2]
PACKAGES = ["common", "protocol", "pubsub", "cluster", "workers", "coordinator", "cli"]
DASK = [sys.executable, "-m", "dask"]
TRAIN = ["train", "late.csv", "--target", "late", "--json"]


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, start_new_session=True, text=True, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def wait_until(condition, process):
    while not condition():  # pytest-timeout bounds this
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout.startswith("Usage: driftsync train")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "dask", "sklearn", "pandas", "pyarrow", "numba", "rich"}


def test_dask_has_the_commands_with_their_exit_statuses():
    result = subprocess.run([*DASK, "driftsync", "train"], capture_output=True, text=True)
    assert result.returncode == 2
    assert result.stderr.startswith("Error: Missing argument")


def test_an_unreachable_scheduler_gets_one_line():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        assert address in error_of(invoke(*TRAIN, "--scheduler", address))


@pytest.mark.parametrize(
    ("number", "place"), [(signal.SIGINT, ["--workers", "1"]), (signal.SIGTERM, SIMULATED)]
)
def test_a_signal_saves_the_model_so_far(number, place):
    command = [*COMMAND, *TRAIN, *place, "--passes", "1000000", "--out", "run"]
    with running(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        rounds = lambda: Path("run").glob(".draft-*/rounds.jsonl")  # noqa: E731
        wait_until(lambda: any(file.read_text().count("\n") > 5 for file in rounds()), process)
        os.killpg(process.pid, number)  # as a terminal does, to the workers too
        stdout, stderr = process.communicate()
    assert process.returncode == 130, stderr
    assert "Traceback" not in stderr
    model = load_run("run")
    assert model.summary["interrupted"]
    assert 0 < json.loads(stdout)["rows"] == model.report_.rows == model.report_.history[-1].rows
    assert set(model.predict("late.csv")) == {"yes", "no"}


def test_a_signal_that_another_thread_takes_saves_the_model_too(monkeypatch):
    def round_closed(display, summary):
        if summary.round == 3:
            signal_beside_the_main_thread(signal.SIGTERM, waiting_in="_wait_for")

    monkeypatch.setattr(Display, "round_closed", round_closed)
    result = invoke(*TRAIN, *SIMULATED, "--passes", 1_000_000, "--out", "run")
    assert result.exit_code == 130, result.stderr
    assert load_run("run").report_.rounds >= 3


def test_a_scheduler_and_a_worker_started_separately_need_no_preload(tmp_path_factory):
    file = str(Path("scheduler.json").resolve())
    common = ["--scheduler-file", file, "--host", "127.0.0.1", "--no-dashboard"]
    common += ["--dashboard-address", "127.0.0.1:0"]
    elsewhere = tmp_path_factory.mktemp("elsewhere")  # relative paths are the client's
    with (
        running(*DASK, "scheduler", *common, "--port", "0", cwd=elsewhere) as scheduler,
        running(*DASK, "worker", *common, "--no-nanny", "--nthreads", "1", cwd=elsewhere),
    ):
        wait_until(lambda: os.path.exists(file) and Path(file).read_text().endswith("}"), scheduler)
        result = invoke(
            *TRAIN, "--scheduler-file", file, "--wait-for-workers", 1, "--sites", 3, "--passes", 5
        )
    assert result.exit_code == 0, result.stderr
    summary = json.loads(result.stdout)
    assert (summary["rows"], summary["sites"]) == (3000, 3)
    assert summary["score"] > 0.9


def test_the_wheel_holds_every_module_and_trains_outside_the_checkout(folder):
    source, installed = folder / "source", folder / "installed"
    for package in PACKAGES:  # a copy, since building leaves files behind
        shutil.copytree(CHECKOUT / package, source / package, ignore=lambda *_: ["__pycache__"])
    for name in "setup.cfg", "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(CHECKOUT / name, source)
    expected = {f"driftsync/{path.relative_to(source)}" for path in source.rglob("*.py*")}
    expected |= {f"driftsync/{package}/py.typed" for package in PACKAGES}

    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--skip-dependency-check"]
    subprocess.run([*build, source], check=True)
    (wheel,) = source.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if name.startswith("driftsync/")} == expected

    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile"]
    subprocess.run([*pip, "--target", installed, wheel], check=True)
    # -S skips the .pth files, and so the editable install: only the wheel's code can be found.
    libraries = [installed, sysconfig.get_path("purelib"), sysconfig.get_path("platlib")]
    output = subprocess.check_output(
        [sys.executable, "-S", installed / "bin/driftsync", *TRAIN, "--workers", "1"],
        # This copy has no compiled kernel yet, and gets one sooner unoptimised.
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, libraries)), "NUMBA_OPT": "0"},
    )
    assert json.loads(output)["score"] > 0.9


def test_ctrl_c_inside_generated_code_still_exits_with_130(tmp_path):
    """Importing a module with a dataclass runs such code."""
    (tmp_path / "program.py").write_text(
        "from driftsync.cli.exits import Commands\n"
        "group = Commands()\n"
        "group.command('wait')(lambda: exec('raise KeyboardInterrupt'))\n"
        "group(['wait'])\n"
    )
    ended = subprocess.run([sys.executable, "-m", "program"], cwd=tmp_path, capture_output=True)
    assert ended.returncode == 130
