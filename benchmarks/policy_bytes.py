"""The bytes that PPO's 4 sites send until they reach a return, under FGM and on fixed periods."""

from __future__ import annotations

import itertools
import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

from benchmarks.common import show
from benchmarks.control_sides import TASKS as CONTROL
from benchmarks.page import table
from benchmarks.policies import TARGETS, summary
from benchmarks.simulators import cartpole_of, pendulum_under
from driftsync.coordinator import PolicyReport, PPOSettings, train_policy

PACKAGES = ("Gymnasium", "MuJoCo", "torch")


def _differing(make: Any, values: tuple[float, ...]) -> dict[str, Any]:
    """Each site has one of the values, and evaluation has all of them."""
    own, mixed = partial(make, values, PPOSettings.n_envs), partial(make, values, 1)
    return {"env": own, "eval_env": mixed, "eval_episodes": 8}


#: Each task's environment and settings.
TASKS: dict[str, dict[str, Any]] = {
    name: {"env": name, "steps": steps, "target_return": target}
    for name, (steps, target) in TARGETS.items()
}
TASKS["CartPole with 4 poles"] = TASKS["CartPole-v1"] | _differing(cartpole_of, (0.05, 0.25, 1, 4))
TASKS["Pendulum with 4 gravities"] = TASKS["Pendulum-v1"] | _differing(
    pendulum_under, (2, 6, 10, 14)
)
TASKS["Pendulum with 4 gravities"] |= {"steps": 300_000, "target_return": -350}
TASKS["Hopper-v5"] = {"env": "Hopper-v5", "steps": 600_000, "target_return": 1500}
TASKS["Hopper-v5"] |= CONTROL["hopper"].settings

#: Periods are in gradient steps.
SCHEDULES: dict[str, dict[str, Any]] = {
    "FGM": {},
    "FGM, top-k": {"compression": "topk", "density": 0.25},
    **{f"period {n}": {"sync": "periodic", "period": n} for n in (20, 80, 320, 1280)},
    "period 320, int4": {"sync": "periodic", "period": 320, "compression": "int4"},
}
#: Hopper takes minutes, so it gets only these.
_FEW = "FGM", "period 320", "period 1280"


def run(task: str, schedule: str, seed: int) -> PolicyReport | None:
    settings = TASKS[task] | SCHEDULES[schedule]
    return train_policy(sites=4, seed=seed, backend="simulator", **settings).report


def measure(
    tasks: Sequence[str] = tuple(TASKS), schedules: Sequence[str] = tuple(SCHEDULES), seeds: int = 5
) -> dict[str, Any]:
    """It runs in the simulator, which counts bytes as a cluster does, on both cores."""
    figures: dict[str, Any] = {task: {} for task in tasks}
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        runs = {
            (task, schedule): [pool.submit(run, task, schedule, seed) for seed in range(seeds)]
            for task, schedule in itertools.product(tasks, schedules)
            if task != "Hopper-v5" or schedule in _FEW
        }
        for (task, schedule), own in runs.items():
            target = TASKS[task]["target_return"]
            figures[task][schedule] = summary([one.result() for one in own], target)
    return figures


def _reliable(one: dict[str, Any]) -> bool:
    """It passes in at least 4 of 5 seeds."""
    return 5 * one["passed"] >= 4 * len(one["scores"])


def _verdict(task: str, own: dict[str, Any]) -> str:
    plain = [name for name in own if name.startswith("period") and "," not in name]
    text = f"- {task}: no plain period passes often enough."
    if fixed := [name for name in plain if _reliable(own[name])]:
        best = min(fixed, key=lambda name: own[name]["median_mb"])
        ratios = (own["FGM"][key] / own[best][key] for key in ("median_mb", "median_steps"))
        text = "- {}: FGM takes {:.2f}× the bytes and {:.2f}× the steps of {}.".format(
            task, *ratios, best
        )
    return text if _reliable(own["FGM"]) else f"{text} FGM doesn't pass often enough."


def markdown(figures: dict[str, Any]) -> str:
    rows = [
        [
            task,
            schedule,
            f"{one['passed']} of {len(one['scores'])}",
            f"{one['median_steps']:,.0f}",
            f"{one['median_mb']:.2f}",
        ]
        for task, own in figures.items()
        for schedule, one in own.items()
    ]
    header = ["task", "schedule", "seeds passed", "steps", "MB"]
    return "\n".join([table(header, rows), "", *itertools.starmap(_verdict, figures.items())])


if __name__ == "__main__":
    show(measure())
