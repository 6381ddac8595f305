"""``threshold="auto"`` against a grid of thresholds, and budgets against what was spent."""

from __future__ import annotations

import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from benchmarks.common import show
from benchmarks.curves import THRESHOLDS
from benchmarks.page import table
from benchmarks.workloads import WORKLOADS, Point

PACKAGES = ("scikit-learn", "numba", "torch")

NETWORK = "torch network"
#: The best threshold is the cheapest whose accuracy is this near the top of the grid.
NEAR = 0.0025
#: Bytes a row, over about the range that the grid spends.
BUDGETS = {
    "drifting stream": (0.4, 1.5, 8),
    "flights in time order": (0.3, 1, 5),
    "Fashion-MNIST as stored": (80, 250, 1000),
    "Fashion-MNIST by label": (80, 250, 1000),
    NETWORK: (100, 400),
}

#: A workload, a seed, and the one setting to run it with.
Trial = tuple[str, int, str, Any]


def _network(seed: int, **settings: Any) -> Point:
    import torch

    from benchmarks import torch_network

    torch.set_num_threads(1)
    run, rows = torch_network.train(seed, backend="simulator", **settings), 60_000
    size = round(run["megabytes"] * 1e6)
    return Point(run["accuracy"], size, int(run["rounds"]), rows * torch_network.PASSES)


def _run(trial: Trial) -> Point:
    name, seed, setting, value = trial
    warnings.simplefilter("ignore", RuntimeWarning)
    return (WORKLOADS | {NETWORK: _network})[name](seed, **{setting: value})


def _against_the_grid(runs: dict[Any, list[Point]]) -> dict[str, Any]:
    means = {threshold: Point(*np.mean(points, axis=0)) for threshold, points in runs.items()}
    grid = {key: {"accuracy": m.accuracy, "megabytes": m.bytes / 1e6} for key, m in means.items()}
    auto = means.pop("auto")
    top = max(mean.accuracy for mean in means.values())
    best = min((t for t in means if means[t].accuracy >= top - NEAR), key=lambda t: means[t].bytes)
    return grid | {
        "best": best,
        "auto's points over the best": round(100 * (auto.accuracy - means[best].accuracy), 2),
        "auto's bytes over the best": round(auto.bytes / means[best].bytes, 2),
    }


def _against_the_budget(budget: float, points: list[Point]) -> dict[str, Any]:
    shares = [point.bytes / point.rows / budget for point in points]
    mean = Point(*np.mean(points, axis=0))
    return {"shares spent": shares, "rounds": mean.rounds, "accuracy": mean.accuracy}


def measure(seeds: int = 5, network_seeds: int = 2) -> dict[str, Any]:
    trials: list[Trial] = [
        (name, seed, setting, value)
        for name, budgets in BUDGETS.items()
        for seed in range(network_seeds if name == NETWORK else seeds)
        for setting, values in (("threshold", (*THRESHOLDS, "auto")), ("budget", budgets))
        for value in values
    ]
    runs: dict[str, dict[str, dict[Any, list[Point]]]] = {}
    with ProcessPoolExecutor(2) as pool:
        for (name, _, setting, value), point in zip(trials, pool.map(_run, trials), strict=True):
            runs.setdefault(name, {}).setdefault(setting, {}).setdefault(value, []).append(point)
    return {
        name: {
            "threshold": _against_the_grid(by["threshold"]),
            "budget": {b: _against_the_budget(b, points) for b, points in by["budget"].items()},
        }
        for name, by in runs.items()
    }


def markdown(figures: dict[str, Any]) -> str:
    def scored(one: dict[str, float]) -> list[str]:
        return [f"{one['accuracy']:.3f}", f"{one['megabytes']:.2f}"]

    rows = []
    for name, by in figures.items():
        grid, best = by["threshold"], str(by["threshold"]["best"])
        shares = [share for one in by["budget"].values() for share in one["shares spent"]]
        spent = f"{100 * min(shares):.0f}–{max(shares):.0%}"
        rows.append([name, *scored(grid["auto"]), best, *scored(grid[best]), spent])
    header = ["workload", '`"auto"`', "MB", "best", "accuracy", "MB", "share of a `budget` spent"]
    return table(header, rows)


if __name__ == "__main__":
    show(measure(3, 1))
