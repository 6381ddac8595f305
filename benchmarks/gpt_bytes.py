"""The small GPT's loss and bytes under top-k, against DiLoCo, in the simulator."""

from __future__ import annotations

import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from statistics import fmean
from typing import Any

import torch

from benchmarks import small_gpt
from benchmarks.common import show
from benchmarks.page import settings_text, table
from driftsync.coordinator import start_loop

PACKAGES = ("torch",)

#: DiLoCo's outer rates and momenta. The first are the published ones.
OUTER_STEPS = [(0.7, 0.9), (0.7, 0.7), (1, 0.5), (1.4, 0.3), (1.8, 0), (2.3, 0)]
_DILOCO = {"sync": "periodic", "period": 30}
#: Everything is tuned on the first seed, and scored on the others.
_TUNING_SEED, _SEEDS = 0, (1, 2)


def one_run(settings: dict[str, Any], seed: int) -> dict[str, float]:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", RuntimeWarning)
    train = partial(small_gpt.train, seed=seed)
    run = start_loop(train, small_gpt.SITES, backend="simulator", **settings)
    return {"loss": small_gpt.held_out_loss(run.result()), "MB": run.report.bytes / 1e6}


def measure() -> list[dict[str, Any]]:
    grid = [_DILOCO | {"outer_rate": rate, "momentum": beta} for rate, beta in OUTER_STEPS]
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        losses = [run["loss"] for run in pool.map(partial(one_run, seed=_TUNING_SEED), grid)]
        cases = [
            ("DiLoCo, tuned", grid[losses.index(min(losses))]),
            ("top-k, tuned", small_gpt.TOP_K),
            ("top-k alone", {"compression": "topk"}),
        ]
        jobs = [[pool.submit(one_run, settings, seed) for seed in _SEEDS] for _, settings in cases]
        return [
            {"name": name, "settings": settings, "runs": [job.result() for job in runs]}
            for (name, settings), runs in zip(cases, jobs, strict=True)
        ]


def markdown(figures: list[dict[str, Any]]) -> str:
    def row(case: dict[str, Any]) -> list[str]:
        loss, sent = (fmean(run[name] for run in case["runs"]) for name in ("loss", "MB"))
        return [case["name"], settings_text(case["settings"]), f"{loss:.3f}", f"{sent:.1f}"]

    return table(["schedule", "settings", "loss", "MB"], map(row, figures))


if __name__ == "__main__":
    show(measure())
