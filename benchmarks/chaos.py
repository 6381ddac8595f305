"""A long run whose workers keep being killed, against an undisturbed run on the same rows.

Both make one pass over Fashion-MNIST, with a learner whose own state records the rows it has seen.
"""

from __future__ import annotations

import random
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import separate_processes, show
from benchmarks.data import fashion_mnist
from driftsync.coordinator import Run, start_run

PACKAGES = ("Dask", "NumPy")

_BATCH, _PIXELS, _CLASSES = 10, 784, 10
_WORKERS, _SITES = 3, 4

Batch = tuple[np.ndarray, np.ndarray, np.ndarray]


class AuditedSoftmax:
    """Softmax regression. After its weights come two marks a row: seen, and seen again.

    Its learning rate falls to zero along the rows, so the last few don't decide its accuracy.
    """

    n_weights = (_PIXELS + 1) * _CLASSES

    def __init__(self, rows: int) -> None:
        self.state = np.zeros(self.n_weights + 2 * rows)

    def get_state(self) -> np.ndarray:
        return self.state

    def set_state(self, state: np.ndarray) -> None:
        self.state = state

    def learn(self, batch: Batch) -> None:
        X, y, ids = batch
        seen, again = self.marks
        again[ids] += seen[ids] > 1e-9
        seen[ids] += 1
        scores = self.scores(X)
        error = np.exp(scores - scores.max(axis=1, keepdims=True))
        error /= error.sum(axis=1, keepdims=True)
        error[np.arange(len(y)), y] -= 1
        error *= 0.1 * (1 - ids[0] / len(seen)) / len(y)
        self.weights[:-1] -= X.T @ error
        self.weights[-1] -= error.sum(axis=0)

    def scores(self, X: np.ndarray) -> np.ndarray:
        return X @ self.weights[:-1] + self.weights[-1]

    @property
    def weights(self) -> np.ndarray:
        return self.state[: self.n_weights].reshape(-1, _CLASSES)

    @property
    def marks(self) -> np.ndarray:
        return self.state[self.n_weights :].reshape(2, -1)


def _batches(
    folder: Path, site: int, sites: int, began: float, seconds: float, start: int = 0
) -> Iterator[Batch]:
    """Rows arrive evenly over ``seconds``, whether or not anyone reads them."""
    X, y = np.load(folder / "X.npy", mmap_mode="r"), np.load(folder / "y.npy")
    for first in range((start * sites + site) * _BATCH, len(y), sites * _BATCH):
        time.sleep(max(0, began + seconds * first / len(y) - time.time()))
        ids = np.arange(first, min(first + _BATCH, len(y)))
        yield np.array(X[ids]), y[ids], ids


class Audit:
    """Keeps the training rows in ``folder``, where the workers read them."""

    def __init__(self, folder: str, rows: int) -> None:
        (X, y), self._test = fashion_mnist()
        self._folder, self._rows = Path(folder), len(y[:rows])
        np.save(self._folder / "X.npy", X[:rows])
        np.save(self._folder / "y.npy", y[:rows])

    def start(self, sites: int, seconds: float = 0, began: float = 0, **settings: Any) -> Run:
        feed, began = partial(_batches, self._folder), began or time.time()
        sources = [partial(feed, site, sites, began, seconds) for site in range(sites)]
        return start_run(AuditedSoftmax(self._rows), sources, correction=False, **settings)

    def figures(self, run: Run) -> dict[str, Any]:
        """Waits for the run to end."""
        model, (X, y) = run.result(timeout=120), self._test
        seen, again = model.marks > 1e-9
        return {
            "rows": self._rows,
            "rows lost": int((~seen).sum()),
            "rows repeated": int(again.sum()),
            "accuracy": float((model.scores(X).argmax(axis=1) == y).mean()),
            "sites lost": len(run.report.lost_sites),
            "coordinator restarts": run.report.coordinator_restarts,
            "rounds": run.report.rounds,
            "seconds": round(run.report.seconds, 1),
        }


def measure(seconds: float = 600, kill_every: float = 15, rows: int = 60_000) -> dict[str, Any]:
    """Each kill is `kill -9` of a random worker, and a new worker then takes its place."""
    choose = random.Random(0).randrange
    with tempfile.TemporaryDirectory() as folder, separate_processes(_WORKERS) as (_, processes):
        audit, workers = Audit(folder, rows), processes.started[1:]
        with audit.start(_SITES) as run:
            undisturbed = audit.figures(run)
        began, kills = time.monotonic(), 0
        with audit.start(_SITES, seconds) as run:
            while (due := (kills + 0.5) * kill_every) < seconds:
                time.sleep(max(0, began + due - time.monotonic()))
                processes.kill(workers.pop(choose(_WORKERS)).pid)
                workers.append(processes.add_worker())
                kills += 1
            disturbed = audit.figures(run)
    return {
        "kills": kills,
        "disturbed": disturbed,
        "undisturbed": undisturbed,
        "difference in points": round(100 * (disturbed["accuracy"] - undisturbed["accuracy"]), 2),
    }


def audited(run: dict[str, Any]) -> str:
    lost, repeated = run["rows lost"], run["rows repeated"]
    if lost or repeated:
        return f"{lost:,} rows lost and {repeated:,} repeated"
    return "no row lost or repeated"


def markdown(figures: dict[str, Any]) -> str:
    run = figures["disturbed"]
    return (
        f"{run['sites lost']} sites and {run['coordinator restarts']} coordinators lost; "
        f"{audited(run)}; accuracy {run['accuracy']:.3f} against "
        f"{figures['undisturbed']['accuracy']:.3f} undisturbed."
    )


if __name__ == "__main__":
    show(measure())
