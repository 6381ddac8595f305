"""A long run on an adaptive cluster whose workers are short-lived and killed, as is its scheduler.

The learner is that of `chaos`, whose own state records the rows it has seen.
"""

from __future__ import annotations

import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from statistics import median
from typing import Any, NamedTuple

import cloudpickle
import psutil
from distributed import Client

from benchmarks import chaos
from benchmarks.common import show
from benchmarks.page import table
from driftsync.coordinator import Run, RunError

PACKAGES = ("Dask", "pyzmq")

_SITES, _MOST_WORKERS, _MEAN_KILL_SECONDS = 4, 3, 25
#: The scheduler, the nannies and Dask's `Adaptive`, in one process. It starts with no worker.
_CLUSTER = f"""
import sys, threading, dask
from distributed import LocalCluster

dask.config.set({{"distributed.deploy.lost-worker-timeout": "1h"}})
cluster = LocalCluster(
    n_workers=0, threads_per_worker=1, host="127.0.0.1", scheduler_port=int(sys.argv[1]),
    dashboard_address=None, scheduler_kwargs={{"dashboard_address": "127.0.0.1:0"}},
    lifetime="60s", lifetime_stagger="10s", lifetime_restart=True,
)
cluster.adapt(minimum=0, maximum={_MOST_WORKERS})
threading.Event().wait()
"""


class _Sample(NamedTuple):
    seconds: float
    megabytes: float
    descriptors: int


class _Soak:
    def __init__(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.began = time.monotonic()
        self.samples: dict[str, list[_Sample]] = {}
        self.events: Counter[str] = Counter()
        self._random = random.Random(0)

    def start_cluster(self) -> None:
        command = [sys.executable, "-c", _CLUSTER, str(self.port)]
        self._cluster = subprocess.Popen(command, start_new_session=True, stderr=subprocess.DEVNULL)

    def kill_cluster(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._cluster.pid, signal.SIGKILL)
        self._cluster.wait()

    def disturb(self, client: Client, run: Run, scheduler: str, until: float) -> None:
        """Kill workers at random and take samples, until so many seconds from the start."""
        client.subscribe_topic("driftsync", lambda event: self.events.update([event[1]["action"]]))
        while (now := time.monotonic() - self.began) < until:
            with suppress(TimeoutError):
                run.result(timeout=1)
            workers = self._workers()
            self._sample("client", psutil.Process(), now)
            self._sample(scheduler, psutil.Process(self._cluster.pid), now)
            for worker in workers:
                self._sample("workers", worker, now)
            if workers and self._random.random() < 1 / _MEAN_KILL_SECONDS:
                with suppress(psutil.NoSuchProcess):
                    self._random.choice(workers).kill()
                    self.events["kills"] += 1

    def _workers(self) -> list[psutil.Process]:
        found = []
        for child in psutil.Process(self._cluster.pid).children():
            with suppress(psutil.Error):
                found += [child] if "spawn_main" in " ".join(child.cmdline()) else []
        return found

    def _sample(self, name: str, process: psutil.Process, now: float) -> None:
        with suppress(psutil.Error):
            sample = _Sample(now, process.memory_info().rss / 1e6, process.num_fds())
            self.samples.setdefault(name, []).append(sample)


def _ends(samples: list[_Sample], window: float) -> dict[str, list[float]]:
    """The medians of the second window of time, when all has been loaded, and of the last."""
    first, last = samples[0].seconds + window, samples[-1].seconds - window
    early = [one for one in samples if first <= one.seconds < first + window]
    late = [one for one in samples if one.seconds > last]
    return {
        "MB": [round(median(one.megabytes for one in part)) for part in (early, late)],
        "descriptors": [round(median(one.descriptors for one in part)) for part in (early, late)],
    }


def measure(seconds: float = 900, rows: int = 60_000) -> dict[str, Any]:
    cloudpickle.register_pickle_by_value(chaos)
    with tempfile.TemporaryDirectory() as folder:
        audit, soak = chaos.Audit(folder, rows), _Soak()
        options = {"began": time.time(), "checkpoint": os.path.join(folder, "checkpoint")}
        try:
            soak.start_cluster()
            with (
                Client(f"tcp://127.0.0.1:{soak.port}", set_as_default=False) as client,
                audit.start(_SITES, seconds, client=client, **options) as run,
            ):
                soak.disturb(client, run, "first scheduler", seconds / 2)
                soak.kill_cluster()
                with suppress(RunError):
                    run.result()
            soak.start_cluster()
            with (
                Client(f"tcp://127.0.0.1:{soak.port}", set_as_default=False) as client,
                audit.start(_SITES, seconds, client=client, resume=True, **options) as run,
            ):
                soak.disturb(client, run, "second scheduler", seconds - 1)
                figures = audit.figures(run)
        finally:
            soak.kill_cluster()
    ends = {name: _ends(samples, seconds / 10) for name, samples in soak.samples.items()}
    return {"run": figures, "events": dict(soak.events), "processes": ends}


def markdown(figures: dict[str, Any]) -> str:
    run, events = figures["run"], figures["events"]
    rows = (
        [name, *(f"{early}, then {late}" for early, late in ends.values())]
        for name, ends in figures["processes"].items()
    )
    return (
        f"{events['kills']} kills, {events['driftsync-restart']} restarts of tasks and "
        f"{events['driftsync-handover']} handovers; {chaos.audited(run)}; accuracy "
        f"{run['accuracy']:.3f}.\n\n{table(['process', 'MB', 'descriptors'], rows)}"
    )


if __name__ == "__main__":
    show(measure())
