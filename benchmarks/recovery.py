"""Seconds from `kill -9` of a worker until a round closes with the rows of every site again."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from statistics import median
from typing import Any

from distributed import Client

from benchmarks.common import Processes, logistic, separate_processes, show, worker_of
from benchmarks.data import Split, noisy_rule
from driftsync.coordinator import Run, start_run
from driftsync.pubsub import Sub


def _endless(site: int, start: int = 0) -> Iterator[Split]:
    return (noisy_rule(2 * number + site, 32) for number in itertools.count(start))


def _start(n_sites: int, **settings: Any) -> Run:
    """The threshold keeps rounds short, so that the wait for one to end adds little."""
    sources = [partial(_endless, site) for site in range(n_sites)]
    return start_run(logistic(), sources, classes=[0, 1], threshold=0.02, **settings)


def _await_round(results: Sub, sites: set[int]) -> None:
    """Until a round closes with rows of just these sites."""
    while results.get(timeout=60).site_loss.keys() != sites:
        pass


def _add_spare(client: Client, processes: Processes, wait: float) -> str:
    pid = processes.add_worker().pid
    client.wait_for_workers(4, timeout=60)
    spare = next(worker for worker, found in client.run(os.getpid).items() if found == pid)
    time.sleep(wait)
    return str(spare)


def _recover(client: Client, processes: Processes, victim: str, wait: float) -> float:
    """Three workers have two sites and the coordinator. A fourth is free, and ends up in use."""
    with _start(2) as run:
        next(summary for summary in run.rounds() if summary.round >= 10)
        spare = _add_spare(client, processes, wait)
        key = f"driftsync-{victim}-{run.id}" + ("-0" if victim == "site" else "")
        pid = client.run(os.getpid)[worker_of(client, key)]
        with Sub(f"{run.id}/results", lossy=True) as results:
            _await_round(results, {0, 1})
            began = time.perf_counter()
            processes.kill(pid)
            # What was under way at the kill doesn't count.
            if victim == "site":
                _await_round(results, {1})
            else:
                while len(client.nthreads()) == 4:
                    pass
                with suppress(TimeoutError):
                    while True:
                        results.get(timeout=0)
            _await_round(results, {0, 1})
            seconds = time.perf_counter() - began
        if worker_of(client, key) != spare:
            raise RuntimeError(f"the {victim} didn't restart on the free worker")
    return seconds


def measure(repeats: int = 3) -> dict[str, Any]:
    """The free worker is a new process, which joins some time before the kill, or just before."""
    figures = {}
    with separate_processes(workers=3) as (client, processes):
        for victim in ("site", "coordinator"):
            for wait in (8, 0) if victim == "site" else (0,):
                times = [_recover(client, processes, victim, wait) for _ in range(repeats)]
                figures[f"{victim}, worker free for {wait} s"] = {
                    "median seconds": round(median(times), 2),
                    "longest": round(max(times), 2),
                }
    return figures


def markdown(figures: dict[str, Any]) -> str:
    seconds = {name: one["median seconds"] for name, one in figures.items()}
    return (
        f"A site: {seconds['site, worker free for 8 s']:.2f} s, or "
        f"{seconds['site, worker free for 0 s']:.1f} s if the free worker has only just started. "
        f"The coordinator: {seconds['coordinator, worker free for 0 s']:.2f} s."
    )


if __name__ == "__main__":
    show(measure())
