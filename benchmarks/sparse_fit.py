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
from benchmarks.page import table
from driftsync.coordinator import FGMClassifier

PACKAGES = ("Dask", "scikit-learn", "numba", "dask-ml")

WIDTH = 2**18
#: Words in a row. Some repeat, which leaves about 50 non-zeros.
WORDS = 58
#: Rows in a chunk. The ratio sets the best of dask-ml against driftsync with the first.
CHUNKS = (100_000, 500_000)
#: What docs/arrays.md advises for wide models.
WIDE = {"threshold": 2.0, "batch_size": 4000, "shuffle": False}


def hashed_text(seed: int, rows: int) -> tuple[sparse.csr_matrix, np.ndarray]:
    """Which words each row has, drawn by Zipf's law, and labels by one linear rule plus noise."""
    fixed, rng = np.random.default_rng(12345), np.random.default_rng(seed)
    column_of, rule = fixed.permutation(WIDTH).astype(np.int32), fixed.normal(size=WIDTH)
    ranks = (WIDTH ** rng.random(rows * WORDS)).astype(np.int32) - 1
    entries = np.ones(len(ranks), np.float32), column_of[ranks], np.arange(rows + 1) * WORDS
    X = sparse.csr_matrix(entries, (rows, WIDTH))
    X.sum_duplicates()
    X.data[:] = 1
    scores = X @ rule + 2 * rng.standard_normal(rows)
    return X, (scores > np.median(scores)).astype(np.int64)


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
    """Both sides are told the classes, and make one pass.

    Neither shuffles, and dask-ml is judged by its best size of chunk. driftsync's rate is doubled,
    since it averages two sites. It also runs with its default settings.
    """
    test, figures = hashed_text(10**6, 100_000), {}
    with two_workers() as client:
        for chunk in CHUNKS:
            X, y = persisted(client, rows, chunk)
            models = {"dask_ml": Incremental(logistic(shuffle=False), shuffle_blocks=False)}
            if chunk == CHUNKS[0]:
                models["defaults"] = FGMClassifier(logistic(eta0=0.02), client=client)
                models["wide"] = FGMClassifier(logistic(eta0=0.02), client=client, **WIDE)
            sides = {side: partial(fit_afresh, model, X, y) for side, model in models.items()}
            figures[chunk] = {
                side: {"seconds": seconds, "accuracy": model.score(*test)}
                for side, (seconds, model) in race(sides, repeats).items()
            }
            if "defaults" in models:
                figures[chunk]["defaults"]["rounds"] = models["defaults"].report_.rounds
    best = min(figure["dask_ml"]["seconds"] for figure in figures.values())
    ratios = {side: best / figures[CHUNKS[0]][side]["seconds"] for side in ("wide", "defaults")}
    return {"by_chunk": figures, "ratios": ratios}


def markdown(figures: dict[str, Any]) -> str:
    """``figures`` has a result of `measure` for each number of rows."""
    small, large = map(str, CHUNKS)
    sides = {
        "driftsync, wide": (small, "wide"),
        "driftsync, defaults": (small, "defaults"),
        "dask-ml": (small, "dask_ml"),
        f"dask-ml, chunks of {CHUNKS[1]:,}": (large, "dask_ml"),
    }
    header, rows, rounds = [""], [[label] for label in sides], []
    for size, result in figures.items():
        header += [f"{int(size) / 1e6:g} million rows", "accuracy"]
        rounds.append(str(result["by_chunk"][small]["defaults"]["rounds"]))
        for row, (chunk, side) in zip(rows, sides.values(), strict=True):
            one = result["by_chunk"][chunk][side]
            row += [f"{one['seconds']:.2f} s", f"{one['accuracy']:.3f}"]
    return f"{table(header, rows)}\n\nWith the defaults there are {' and '.join(rounds)} rounds."


if __name__ == "__main__":
    show({rows: measure(rows) for rows in (1_000_000, 4_000_000)})
