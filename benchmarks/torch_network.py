"""A small torch network on Fashion-MNIST at 4 sites: FGM against averaging every minibatch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import torch

from benchmarks.common import show, two_workers
from benchmarks.data import Split, fashion_mnist
from benchmarks.page import table
from driftsync.coordinator import start_run
from driftsync.workers import TorchLearner

PACKAGES = ("Dask", "torch")

SITES, BATCH_SIZE, PASSES = 4, 64, 2
OPTIMIZER = partial(torch.optim.Adam, lr=0.002)
VARIANTS: dict[str, dict[str, Any]] = {
    "fgm": {},
    "every minibatch": {"sync": "periodic"},
    "once": {"sync": "once"},
}


def network(seed: int = 0) -> torch.nn.Module:
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Linear(784, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))


def minibatches(site: int, seed: int, passes: int, by_label: bool) -> Iterator[Split]:
    """The site's contiguous share, read on its worker and shuffled for each pass."""
    (X, y), _ = fashion_mnist(by_label)
    rows = np.array_split(np.arange(len(y)), SITES)[site]
    random = np.random.default_rng([seed, site])
    for _ in range(passes):
        for batch in np.array_split(random.permutation(rows), len(rows) // BATCH_SIZE):
            yield X[batch], y[batch]


def train(
    seed: int = 0,
    *,
    passes: int = PASSES,
    by_label: bool = False,
    optimizer: Callable[..., Any] = OPTIMIZER,
    **settings: Any,
) -> dict[str, float]:
    """One run. ``settings`` are those of `start_run`, such as ``backend="simulator"``."""
    learner = TorchLearner(network(seed), torch.nn.CrossEntropyLoss(), optimizer)
    sources = [partial(minibatches, site, seed, passes, by_label) for site in range(SITES)]
    run = start_run(learner, sources, random_state=seed, **settings)
    module, (_, (X, y)) = run.result().module, fashion_mnist(by_label)
    with torch.no_grad():
        predicted = module(torch.from_numpy(X)).argmax(dim=1).numpy()
    return {
        "accuracy": float(np.mean(predicted == y)),
        "megabytes": run.report.bytes / 1e6,
        "rounds": run.report.rounds,
    }


def measure(seeds: int = 3) -> dict[str, Any]:
    figures = {}
    with two_workers() as client:
        for name, settings in VARIANTS.items():
            runs = [train(seed, client=client, **settings) for seed in range(seeds)]
            figures[name] = {key: median(run[key] for run in runs) for key in runs[0]}
            figures[name]["worst_accuracy"] = min(run["accuracy"] for run in runs)
    return figures


def markdown(figures: dict[str, Any]) -> str:
    labels = {
        "fgm": "FGM, defaults",
        "every minibatch": "average after every minibatch",
        "once": "one average at the end",
    }
    return table(
        ["schedule", "accuracy", "MB"],
        (
            [labels[name], f"{one['accuracy']:.3f}", f"{one['megabytes']:.1f}"]
            for name, one in figures.items()
        ),
    )


if __name__ == "__main__":
    show(measure())
