"""``fit`` on dense rows that already lie on two workers, against dask-ml's Incremental."""

from __future__ import annotations

from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask_ml.wrappers import Incremental
from distributed import Client, wait

from benchmarks.common import fit_afresh, logistic, race, show, two_workers
from benchmarks.data import noisy_rule
from benchmarks.page import table
from driftsync.coordinator import FGMClassifier

PACKAGES = ("Dask", "scikit-learn", "numba", "dask-ml")

CHUNK = 100_000


def persisted(client: Client, rows: int) -> tuple[da.Array, da.Array]:
    chunks = [dask.delayed(noisy_rule, nout=2)(seed, CHUNK) for seed in range(rows // CHUNK)]
    X = da.concatenate([da.from_delayed(X, (CHUNK, 100), np.float32) for X, _ in chunks])
    y = da.concatenate([da.from_delayed(y, (CHUNK,), np.int64) for _, y in chunks])
    X, y = client.persist([X, y])
    wait([X, y])
    return X, y


def multiply_rows(dask_worker: Any) -> None:
    """One ``X @ w`` over the worker's rows, which is as fast as memory can deliver them."""
    for chunk in list(dask_worker.data.values()):
        if getattr(chunk, "ndim", 0) == 2:
            chunk @ np.ones(chunk.shape[1], chunk.dtype)


def measure(rows: int = 4_000_000, repeats: int = 5) -> dict[str, Any]:
    """Both sides are told the classes, and train the same estimator for one pass."""
    test, figures = noisy_rule(10**6, 100_000), {}
    with two_workers() as client:
        X, y = persisted(client, rows)
        for name, shuffle in ("unshuffled", False), ("defaults", True):
            estimator = logistic(shuffle=shuffle)
            ours = FGMClassifier(estimator, shuffle=shuffle, client=client)
            theirs = Incremental(estimator, shuffle_blocks=shuffle)
            models = {"driftsync": ours, "dask_ml": theirs}
            sides = {side: partial(fit_afresh, model, X, y) for side, model in models.items()}
            raced = race(sides | {"limit": partial(client.run, multiply_rows)}, repeats)
            limit, _ = raced.pop("limit")
            figures[name] = {
                side: {"seconds": seconds, "accuracy": model.score(*test)}
                for side, (seconds, model) in raced.items()
            } | {"ratio": raced["dask_ml"][0] / raced["driftsync"][0]}
            figures[name]["limit"] = limit
    return figures


def markdown(figures: dict[str, Any]) -> str:
    rows = []
    for name, label in ("unshuffled", "off on both sides"), ("defaults", "both sides' defaults"):
        rows.append([label])
        for side in figures[name]["driftsync"], figures[name]["dask_ml"]:
            rows[-1] += [f"{side['seconds']:.2f} s", f"{side['accuracy']:.3f}"]
        limit, ours = figures[name]["limit"], figures[name]["driftsync"]["seconds"]
        rows[-1] += [f"{figures[name]['ratio']:.1f}", f"{limit:.3f} s", f"{limit / ours:.0%}"]
    header = ["shuffling", "driftsync", "accuracy", "dask-ml's `Incremental`", "accuracy", "ratio"]
    return table([*header, "one `X @ w`", "share of that speed"], rows)


if __name__ == "__main__":
    show(measure())
