"""Seconds from a cold start until PPO hops and SAC swings up, against Stable-Baselines3."""

from __future__ import annotations

import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from statistics import median
from typing import Any

from benchmarks.common import show
from benchmarks.control_sides import TASKS
from benchmarks.page import ROOT, table

PACKAGES = ("Dask", "Gymnasium", "MuJoCo", "torch", "Stable-Baselines3")

SIDES = {
    "driftsync": "driftsync",
    "zoo": "Stable-Baselines3, the Zoo's settings",
    "alike": "Stable-Baselines3, driftsync's settings",
}


def run(task: str, side: str, seed: int) -> list[float] | None:
    """The steps and the seconds to the target, if it was reached."""
    module = [sys.executable, "-m", "benchmarks.control_sides"]
    variables = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    command = [*module, task, side, str(seed), str(time.time())]
    output = subprocess.check_output(command, cwd=ROOT, env=variables, text=True)
    return json.loads(output.splitlines()[-1])


def measure(tasks: Sequence[str] = tuple(TASKS), seeds: int = 5) -> dict[str, Any]:
    figures: dict[str, Any] = {task: {side: [] for side in SIDES} for task in tasks}
    for task in tasks:
        for seed in range(seeds):
            for side, runs in figures[task].items():
                runs.append(run(task, side, seed))
                print(task, side, seed, runs[-1], file=sys.stderr)
    return figures


def markdown(figures: dict[str, Any]) -> str:
    def middle(runs: list[Any], column: int) -> float:
        return median(one[column] if one else math.inf for one in runs)

    def shown(value: float, form: str) -> str:
        return form.format(value) if 0 < value < math.inf else "–"

    rows = [
        [
            f"{TASKS[task].algo.upper()}, {TASKS[task].env} to {TASKS[task].target:,}",
            SIDES[side],
            f"{sum(map(bool, runs))} of {len(runs)}",
            shown(middle(runs, 0), "{:,.0f}"),
            shown(middle(runs, 1), "{:.0f} s"),
            shown(middle(sides["driftsync"], 1) / middle(runs, 1), "{:.2f}"),
            ", ".join(f"{one[1]:.0f}" if one else "never" for one in runs),
        ]
        for task, sides in figures.items()
        for side, runs in sides.items()
    ]
    header = ["task", "side", "reached", "steps", "time", "driftsync's share of it", "each seed, s"]
    return table(header, rows)


if __name__ == "__main__":
    show(measure(sys.argv[1:] or tuple(TASKS)))
