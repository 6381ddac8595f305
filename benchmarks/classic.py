"""The classic experiment: a linear SVM on ``make_classification``, at 4 to 32 sites."""

from __future__ import annotations

import itertools
import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

import dask.array as da
import numpy as np
from dask.system import CPU_COUNT
from distributed import Client
from sklearn.datasets import make_classification
from sklearn.linear_model import SGDClassifier

from benchmarks.common import race, show, two_workers
from benchmarks.data import Split
from benchmarks.page import table
from driftsync.coordinator import FGMClassifier
from driftsync.coordinator.estimators.chunks import Store
from driftsync.coordinator.estimators.dask_table import DaskTable
from driftsync.coordinator.estimators.inputs import check_inputs
from driftsync.coordinator.runs.base.settings import RunSettings
from driftsync.coordinator.runs.launch import start_on_shares
from driftsync.workers.models.choose import make_trainer
from driftsync.workers.models.rows import Rows

FUNCTIONS = ("norm", "ball")
THRESHOLDS = (0.2, 0.3, 0.4)
SITES = (4, 8, 16, 32)
PASSES = (1, 2)
BATCH = 30


def dataset(rows: int = 45_000, features: int = 1000) -> tuple[Split, Split]:
    """Two thirds of the rows to train on, and the rest to test."""
    X, y = make_classification(
        n_samples=rows,
        n_features=features,
        n_informative=10,
        n_redundant=0,
        n_clusters_per_class=1,
        random_state=17,
    )
    X, cut = np.ascontiguousarray(X), rows * 2 // 3
    return (X[:cut], y[:cut]), (X[cut:], y[cut:])


def _svm(**parameters: Any) -> SGDClassifier:
    return SGDClassifier(loss="hinge", random_state=0, **parameters)


def one_process(train: Split, test: Split, passes: int, repeats: int) -> list[dict[str, Any]]:
    """Three ways to make the same passes with no cluster."""
    X, y = train

    def minibatches() -> SGDClassifier:
        model = _svm()
        for _, first in itertools.product(range(passes), range(0, len(y), BATCH)):
            model.partial_fit(X[first : first + BATCH], y[first : first + BATCH], classes=[0, 1])
        return model

    alone = {"n_sites": 1, "sync": "once", "backend": "simulator", "batch_size": BATCH}
    ways = {
        "scikit-learn's fit": partial(_svm(max_iter=passes, tol=None).fit, X, y),
        "scikit-learn's partial_fit": minibatches,
        "driftsync's kernel": partial(FGMClassifier(_svm(), passes=passes, **alone).fit, X, y),
    }
    return [
        {"way": way, "passes": passes, "seconds": seconds, "accuracy": model.score(*test)}
        for way, (seconds, model) in race(ways, repeats).items()
    ]


def _spread(client: Client, train: Split) -> list[da.Array]:
    """One contiguous chunk on each worker, so that no run's time includes sending the rows."""
    workers = sorted(client.nthreads())
    return [
        da.concatenate(
            [
                da.from_delayed(client.scatter(part, [worker], hash=False), part.shape, part.dtype)
                for part, worker in zip(np.array_split(column, len(workers)), workers, strict=True)
            ]
        )
        for column in train
    ]


def timed(
    client: Client, train: Sequence[da.Array], test: Split, repeats: int, **settings: Any
) -> dict[str, float]:
    """Medians over seeds, of whole calls of ``fit``."""
    runs, settings = [], {"batch_size": BATCH, "client": client} | settings
    for seed in range(repeats):
        model = FGMClassifier(_svm(), random_state=seed, **settings)
        began = time.perf_counter()
        report = model.fit(*train, classes=[0, 1]).report_
        seconds = time.perf_counter() - began
        runs.append((seconds, model.score(*test), report.rounds, report.bytes / 1e6))
    medians = map(median, zip(*runs, strict=True))
    return dict(zip(("seconds", "accuracy", "rounds", "MB"), medians, strict=True))


def followed(
    client: Client, train: Sequence[da.Array], test: Split, n_sites: int, **settings: Any
) -> list[dict[str, float]]:
    """Each round's time and accuracy, in a run that publishes E. ``fit`` keeps only the last E."""
    began = time.monotonic()
    with Store(client) as store:
        inputs = check_inputs(train[0], train[1], None, None, numeric=True)
        with start_on_shares(
            make_trainer(_svm(), [0, 1]),
            DaskTable(inputs, store, sorted(client.nthreads())).shares(n_sites),
            RunSettings(batch_size=BATCH, publish_estimate=True, **settings),
            client=client,
            sample=Rows(*test)[:0],
            began=began,
        ) as run:
            *earlier, last = run.rounds()
            # A summary that the run's end overtakes comes without its E.
            rounds = [one for one in earlier if one.estimate is not None]
            rounds.append(replace(last, estimate=run.state()))
    estimates = np.array([one.estimate for one in rounds])
    right = (estimates[:, :-1] @ test[0].T + estimates[:, -1:] > 0) == test[1]
    return [
        {"round": one.round, "seconds": one.seconds, "accuracy": accuracy}
        for one, accuracy in zip(rounds, right.mean(axis=1).tolist(), strict=True)
    ]


def experiment(
    client: Client,
    rows: int = 45_000,
    features: int = 1000,
    sites: Sequence[int] = SITES,
    thresholds: Sequence[float] = THRESHOLDS,
    passes: Sequence[int] = PASSES,
    repeats: int = 3,
    follow: int | None = None,
) -> dict[str, Any]:
    """Speed-up is against the fastest way to make as many passes in one process.

    With ``follow`` sites, each setting runs once more, for the ``history`` of its rounds.
    """
    train, test = dataset(rows, features)
    alone = [way for count in passes for way in one_process(train, test, count, repeats)]
    spread, runs = _spread(client, train), []
    schedules = [*itertools.product(FUNCTIONS, thresholds), ("once", None)]
    # The experiment fixes the rate and the threshold, whatever a run advises.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        timed(client, spread, test, 1, n_sites=min(sites))  # the workers load the kernel
        for count, k, (name, threshold) in itertools.product(passes, sites, schedules):
            fgm = {"safe_function": name, "threshold": threshold}
            settings = {"n_sites": k, "passes": count, **(fgm if threshold else {"sync": name})}
            run: dict[str, Any] = timed(client, spread, test, repeats, **settings)
            best = min(way["seconds"] for way in alone if way["passes"] == count)
            if k == follow:
                run["history"] = followed(client, spread, test, **settings)
            labels = {"schedule": name, "threshold": threshold, "sites": k, "passes": count}
            runs.append(labels | run | {"speed-up": best / run["seconds"]})
    return {
        "cores": CPU_COUNT,
        "workers": len(client.nthreads()),
        "one process": alone,
        "runs": runs,
    }


def measure(**sizes: Any) -> dict[str, Any]:
    with two_workers() as client:
        return experiment(client, **sizes)


def markdown(figures: dict[str, Any]) -> str:
    alone = [
        [way["passes"], way["way"], f"{way['seconds']:.2f} s", f"{way['accuracy']:.3f}"]
        for way in figures["one process"]
    ]
    cells: dict[tuple[int, str], list[str]] = {}
    for run in figures["runs"]:
        name = f"`{run['schedule']}`" + (f", {run['threshold']}" if run["threshold"] else "")
        cell = f"{run['accuracy']:.3f}, {run['seconds']:.2f} s, {run['speed-up']:.2f}×"
        cells.setdefault((run["passes"], name), []).append(cell)
    sites = [f"{k} sites" for k in dict.fromkeys(run["sites"] for run in figures["runs"])]
    parts = [
        table(["passes", "one process", "time", "accuracy"], alone),
        "Accuracy, time, and speed-up over the fastest of those, "
        f"with {figures['workers']} workers on {figures['cores']} cores:",
        table(["passes", "schedule", *sites], [[*key, *own] for key, own in cells.items()]),
    ]
    return "\n\n".join(parts)


if __name__ == "__main__":
    show(measure())
