"""What the benchmarks share: a cluster, fair timing, and output."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from statistics import median
from typing import Any

from distributed import Client
from sklearn.linear_model import SGDClassifier

from driftsync.coordinator.cluster import open_client


@contextmanager
def two_workers() -> Iterator[Client]:
    with open_client(n_workers=2) as client, client.as_current():
        yield client


def logistic(**parameters: Any) -> SGDClassifier:
    return SGDClassifier(
        **{"loss": "log_loss", "learning_rate": "constant", "eta0": 0.01} | parameters
    )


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
    print(json.dumps(figures, indent=2))
