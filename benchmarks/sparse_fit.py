"""``fit`` on wide sparse rows that already lie on two workers, against dask-ml's Incremental."""

from __future__ import annotations

from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask_ml.wrappers import Incremental
from distributed import Client, wait
from scipy import sparse

from benchmarks.common import fit_afresh, logistic, race, show, two_workers
from benchmarks.data import WIDTH, hashed_text
from benchmarks.dense_fit import best_of_dask_ml, unshuffled
from benchmarks.page import table
from driftsync.coordinator import FGMClassifier

PACKAGES = ("Dask", "scikit-learn", "numba", "dask-ml")

#: Rows in a chunk. dask-ml is also given the second.
CHUNKS = (100_000, 500_000)


def persisted(client: Client, rows: int, chunk: int) -> tuple[da.Array, da.Array]:
    """The same rows, whatever the size of a chunk."""
    size, meta = CHUNKS[0] // 2, sparse.csr_matrix((0, 0), dtype=np.float32)
    parts = [dask.delayed(hashed_text, nout=2)(seed, size) for seed in range(rows // size)]
    X = da.concatenate([da.from_delayed(X, (size, WIDTH), meta=meta) for X, _ in parts])
    y = da.concatenate([da.from_delayed(y, (size,), np.int64) for _, y in parts])
    X, y = client.persist(
        [X.rechunk((chunk, WIDTH)).map_blocks(sparse.csr_matrix), y.rechunk(chunk)]
    )
    wait([X, y])
    return X, y


def measure(rows: int = 4_000_000, repeats: int = 5) -> dict[str, Any]:
    """Every side is told the classes, and makes one pass.

    driftsync's rate is doubled, since it averages two sites.
    """
    test = hashed_text(10**6, 100_000)
    with two_workers() as client:
        small, large = (persisted(client, rows, chunk) for chunk in CHUNKS)
        ours = partial(FGMClassifier, logistic(eta0=0.02), client=client)
        models = {
            "driftsync, defaults": (ours(), small),
            "driftsync, unshuffled": (ours(shuffle=False), small),
            "dask-ml, defaults": (Incremental(logistic()), small),
            "dask-ml, unshuffled": (unshuffled(), small),
            f"dask-ml, unshuffled chunks of {CHUNKS[1]:,}": (unshuffled(), large),
        }
        sides = {side: partial(fit_afresh, model, *data) for side, (model, data) in models.items()}
        return {
            side: {"seconds": seconds, "accuracy": model.score(*test)}
            for side, (seconds, model) in race(sides, repeats).items()
        }


def markdown(figures: dict[str, Any]) -> str:
    """``figures`` has a result of `measure` for each number of rows."""
    header, rows = [""], {}
    for size, sides in figures.items():
        header += [f"{int(size) / 1e6:g} million rows", "speed", "accuracy"]
        best = best_of_dask_ml(sides)
        for side, one in sides.items():
            seconds = one["seconds"]
            cells = f"{seconds:.2f} s", f"{best / seconds:.2f}", f"{one['accuracy']:.3f}"
            rows.setdefault(side, [side]).extend(cells)
    return table(header, rows.values())


if __name__ == "__main__":
    show({rows: measure(rows) for rows in (1_000_000, 4_000_000)})
