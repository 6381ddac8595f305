"""LeNet on Fashion-MNIST, at ten sites that have two labels each, in the simulator."""

from __future__ import annotations

import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from statistics import median
from typing import Any

import numpy as np
import torch
from torch import nn

from benchmarks.common import show
from benchmarks.data import fashion_mnist
from benchmarks.page import settings_text, table
from driftsync.coordinator import start_loop

PACKAGES = ("torch",)

SITES, STEPS, BATCH = 10, 1000, 32
#: The optimisers' rates and momenta.
OPTIMIZERS = {"SGD at 0.03, momentum 0.9": (0.03, 0.9), "SGD at 0.05": (0.05, 0.0)}
_HEAVY, _PLAIN = OPTIMIZERS
_TOP_K = {"compression": "topk"}
#: Each optimiser and settings, with the number of draws of the labels.
CASES: list[tuple[str, dict[str, Any], int]] = [
    (_HEAVY, _TOP_K | {"sync": "periodic", "period": 2, "density": 0.025, "momentum": 0.5}, 5),
    (_HEAVY, _TOP_K, 6),
    (_PLAIN, _TOP_K, 3),
    (_HEAVY, {}, 1),
    (_HEAVY, {"sync": "periodic", "period": 1}, 1),
]
#: The defaults were chosen on draws below this one.
_FIRST_SEED = 100


def lenet() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(256, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    ).to(memory_format=torch.channels_last)


@cache
def images() -> list[tuple[torch.Tensor, torch.Tensor]]:
    return [(torch.tensor(X).view(-1, 1, 28, 28), torch.tensor(y)) for X, y in fashion_mnist()]


def accuracy(state_dict: dict[str, torch.Tensor]) -> float:
    model, (X, y) = lenet(), images()[1]
    model.load_state_dict(state_dict)
    with torch.no_grad():
        return (model(X).argmax(1) == y).float().mean().item()


def rows_of(site: int, seed: int) -> np.ndarray:
    """Site i has label i and one other. A label's rows are divided among the sites that have it."""
    others = (np.arange(SITES) + np.random.default_rng(seed).integers(1, SITES, SITES)) % SITES
    shares = []
    for label in site, others[site]:
        holders = sorted({label, *np.flatnonzero(others == label)})
        rows = np.flatnonzero(images()[0][1].numpy() == label)
        shares.append(rows[holders.index(site) :: len(holders)])
    return np.concatenate(shares)


def _rate_at(step: int) -> float:
    return min(1, (step + 1) / 30, (STEPS - step) / (0.3 * STEPS))


def train(site: Any, optimizer_name: str, seed: int) -> None:
    (X, y), rows, model = images()[0], torch.tensor(rows_of(site.index, seed)), lenet()
    optimizer = torch.optim.SGD(model.parameters(), *OPTIMIZERS[optimizer_name])
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, _rate_at)
    site.share(model, optimizer, weight=len(rows))
    for batch in rows[torch.randint(len(rows), (STEPS, BATCH))]:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(X[batch]), y[batch]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        optimizer.step()
        scheduler.step()


def one_run(optimizer_name: str, settings: dict[str, Any], seed: int) -> dict[str, float]:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", RuntimeWarning)
    loop = partial(train, optimizer_name=optimizer_name, seed=seed)
    run = start_loop(loop, SITES, backend="simulator", random_state=seed, **settings)
    score, report = accuracy(run.result()), run.report
    return {"accuracy": score, "MB": report.bytes / 1e6, "rounds": report.rounds}


def measure() -> list[dict[str, Any]]:
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        jobs = [
            [pool.submit(one_run, name, settings, _FIRST_SEED + draw) for draw in range(draws)]
            for name, settings, draws in CASES
        ]
        return [
            {"optimizer": name, "settings": settings, "runs": [job.result() for job in runs]}
            for (name, settings, _), runs in zip(CASES, jobs, strict=True)
        ]


def markdown(figures: list[dict[str, Any]]) -> str:
    def row(case: dict[str, Any]) -> list[Any]:
        scores, sent = ([run[name] for run in case["runs"]] for name in ("accuracy", "MB"))
        return [
            case["optimizer"],
            settings_text(case["settings"]),
            len(scores),
            f"{median(scores):.3f}" + (f" ({min(scores):.3f})" if scores[1:] else ""),
            f"{median(sent):,.1f}" + (f" ({max(sent):.1f})" if sent[1:] else ""),
        ]

    header = ["optimiser", "settings", "draws", "accuracy (worst)", "MB (most)"]
    return table(header, map(row, figures))


if __name__ == "__main__":
    show(measure())
