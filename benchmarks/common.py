"""What the benchmarks share: a cluster, fair timing, and output."""

from __future__ import annotations

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import dask
from distributed import Client
from sklearn.linear_model import SGDClassifier

from benchmarks.page import FIGURES_FILE, write_atomically
from driftsync.cluster.connection import open_client

_SEEDS = itertools.count()


@contextmanager
def two_workers() -> Iterator[Client]:
    with open_client(n_workers=2) as client, client.as_current():
        yield client


class Processes:
    """A scheduler and workers, each a process of its own that can be measured or killed."""

    def __init__(self, folder: str, host: str = "127.0.0.1", prefix: Sequence[str] = ()) -> None:
        self.file = os.path.join(folder, "scheduler.json")
        self.started: list[subprocess.Popen[bytes]] = []
        self.scheduler = self._start(prefix, "scheduler", host, "--port", "0")

    def add_worker(
        self, host: str = "127.0.0.1", prefix: Sequence[str] = (), *flags: str
    ) -> subprocess.Popen[bytes]:
        return self._start(prefix, "worker", host, "--no-nanny", "--nthreads", "1", *flags)

    def kill(self, pid: int) -> None:
        (process,) = [process for process in self.started if process.pid == pid]
        process.kill()
        process.wait()

    def close(self) -> None:
        for process in self.started:
            process.kill()
            process.wait()

    def _start(
        self, prefix: Sequence[str], role: str, host: str, *flags: str
    ) -> subprocess.Popen[bytes]:
        command = [*prefix, sys.executable, "-m", f"distributed.cli.dask_{role}", *flags]
        command += ["--host", host, "--scheduler-file", self.file]
        command += ["--no-dashboard", "--dashboard-address", f"{host}:0"]
        self.started.append(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        return self.started[-1]


def worker_of(client: Client, key: str) -> str:
    """The address of the worker that runs the task whose key starts so."""
    (worker,) = [
        worker
        for worker, keys in client.processing().items()
        if any(str(running).startswith(key) for running in keys)
    ]
    return str(worker)


@contextmanager
def separate_processes(workers: int) -> Iterator[tuple[Client, Processes]]:
    with tempfile.TemporaryDirectory() as folder, closing(Processes(folder)) as processes:
        for _ in range(workers):
            processes.add_worker()
        with Client(scheduler_file=processes.file) as client:
            client.wait_for_workers(workers, timeout=60)
            yield client, processes


def bytes_of(pid: int, field: str) -> int:
    """A process's memory: now (``VmRSS``), or at its peak (``VmHWM``)."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def nanny_variables() -> dict[str, str]:
    """The environment that a nanny would give a worker. Those of `Processes` have no nanny."""
    return {k: str(v) for k, v in dask.config.get("distributed.nanny.pre-spawn-environ").items()}


def logistic(**parameters: Any) -> SGDClassifier:
    return SGDClassifier(
        **{"loss": "log_loss", "learning_rate": "constant", "eta0": 0.01} | parameters
    )


def fit_afresh(model: Any, X: Any, y: Any) -> Any:
    """With the same seed, Dask could answer a repeated fit with the results of the last one."""
    model.estimator.set_params(random_state=next(_SEEDS))
    return model.fit(X, y, classes=[0, 1]).estimator_


def race(sides: Mapping[str, Callable[[], Any]], repeats: int) -> dict[str, tuple[float, Any]]:
    """Each side's median seconds and last result. Sides take turns, after one untimed turn."""
    results = {name: side() for name, side in sides.items()}
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(repeats):
        for name, side in sides.items():
            began = time.perf_counter()
            results[name] = side()
            seconds[name].append(time.perf_counter() - began)
    return {name: (median(seconds[name]), results[name]) for name in sides}


def show(figures: Any) -> None:
    """Hands the figures to ``python -m benchmarks``, or prints them in a run without it."""
    text = json.dumps(figures, indent=2)
    if file := os.environ.get(FIGURES_FILE):
        write_atomically(Path(file), text)
    else:
        print(text)
