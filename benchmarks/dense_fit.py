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
_LIMIT = "one `X @ w`"


def persisted(client: Client, rows: int) -> tuple[da.Array, da.Array]:
    chunks = [dask.delayed(noisy_rule, nout=2)(seed, CHUNK) for seed in range(rows // CHUNK)]
    X = da.concatenate([da.from_delayed(X, (CHUNK, 100), np.float32) for X, _ in chunks])
    y = da.concatenate([da.from_delayed(y, (CHUNK,), np.int64) for _, y in chunks])
    X, y = client.persist([X, y])
    wait([X, y])
    return X, y


def unshuffled() -> Incremental:
    """dask-ml at its fastest."""
    return Incremental(logistic(shuffle=False), shuffle_blocks=False)


def multiply_rows(dask_worker: Any) -> None:
    """One ``X @ w`` over the worker's rows, which is as fast as memory can deliver them."""
    for chunk in list(dask_worker.data.values()):
        if getattr(chunk, "shape", None) == (CHUNK, 100):
            chunk @ np.ones(chunk.shape[1], chunk.dtype)


def measure(rows: int = 4_000_000, repeats: int = 7) -> dict[str, Any]:
    """Every side is told the classes, and trains the same estimator for one pass."""
    test = noisy_rule(10**6, 100_000)
    with two_workers() as client:
        X, y = small = persisted(client, rows)
        large = client.persist([X.rechunk((rows // 2, 100)), y.rechunk(rows // 2)])
        wait(large)
        ours = partial(FGMClassifier, logistic(), client=client)
        models = {
            "driftsync, defaults": (ours(), small),
            "driftsync, unshuffled": (ours(shuffle=False), small),
            "driftsync, unshuffled batches of 1,024": (ours(shuffle=False, batch_size=1024), small),
            "dask-ml, defaults": (Incremental(logistic()), small),
            "dask-ml, unshuffled": (unshuffled(), small),
            "dask-ml, unshuffled, one chunk a worker": (unshuffled(), large),
        }
        sides = {side: partial(fit_afresh, model, *data) for side, (model, data) in models.items()}
        raced = race(sides | {_LIMIT: partial(client.run, multiply_rows)}, repeats)
    return {
        side: {"seconds": seconds, "accuracy": None if side == _LIMIT else model.score(*test)}
        for side, (seconds, model) in raced.items()
    }


def best_of_dask_ml(sides: dict[str, Any]) -> float:
    return min(one["seconds"] for side, one in sides.items() if side.startswith("dask-ml"))


def markdown(figures: dict[str, Any]) -> str:
    best = best_of_dask_ml(figures)
    rows = []
    for side, one in figures.items():
        accuracy = "" if one["accuracy"] is None else f"{one['accuracy']:.3f}"
        rows.append([side, f"{one['seconds']:.2f} s", f"{best / one['seconds']:.1f}", accuracy])
    return table(["", "time", "speed", "accuracy"], rows)


if __name__ == "__main__":
    show(measure())
