"""128 sites on 2 workers, with every process under ``ulimit -n 256``."""

from __future__ import annotations

import json
import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

from benchmarks.common import logistic, separate_processes, show
from benchmarks.data import noisy_rule
from benchmarks.page import table
from driftsync.coordinator import FGMClassifier

PACKAGES = ("Dask", "pyzmq")

_LIMIT, _SITES, _ROWS = 256, 128, 400_000


def _with_peaks(job: Callable[[], int], processes: dict[str, list[int]]) -> dict[str, Any]:
    """The job's rows and seconds, and the most descriptors that each kind of process had."""
    peaks: Counter[str] = Counter()
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            for name, pids in processes.items():
                peaks[name] = max(peaks[name], *(psutil.Process(pid).num_fds() for pid in pids))

    (watcher := threading.Thread(target=watch)).start()
    began = time.monotonic()
    try:
        return {"rows": job(), "seconds": round(time.monotonic() - began, 1), "peaks": peaks}
    finally:
        done.set()
        watcher.join()


def measure() -> dict[str, Any]:
    resource.setrlimit(resource.RLIMIT_NOFILE, (_LIMIT, _LIMIT))
    X, y = noisy_rule(0, _ROWS)
    with (
        separate_processes(workers=2) as (client, started),
        tempfile.TemporaryDirectory() as folder,
    ):
        frame = pd.DataFrame(X[:, :10]).add_prefix("x").assign(y=y)
        frame.to_csv(Path(folder, "rows.csv"), index=False)
        frame.to_parquet(Path(folder, "rows.parquet"), row_group_size=2000)

        def fit() -> int:
            return FGMClassifier(logistic(), n_sites=_SITES, passes=1).fit(X, y).report_.rows

        def train(name: str) -> int:
            command = [sys.executable, "-m", "driftsync.cli", "train", os.path.join(folder, name)]
            command += ["--target", "y", "--passes", "1", "--sites", str(_SITES), "--json"]
            command += ["--scheduler-file", started.file]
            return int(json.loads(subprocess.check_output(command))["rows"])

        jobs = {
            "the client's arrays": fit,
            "a CSV file": lambda: train("rows.csv"),
            "a Parquet file": lambda: train("rows.parquet"),
        }
        pids = {
            "worker": list(client.run(os.getpid).values()),
            "scheduler": [started.scheduler.pid],
        }
        return {name: _with_peaks(job, pids) for name, job in jobs.items()}


def markdown(figures: dict[str, Any]) -> str:
    return table(
        ["rows from", "rows trained on", "time", "most on a worker", "on the scheduler"],
        (
            [name, f"{one['rows']:,}", f"{one['seconds']} s", *one["peaks"].values()]
            for name, one in figures.items()
        ),
    )


if __name__ == "__main__":
    show(measure())
