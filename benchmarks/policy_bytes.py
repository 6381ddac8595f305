"""The bytes that PPO's 4 sites send until they reach a return, under FGM and on fixed periods."""

from __future__ import annotations

import itertools
import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks.common import show
from benchmarks.page import table
from benchmarks.policies import TARGETS, summary
from driftsync.coordinator import PolicyReport, PPOSettings, train_policy

PACKAGES = ("Gymnasium", "torch")

ROLLOUT = PPOSettings().gradient_steps
#: In gradient steps. None is FGM.
PERIODS = (None, 1, ROLLOUT, 4 * ROLLOUT, 16 * ROLLOUT)


def run(env: str, period: int | None, seed: int) -> PolicyReport | None:
    steps, target = TARGETS[env]
    schedule = {"sync": "periodic", "period": period} if period else {}
    settings = {"sites": 4, "seed": seed, "target_return": target, **schedule}
    return train_policy(env, steps=steps, backend="simulator", **settings).report


def measure(
    envs: Sequence[str] = tuple(TARGETS), periods: Sequence[int | None] = PERIODS, seeds: int = 5
) -> dict[str, Any]:
    """It runs in the simulator, which counts bytes as a cluster does, on both cores."""
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        runs = {
            (env, period): [pool.submit(run, env, period, seed) for seed in range(seeds)]
            for env, period in itertools.product(envs, periods)
        }
        return {
            f"{env}, {period or 'fgm'}": summary([one.result() for one in own], TARGETS[env][1])
            for (env, period), own in runs.items()
        }


def _reliable(one: dict[str, Any]) -> bool:
    """It passes in at least 4 of 5 seeds."""
    return 5 * one["passed"] >= 4 * len(one["scores"])


def _saving(own: dict[str, Any], period: str) -> str:
    """There is none to give unless both schedules reach the target."""
    if (
        period == "fgm"
        or "fgm" not in own
        or not (_reliable(own["fgm"]) and _reliable(own[period]))
    ):
        return "–"
    return f"{own[period]['median_mb'] / own['fgm']['median_mb']:.2f}×"


def _verdict(env: str, own: dict[str, Any]) -> str:
    fixed = [period for period, one in own.items() if period != "fgm" and _reliable(one)]
    if not fixed:
        text = f"- {env}: no fixed period passes often enough."
    else:
        best = min(fixed, key=lambda period: own[period]["median_mb"])
        text = f"- {env}: the best fixed period is {best}."
        if "fgm" in own and _reliable(own["fgm"]):
            text += f" It sends {_saving(own, best)} the bytes of FGM."
    if "fgm" in own and not _reliable(own["fgm"]):
        text += " FGM doesn't pass often enough."
    return text


def markdown(figures: dict[str, Any]) -> str:
    by_env: dict[str, dict[str, Any]] = {}
    for name, one in figures.items():
        env, period = name.rsplit(", ", 1)
        by_env.setdefault(env, {})[period] = one
    rows = [
        [
            env,
            "FGM" if period == "fgm" else f"period {period}",
            f"{one['passed']} of {len(one['scores'])}",
            f"{one['median_steps']:,.0f}",
            f"{one['median_mb']:.2f}",
            _saving(own, period),
        ]
        for env, own in by_env.items()
        for period, one in own.items()
    ]
    header = ["environment", "schedule", "seeds passed", "steps", "MB", "FGM's saving"]
    return "\n".join([table(header, rows), "", *itertools.starmap(_verdict, by_env.items())])


if __name__ == "__main__":
    show(measure())
