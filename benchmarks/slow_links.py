"""The network of `sorted_sites` on Dask, with each site behind a slow link. A step takes 40 ms.

It needs root and iproute2.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import closing
from statistics import median
from typing import Any

from distributed import Client

from benchmarks import sorted_sites
from benchmarks.common import Processes, show
from benchmarks.namespaces import SlowSwitch, inside, namespaces
from benchmarks.page import settings_text, table
from driftsync.coordinator import pinned, start_run

PACKAGES = ("Dask", "pyzmq", "NumPy")

_HUB, _SITES = "10.78.0.1", [f"10.78.0.{11 + site}" for site in range(sorted_sites.SITES)]
_STEP_SECONDS = 0.04
_TOP_K = {"compression": "topk"}
#: For each link's Mbit/s and round trip in ms, the settings to try and their numbers of seeds.
CASES: dict[tuple[int, int], list[tuple[dict[str, Any], int]]] = {
    (100, 50): [
        (_TOP_K, 5),
        (_TOP_K | {"max_lag": 0}, 1),
        ({}, 1),
        ({"threshold": 0.03, "compression": "int4"}, 1),
        ({"sync": "periodic", "period": 30, "compression": "int4", "momentum": 0.6}, 1),
    ],
    (10, 200): [(_TOP_K, 5), (_TOP_K | {"max_lag": 0}, 1)],
}


def _be_the_client(file: str, runs: list[tuple[dict[str, Any], int]]) -> None:
    """Prints an empty line as each run starts, and its figures as it ends."""
    warnings.simplefilter("ignore", RuntimeWarning)
    with Client(scheduler_file=file, timeout=120) as client:
        client.wait_for_workers(1 + len(_SITES), timeout=120)
        workers = sorted(worker for worker in client.nthreads() if f"/{_HUB}:" not in worker)
        client.run(sorted_sites.load_rows, workers=workers)
        for settings, seed in runs:
            print(flush=True)
            began, sources = time.monotonic(), map(pinned, sorted_sites.sources(seed), workers)
            run = start_run(sorted_sites.Network(seed, _STEP_SECONDS), sources, **settings)
            network, report = run.result(), run.report
            computing = sum(report.site_computing.values())
            figures = {
                "seconds": time.monotonic() - began,
                "accuracy": network.accuracy(),
                "computing": computing / (computing + sum(report.site_waiting.values())),
                "MB": report.bytes / 1e6,
                "rounds": report.rounds,
            }
            print(json.dumps(figures), flush=True)


def on_link(mbit: int, ms: int, runs: list[tuple[dict[str, Any], int]]) -> list[dict[str, float]]:
    """The figures of a run for each of these settings and seeds."""
    with (
        namespaces([_HUB, *_SITES]) as network,
        closing(SlowSwitch(network, _HUB, _SITES, mbit, ms / 1000)) as switch,
        tempfile.TemporaryDirectory() as folder,
        closing(Processes(folder, _HUB, inside(network, _HUB))) as processes,
    ):
        for host in (_HUB, *_SITES):
            processes.add_worker(host, inside(network, host))
        command = [*inside(network, _HUB), sys.executable, "-m", "benchmarks.slow_links"]
        command.append(json.dumps([processes.file, runs]))
        client = subprocess.Popen(command, stdout=subprocess.PIPE)
        processes.started.append(client)
        results, before = [], 0
        for line in client.stdout:
            if line.strip():
                results.append(
                    json.loads(line) | {"MB on the links": (switch.bytes - before) / 1e6}
                )
                print(mbit, runs[len(results) - 1], results[-1], file=sys.stderr)
            before = switch.bytes
    if len(results) < len(runs):
        raise RuntimeError("the client failed")
    return results


def measure() -> list[dict[str, Any]]:
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    figures = []
    for (mbit, ms), cases in CASES.items():
        runs = [(settings, seed) for settings, seeds in cases for seed in range(10, 10 + seeds)]
        results = iter(on_link(mbit, ms, runs))
        for settings, seeds in cases:
            each = [next(results) for _ in range(seeds)]
            figures.append({"mbit": mbit, "ms": ms, "settings": settings, "runs": each})
    return figures


def markdown(figures: list[dict[str, Any]]) -> str:
    def row(case: dict[str, Any]) -> list[Any]:
        runs = case["runs"]
        middle = {name: median(run[name] for run in runs) for name in runs[0]}
        worst = f" ({min(run['accuracy'] for run in runs):.3f})" if runs[1:] else ""
        return [
            f"{case['mbit']} Mbit/s, {case['ms']} ms",
            settings_text(case["settings"]),
            f"{middle['accuracy']:.3f}{worst}",
            f"{middle['computing']:.0%}",
            *(f"{middle[name]:.1f}" for name in ("MB", "MB on the links")),
            f"{middle['seconds']:.0f} s",
        ]

    header = [
        "link",
        "settings",
        "accuracy (worst)",
        "time computing",
        "MB",
        "on the links",
        "time",
    ]
    return table(header, map(row, figures))


if __name__ == "__main__":
    if sys.argv[1:]:
        _be_the_client(*json.loads(sys.argv[1]))
    elif os.geteuid() or not shutil.which("ip"):
        sys.exit("slow_links needs root and iproute2")
    else:
        show(measure())
