"""The bytes that PPO's 4 sites send until they reach a return, under FGM and on fixed periods."""

from __future__ import annotations

import itertools
import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks.common import show
from benchmarks.policies import TARGETS, summary
from driftsync.coordinator import PolicyReport, PPOSettings, train_policy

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


if __name__ == "__main__":
    show(measure())
