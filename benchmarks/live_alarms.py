"""How soon a change raises an alarm, how rarely a steady stream does, and the model's recovery.

All at 4 sites, in the simulator. The changes are to a noisy linear rule of 20 features, and SEA's.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from statistics import median
from typing import Any

import numpy as np
from river import linear_model, optim, preprocessing

from benchmarks.common import logistic, show
from benchmarks.page import table
from driftsync.coordinator import Report, Run, TableClassifier, start_run

PACKAGES = ("scikit-learn", "numba", "River")
SITES, WIDTH, SEEDS = 4, 20, 20
#: The rows of all sites before a change.
BEFORE = 100_000
#: Recovery is scored between these rows after it.
WINDOWS = 0, 2000, 5000, 20_000
CHANGES = ("a new rule", "4 of 20 weights change sign", "SEA, from 7 to 9.5")
STEADY_ROWS = 10_000_000
MODELS: dict[str, Callable[[np.ndarray, np.ndarray], Any]] = {
    "table model": lambda X, y: TableClassifier(backend="simulator", n_sites=1).fit(X, y),
    "SGD": lambda X, y: logistic(eta0=0.05),
}


def stream(change: str, seed: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
    random, era = np.random.default_rng([1, seed]), (np.arange(rows) >= BEFORE) * 1
    if change.startswith("SEA"):
        X = random.uniform(0, 10, (rows, 3))
        is_low = X[:, 0] + X[:, 1] <= np.array([7, 9.5])[era]
        return (X - 5) / 3, is_low ^ (random.random(rows) < 0.1)
    X, rules = random.normal(size=(rows, WIDTH)), random.normal(size=(2, WIDTH))
    if change != CHANGES[0]:
        rules[1] = rules[0] * np.where(np.arange(WIDTH) < 4, -1, 1)
    rules /= np.linalg.norm(rules, axis=1, keepdims=True)
    return X, (X * rules[era]).sum(axis=1) + 0.2 * random.normal(size=rows) > 0


def start(model: str, first: tuple[np.ndarray, np.ndarray], **keywords: Any) -> Run:
    warnings.simplefilter("ignore")
    learner = MODELS[model](*first)
    fixed = {"classes": [False, True], "n_sites": SITES, "backend": "simulator"}
    return start_run(learner, metrics="accuracy", **fixed, **keywords)


def report_on(change: str, model: str, seed: int, rows_after: int) -> Report:
    X, y = stream(change, seed, BEFORE + WINDOWS[-1])
    run = start(model, (X[:1000], y[:1000]))
    run.feed(X[: BEFORE + rows_after], y[: BEFORE + rows_after])
    run.sync()
    return run.report


def delay(change: str, model: str, seed: int) -> float:
    """The rows after the change that the first site to raise an alarm had when it was announced."""
    for summary in report_on(change, model, seed, WINDOWS[-1]).history:
        rows = [summary.scores.sites[alarm.site].rows - BEFORE / SITES for alarm in summary.alarms]
        if rows and min(rows) > 0:
            return min(rows)
    return np.inf


def our_recovery(change: str, model: str, seed: int) -> list[float]:
    """From runs that end at each window's end. The simulator makes them alike until then."""
    scores = [report_on(change, model, seed, rows).scores for rows in WINDOWS]
    hits = [one.overall["accuracy"] * one.rows for one in scores]
    return list(np.diff(hits) / np.diff(WINDOWS))


def rivers_recovery(change: str, rate: float, seed: int) -> list[float]:
    X, y = stream(change, seed, BEFORE + WINDOWS[-1])
    model = preprocessing.StandardScaler() | linear_model.LogisticRegression(optim.SGD(rate))
    hits = []
    for row, label in zip(X.tolist(), y.tolist(), strict=True):
        hits.append(model.predict_one(x := dict(enumerate(row))) == label)
        model.learn_one(x, label)
    return [float(part.mean()) for part in np.split(np.array(hits[BEFORE:]), WINDOWS[1:-1])]


def false_alarms(model: str, by_label: bool) -> int:
    """With ``by_label``, two sites have nine tenths of one class, and two of the other."""
    random = np.random.default_rng(2)
    rule = random.normal(size=WIDTH) / WIDTH**0.5

    def draw(rows: int) -> tuple[np.ndarray, np.ndarray]:
        X = random.standard_normal((rows, WIDTH), np.float32)
        return X, X @ rule + 0.2 * random.normal(size=rows) > 0

    run = start(model, draw(1000))
    for _ in range(STEADY_ROWS // 100_000):
        X, y = draw(100_000)
        half = y ^ (random.random(len(y)) < (0.1 if by_label else 0.5))
        sites = 2 * half + random.integers(2, size=len(y))
        for site in range(SITES):
            run.feed(X[sites == site], y[sites == site], site=site)
    run.sync()
    return run.report.n_alarms


def measure() -> dict[str, Any]:
    figures: dict[str, Any] = {"delays": {}, "recovery": {}, "steady": {}}
    with ProcessPoolExecutor(2) as pool:

        def seeded(function: Callable[..., Any], seeds: int, *arguments: Any) -> list[Any]:
            return list(pool.map(function, *([one] * seeds for one in arguments), range(seeds)))

        for change in CHANGES:
            delays, recovery = (
                figures[key].setdefault(change, {}) for key in ("delays", "recovery")
            )
            for model in MODELS:
                delays[model] = seeded(delay, SEEDS, change, model)
                recovery[model] = np.mean(seeded(our_recovery, 6, change, model), axis=0).tolist()
            for rate in 0.01, 0.05:
                scores = seeded(rivers_recovery, 6, change, rate)
                recovery[f"River, SGD {rate}"] = np.mean(scores, axis=0).tolist()
        cases = list(product(MODELS, (False, True)))
        counts = pool.map(false_alarms, *zip(*cases, strict=True))
        for (model, by_label), count in zip(cases, counts, strict=True):
            figures["steady"][f"{model}, sites {'skewed by label' if by_label else 'alike'}"] = (
                count
            )
    return figures


def markdown(figures: dict[str, Any]) -> str:
    def lines() -> Iterator[list[str]]:
        for change, recovery in figures["recovery"].items():
            for place, (model, scores) in enumerate(recovery.items()):
                delays, alarms = figures["delays"][change].get(model), ""
                if delays:
                    soon = sum(rows <= 500 for rows in delays)
                    alarms = f"{soon} of {len(delays)} ({median(delays):,.0f})"
                yield ["" if place else change, model, alarms, *(f"{one:.3f}" for one in scores)]

    header = ["change", "model", "alarm within 500 rows a site (median)"]
    header += ["accuracy, first 2,000 rows", "to 5,000", "to 20,000"]
    steady = table(["steady stream", f"alarms in {STEADY_ROWS:,} rows"], figures["steady"].items())
    return f"{table(header, lines())}\n\n{steady}"


if __name__ == "__main__":
    show(measure())
