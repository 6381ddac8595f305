"""What a round costs as sites are added: bytes, messages and the coordinator's CPU time."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import psutil

from benchmarks.common import logistic, separate_processes, show
from benchmarks.data import Split, noisy_rule
from benchmarks.page import table
from driftsync.coordinator import pinned, start_run
from driftsync.coordinator.runs.base.journal import RunSnapshot
from driftsync.coordinator.runs.base.plan import RunPlan
from driftsync.coordinator.runs.simulator.simulation import Simulation
from driftsync.protocol import wire
from driftsync.protocol.coordinator import RoundClosed
from driftsync.protocol.roster import Commit
from driftsync.protocol.rules import Rules
from driftsync.workers.models.choose import make_trainer
from driftsync.workers.sites.feeds import SourceFeed
from driftsync.workers.sites.runner import SiteSpec


def _batches(site: int, count: int | None, start: int = 0) -> Iterator[Split]:
    numbers = itertools.count(start) if count is None else range(start, count)
    return (noisy_rule(10**6 * site + number, 32) for number in numbers)


class _Timed(Simulation):
    """Times the coordinator's own work: decoding, the state machine and encoding."""

    seconds = 0.0
    models = 0

    def reach_coordinator(self, notice: Any, epoch: int) -> None:
        data, began = wire.encode(notice), time.perf_counter()
        outputs = self.coordinator.tick(self.now) + self.coordinator.receive(wire.decode(data))
        for output in outputs:
            if not isinstance(output, RoundClosed):
                wire.encode(output)
        self.seconds += time.perf_counter() - began
        self.models += sum(map(len, getattr(notice, "drift", ())))
        for output in outputs:
            self.models += sum(map(len, getattr(output, "estimate", ()))) * len(self.nodes)
        self.act(outputs)


def simulated(sites: int, batches: int = 150, bits: int = 0) -> dict[str, float]:
    """A model of 101 float32 weights. Figures are per site and round, except the last."""
    simulation = _Timed(
        RunPlan(Rules(bits=bits), make_trainer(logistic(), [0, 1])),
        [SiteSpec(site, SourceFeed(partial(_batches, site, batches))) for site in range(sites)],
        RunSnapshot(Commit()),
    )
    while not simulation.finished:
        simulation.step()
    totals = simulation.totals
    each = sites * totals.rounds
    return {
        "rounds": totals.rounds,
        "bytes": round(totals.bytes / each),
        "of which control": round((totals.bytes - simulation.models) / each),
        "messages": round(totals.messages / each, 1),
        "microseconds": round(1e6 * simulation.seconds / each),
        "milliseconds a round": round(1e3 * simulation.seconds / totals.rounds, 2),
    }


def on_dask(sites: int = 64, rounds: int = 100) -> dict[str, float]:
    """The CPU time of a worker process that runs only the coordinator, sockets and all."""
    with separate_processes(workers=3) as (client, _):
        *workers, own = sorted(pids := client.run(os.getpid))
        process = psutil.Process(pids[own])
        sources = [pinned(partial(_batches, i, None), workers[i % 2]) for i in range(sites)]
        with start_run(logistic(), sources, classes=[0, 1], threshold=0.02) as run:
            first = next(summary for summary in run.rounds() if summary.round >= 10)
            before = sum(process.cpu_times()[:2])
            last = next(s for s in run.rounds() if s.round >= first.round + rounds)
            seconds = sum(process.cpu_times()[:2]) - before
    each = seconds / (sites * (last.round - first.round))
    return {"microseconds": round(1e6 * each), "sites at a round a second": round(1 / each)}


def measure() -> dict[str, Any]:
    figures: dict[str, Any] = {f"{k} sites": simulated(k) for k in (4, 16, 64, 256, 1024)}
    return figures | {"16 sites, int8": simulated(16, bits=8), "64 sites on Dask": on_dask()}


def markdown(figures: dict[str, Any]) -> str:
    rows = [
        [
            name.replace(" sites", "").replace("int8", "with int8"),
            *(one[key] for key in ("bytes", "of which control", "messages")),
            f"{one['microseconds']} µs",
            f"{one['milliseconds a round']:.1f} ms",
        ]
        for name, one in figures.items()
        if name != "64 sites on Dask"
    ]
    header = ["sites", "bytes", "of which control", "messages", "CPU time"]
    real = figures["64 sites on Dask"]
    return (
        table([*header, "and for the whole round"], rows)
        + f"\n\nOn Dask with 64 sites, the coordinator's process takes {real['microseconds']} µs "
        "per site and round, sockets included.\nAt that rate one coordinator would serve about "
        f"{round(real['sites at a round a second'], -2):,} sites at one round a second."
    )


if __name__ == "__main__":
    show(measure())
