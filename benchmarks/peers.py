"""Logistic SGD's rows a second, beside dask-ml, scikit-learn, River and Vowpal Wabbit.

Each library starts with the rows in the form that it reads fastest, and tries several settings.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import vowpalwabbit
from dask_ml.wrappers import Incremental
from distributed import Client, wait
from river import linear_model, optim

from benchmarks.common import fit_afresh, logistic, race, show, two_workers
from benchmarks.data import noisy_rule
from benchmarks.dense_fit import persisted
from benchmarks.page import table
from driftsync.coordinator import FGMClassifier

PACKAGES = ("Dask", "scikit-learn", "numba", "dask-ml", "River", "vowpalwabbit")

#: A library's best setting is its fastest that is within this of its most accurate.
TOLERANCE = 0.005


class Entry(NamedTuple):
    """``train`` is timed. ``predict`` takes its result, and rows."""

    library: str
    setting: str
    rows: int
    train: Callable[[], Any]
    predict: Callable[[Any, np.ndarray], Any] = lambda model, X: model.predict(X)


def _on_dask(client: Client, X: da.Array, y: da.Array) -> list[Entry]:
    estimator, entries = logistic(shuffle=False), []
    for batch in 32, 1024:
        ours = FGMClassifier(estimator, shuffle=False, batch_size=batch, client=client)
        train = partial(fit_afresh, ours, X, y)
        entries.append(Entry("driftsync", f"minibatches of {batch:,}", len(y), train))
    for chunk in sorted({y.chunksize[0], min(len(y), 500_000)}):
        wait(rows := client.persist([X.rechunk({0: chunk}), y.rechunk(chunk)]))
        train = partial(fit_afresh, Incremental(estimator, shuffle_blocks=False), *rows)
        entries.append(Entry("dask-ml", f"chunks of {chunk:,}", len(y), train))
    return entries


def _scikit_learn(X: np.ndarray, y: np.ndarray) -> list[Entry]:
    def in_parts() -> Any:
        model = logistic(shuffle=False)
        for first in range(0, len(y), 20_000):
            model.partial_fit(X[first : first + 20_000], y[first : first + 20_000], classes=[0, 1])
        return model

    whole = partial(logistic(shuffle=False, max_iter=1, tol=None).fit, X, y)
    return [
        Entry("scikit-learn", "fit", len(y), whole),
        Entry("scikit-learn", "partial_fit on 20,000", len(y), in_parts),
    ]


def _river(X: np.ndarray, y: np.ndarray) -> list[Entry]:
    """``learn_many`` takes one step along a minibatch's mean gradient, so it needs a high rate."""

    def train(batches: list[tuple[pd.DataFrame, pd.Series]], rate: float) -> Any:
        model = linear_model.LogisticRegression(optim.SGD(rate))
        for batch in batches:
            model.learn_many(*batch)
        return model

    def predict(model: Any, X: np.ndarray) -> Any:
        return model.predict_many(pd.DataFrame(X)).to_numpy()

    entries = []
    for size, rate in (1000, 1), (10_000, 4), (50_000, 4):
        batches = [
            (pd.DataFrame(X[at : at + size], copy=False), pd.Series(y[at : at + size] == 1))
            for at in range(0, len(y), size)
        ]
        setting = f"learn_many on {size:,}"
        entries.append(Entry("River", setting, len(y), partial(train, batches, rate), predict))
    return entries


def _vowpal_wabbit(X: np.ndarray, y: np.ndarray, folder: Path) -> list[Entry]:
    """Its own driver reads its binary cache, which is written beforehand. No row meets Python."""
    text, width = folder / "rows.txt", X.shape[1]
    layout = "%d | " + " ".join(f"{column}:%.4f" for column in range(width))
    np.savetxt(text, np.column_stack([2 * y - 1, X]), fmt=layout)

    def train(*flags: str) -> np.ndarray:
        files = ["--data", str(text), "--cache_file", str(folder / "rows.cache")]
        model = ["--loss_function", "logistic", "--noconstant", "-b", str(width.bit_length())]
        workspace = vowpalwabbit.Workspace(arg_list=["--quiet", *files, *model, *flags])
        weights = np.array([workspace.get_weight(column) for column in range(width)])
        workspace.finish()
        return weights

    train()  # writes the cache
    updates = {"default updates": (), "plain SGD": ("--sgd", "-l", "0.01", "--power_t", "0")}
    return [
        Entry("Vowpal Wabbit", name, len(y), partial(train, *flags), lambda w, X: X @ w > 0)
        for name, flags in updates.items()
    ]


def compare(
    client: Client, rows: int = 2_000_000, text_rows: int = 400_000, repeats: int = 5
) -> list[dict[str, Any]]:
    """Every setting's figures. Vowpal Wabbit gets only ``text_rows``: text is slow to write."""
    test = noisy_rule(10**6, 100_000)
    with client.as_current(), tempfile.TemporaryDirectory() as folder:
        spread = persisted(client, rows)
        X, y = client.compute(list(spread), sync=True)
        entries = [
            *_on_dask(client, *spread),
            *_scikit_learn(X, y),
            *_river(X, y),
            *_vowpal_wabbit(X[:text_rows], y[:text_rows], Path(folder)),
        ]
        raced = race({f"{one.library}, {one.setting}": one.train for one in entries}, repeats)
    figures: list[dict[str, Any]] = [
        {
            "library": entry.library,
            "setting": entry.setting,
            "rows": entry.rows,
            "rows a second": entry.rows / seconds,
            "accuracy": float(np.mean(entry.predict(model, test[0]) == test[1])),
        }
        for entry, (seconds, model) in zip(entries, raced.values(), strict=True)
    ]
    return [one | {"best": one is _best(figures, one["library"])} for one in figures]


def _best(figures: list[dict[str, Any]], library: str) -> dict[str, Any]:
    own = [one for one in figures if one["library"] == library]
    floor = max(one["accuracy"] for one in own) - TOLERANCE
    return max((one for one in own if one["accuracy"] >= floor), key=lambda o: o["rows a second"])


def measure(**sizes: Any) -> dict[str, Any]:
    with two_workers() as client:
        return {"settings": compare(client, **sizes)}


def markdown(figures: dict[str, Any]) -> str:
    best = [one for one in figures["settings"] if one["best"]]
    ours = next(one["rows a second"] for one in best if one["library"] == "driftsync")
    rows = [
        [
            one["library"],
            one["setting"],
            f"{one['rows']:,}",
            f"{one['rows a second'] / 1e6:.2f}",
            f"{one['accuracy']:.3f}",
            f"{ours / one['rows a second']:.1f}",
        ]
        for one in best
    ]
    header = ["library", "best setting", "rows", "million rows a second", "accuracy"]
    return table([*header, "driftsync's ratio"], rows)


if __name__ == "__main__":
    show(measure())
