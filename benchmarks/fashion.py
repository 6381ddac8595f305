"""One pass over Fashion-MNIST at 8 sites on Dask: accuracy and bytes."""

from __future__ import annotations

from statistics import median
from typing import Any

from benchmarks.common import logistic, show, two_workers
from benchmarks.data import fashion_mnist
from driftsync.coordinator import FGMClassifier

VARIANTS: dict[str, dict[str, Any]] = {
    "fgm": {},
    "fgm, int8": {"compression": "int8"},
    "fgm, int4": {"compression": "int4"},
    "fgm, int4, momentum": {"compression": "int4", "momentum": 0.6},
    "every minibatch": {"sync": "periodic"},
    "once": {"sync": "once"},
}


def measure(seeds: int = 5) -> dict[str, Any]:
    figures = {}
    with two_workers() as client:
        for split, by_label in ("as stored", False), ("sorted by label", True):
            train, test = fashion_mnist(by_label)
            for name, settings in VARIANTS.items():
                models = [
                    FGMClassifier(
                        logistic(), n_sites=8, random_state=seed, client=client, **settings
                    ).fit(*train)
                    for seed in range(seeds)
                ]
                scores = [model.score(*test) for model in models]
                figures[f"{split}, {name}"] = {
                    "accuracy": median(scores),
                    "worst_accuracy": min(scores),
                    "megabytes": median(model.report_.bytes for model in models) / 1e6,
                }
    return figures


if __name__ == "__main__":
    show(measure())
