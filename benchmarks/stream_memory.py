"""Resident memory of every process while a stream runs for 10,000 rounds."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Iterator
from functools import partial
from typing import Any

import psutil

from benchmarks.common import logistic, separate_processes, show
from benchmarks.data import Split, noisy_rule
from benchmarks.page import table
from driftsync.coordinator import start_run


def endless(site: int) -> Iterator[Split]:
    for number in itertools.count():
        yield noisy_rule(2 * number + site, 32)


def _role() -> tuple[str, int]:
    reads = any(thread.name == "driftsync-read-ahead" for thread in threading.enumerate())
    return "site" if reads else "coordinator", os.getpid()


def measure(rounds: int = 10_000) -> dict[str, Any]:
    """MB at each fifth of the run. By the first, the report's history has reached its bound."""
    with separate_processes(workers=3) as (client, processes):
        sources = [partial(endless, site) for site in range(2)]
        pids = {"client": os.getpid(), "scheduler": processes.scheduler.pid}
        megabytes: dict[str, list[float]] = {}
        with start_run(logistic(), sources, classes=[0, 1], threshold=0.02) as run:
            marks = [rounds * fifth // 5 for fifth in range(1, 6)]
            summaries = run.rounds()
            next(summary for summary in summaries if summary.round >= 10)
            for number, (role, pid) in enumerate(sorted(client.run(_role).values())):
                pids[f"{role} {number}" if role == "site" else role] = pid
            for mark in marks:
                next(summary for summary in summaries if summary.round >= mark)
                for name, pid in pids.items():
                    resident = psutil.Process(pid).memory_info().rss
                    megabytes.setdefault(name, []).append(round(resident / 1e6, 1))
    return {"rounds": marks, "megabytes": megabytes}


def markdown(figures: dict[str, Any]) -> str:
    """Of the sites it gives the larger."""
    megabytes = figures["megabytes"]
    sites = [marks for name, marks in megabytes.items() if name.startswith("site")]
    return table(
        ["round", "client", "scheduler", "coordinator", "a site"],
        (
            [f"{figures['rounds'][mark]:,}"]
            + [megabytes[name][mark] for name in ("client", "scheduler", "coordinator")]
            + [max(site[mark] for site in sites)]
            for mark in (0, -1)
        ),
    )


if __name__ == "__main__":
    show(measure())
