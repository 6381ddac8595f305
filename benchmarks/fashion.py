"""One pass over Fashion-MNIST at 8 sites on Dask: accuracy and bytes."""

from __future__ import annotations

from statistics import median
from typing import Any

from benchmarks.common import logistic, show, two_workers
from benchmarks.data import fashion_mnist
from benchmarks.page import table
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


def markdown(figures: dict[str, Any]) -> str:
    labels = {
        "fgm": "FGM, defaults",
        "fgm, int8": "with int8",
        "fgm, int4": "with int4",
        "fgm, int4, momentum": "with int4 and `momentum=0.6`",
        "every minibatch": "average after every minibatch",
        "once": "one average at the end",
    }
    rows = []
    for name, label in labels.items():
        rows.append([label])
        for one in figures[f"as stored, {name}"], figures[f"sorted by label, {name}"]:
            rows[-1] += [f"{one['accuracy']:.3f}", f"{one['megabytes']:.2f}"]
    plain, int8, int4 = (
        figures[f"sorted by label, {name}"]["worst_accuracy"]
        for name in ("fgm", "fgm, int8", "fgm, int4")
    )
    return (
        table(["schedule", "as stored", "MB", "sorted by label", "MB"], rows)
        + f"\n\nSorted by label, the worst seed scores {plain:.3f}, or {int8:.3f} with int8 and "
        f"{int4:.3f} with int4."
    )


if __name__ == "__main__":
    show(measure())
