"""What a killed worker costs a script under ``driftsync launch``. This file is that script too."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from benchmarks import small_gpt
from benchmarks.page import table
from driftsync.workers import current_site

PACKAGES = ("Dask", "torch")

FAULTS = ("none", "a worker is killed", "every optimiser forgets")
_SEEDS = 1, 2, 3


def be_a_site(fault: str, seed: int, folder: Path) -> None:
    site = current_site()

    def strike(optimizer: Any, *step: Any) -> None:
        if site.steps != small_gpt.STEPS // 2:
            return
        if fault == FAULTS[2]:
            optimizer.state.clear()
        elif fault == FAULTS[1] and site.index == 0 and not (folder / "killed").exists():
            (folder / "killed").touch()
            os.kill(os.getppid(), signal.SIGKILL)

    def share(optimizer: Any) -> None:
        site.share(model, optimizer)
        optimizer.register_step_post_hook(strike)

    torch.manual_seed(seed)
    model, own = small_gpt.GPT(), range(site.index, site.index + 1)
    small_gpt.fit(model, own, seed, small_gpt.STEPS, small_gpt.RATE, share, site.steps)


def one_run(fault: str, seed: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "driftsync.cli", "launch", "--json", "--workers", "2"]
        command += ["--sites", str(small_gpt.SITES), "--out", f"{folder}/run"]
        summary = json.loads(
            subprocess.check_output([*command, __file__, fault, str(seed), folder])
        )
        loss = small_gpt.held_out_loss(torch.load(f"{folder}/run/model.pt"))
    figures = {name: summary[name] for name in ("steps", "seconds")}
    return figures | {"loss": loss, "lost": len(summary["lost_sites"])}


def measure() -> dict[str, Any]:
    turns = [{fault: one_run(fault, seed) for fault in FAULTS} for seed in _SEEDS]
    return {fault: [turn[fault] for turn in turns] for fault in FAULTS}


def markdown(figures: dict[str, Any]) -> str:
    def row(fault: str, runs: list[dict[str, float]]) -> list[str]:
        mean = {name: fmean(run[name] for run in runs) for name in runs[0]}
        counts = f"{mean['lost']:.1f}", f"{mean['steps']:,.0f}"
        return [fault, *counts, f"{mean['loss']:.3f}", f"{mean['seconds']:.0f} s"]

    header = ["fault", "sites lost", "steps in the model", "loss", "time"]
    return table(header, (row(*item) for item in figures.items()))


if __name__ == "__main__":
    if sys.argv[1:]:
        be_a_site(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
    else:
        from benchmarks.common import show  # a site needn't import all that this does

        show(measure())
