"""Peak memory and time a round, for a model of 100 MB. Each party is a process of its own."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.common import bytes_of, nanny_variables, separate_processes, show, worker_of
from benchmarks.page import table
from driftsync.coordinator import start_run

PACKAGES = ("Dask", "pyzmq", "NumPy")

MODEL_BYTES = 100_000_000
_STEPS = 40
CASES: list[tuple[int, dict[str, Any]]] = [(2, {}), (4, {}), (2, {"compression": "topk"})]


class Large:
    """A learner that moves every weight in each step, in place."""

    def __init__(self, size: int) -> None:
        self.state = np.random.default_rng(0).standard_normal(size, np.float32)

    def get_state(self) -> np.ndarray:
        return self.state

    def set_state(self, state: np.ndarray) -> None:
        self.state = state

    def learn(self, factor: float) -> None:
        self.state *= factor


def _factors(start: int = 0) -> Iterator[float]:
    return iter([0.999] * (_STEPS - start))


def one_case(sites: int, settings: dict[str, Any], size: int) -> dict[str, float]:
    """Copies are a process's peak over what it held after a run on a tiny model."""
    with separate_processes(sites + 1) as (client, processes):
        start_run(Large(10), [_factors] * (sites + 1), **settings).result()
        workers = client.run(os.getpid)
        pids = [os.getpid(), processes.scheduler.pid, *workers.values()]
        for pid in pids:
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # starts the peak anew
        before = {pid: bytes_of(pid, "VmRSS") for pid in pids}
        learner = Large(size)
        with start_run(learner, [_factors] * sites, **settings) as run:
            next(run.rounds())
            coordinator = workers[worker_of(client, f"driftsync-coordinator-{run.id}")]
            run.result()
            ends = [summary.seconds for summary in run.report.history]
        copies = {pid: (bytes_of(pid, "VmHWM") - before[pid]) / (4 * size) for pid in pids}
    return {
        "client": copies.pop(pids[0]),
        "scheduler": copies.pop(pids[1]),
        "coordinator": copies.pop(coordinator),
        "site": max(copies.values()),
        "seconds": median(later - earlier for earlier, later in pairwise(ends)),
        "rounds": len(ends),
    }


def measure(size: int = MODEL_BYTES // 4) -> list[dict[str, Any]]:
    os.environ |= nanny_variables()
    return [
        {"sites": sites, "settings": settings} | one_case(sites, settings, size)
        for sites, settings in CASES
    ]


def markdown(figures: list[dict[str, Any]]) -> str:
    parties = "client", "scheduler", "coordinator", "site"
    rows = (
        [case["sites"], case["settings"].get("compression", "none")]
        + [f"{case[party]:.1f}" for party in parties]
        + [f"{case['seconds']:.2f} s"]
        for case in figures
    )
    return table(["sites", "compression", *parties, "a round"], rows)


if __name__ == "__main__":
    show(measure())
