"""Accuracy against the threshold, for the network of `sorted_sites` on sources and on arrays."""

from __future__ import annotations

import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import sorted_sites
from benchmarks.common import show
from benchmarks.page import table
from driftsync.coordinator import start_run
from driftsync.coordinator.runs import RunSettings, start_on_shares
from driftsync.workers.models.choose import make_trainer
from driftsync.workers.models.rows import ArrayPart, Rows, Share

PACKAGES = ("NumPy",)

SCHEDULES: dict[str, dict[str, Any]] = {
    **{f"{threshold:g}": {"threshold": threshold} for threshold in (0.01, 0.03, 0.1, 0.3, 1)},
    "none": {},
    "period 4": {"sync": "periodic", "period": 4},
}
INPUTS = ("sources", "arrays")


def one_run(schedule: str, kind: str, seed: int) -> tuple[float, int]:
    """The accuracy and the rounds."""
    warnings.simplefilter("ignore", RuntimeWarning)
    network = sorted_sites.Network(seed)
    settings = SCHEDULES[schedule] | {"backend": "simulator", "random_state": seed}
    with threadpool_limits(1):
        if kind == "sources":
            run = start_run(network, sorted_sites.sources(seed), **settings)
        else:
            sites = (sorted_sites.site_rows(site, seed) for site in range(sorted_sites.SITES))
            run = start_on_shares(
                make_trainer(network),
                [Share([ArrayPart(Rows(*rows))]) for rows in sites],
                RunSettings(correction=False, **settings),
                client=None,
                began=time.monotonic(),
            )
        return run.result().accuracy(), run.report.rounds


def measure(seeds: int = 3) -> dict[str, Any]:
    """For each kind of input and each schedule, the mean accuracy and rounds."""
    jobs = list(product(SCHEDULES, INPUTS, range(seeds)))
    with ProcessPoolExecutor(2) as pool:
        results = list(pool.map(one_run, *zip(*jobs, strict=True)))
    means = np.reshape(results, (len(SCHEDULES), len(INPUTS), seeds, 2)).mean(axis=2)
    return {
        kind: dict(zip(SCHEDULES, means[:, column].tolist(), strict=True))
        for column, kind in enumerate(INPUTS)
    }


def markdown(figures: dict[str, Any]) -> str:
    rows = (
        [kind, *(f"{accuracy:.3f} ({rounds:.0f})" for accuracy, rounds in figures[kind].values())]
        for kind in INPUTS
    )
    return table(["accuracy (rounds) at a threshold of", *SCHEDULES], rows)


if __name__ == "__main__":
    show(measure())
