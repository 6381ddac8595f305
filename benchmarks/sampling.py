"""Whole CartPole episodes under a small NumPy policy: on two workers, and in a plain loop."""

from __future__ import annotations

from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from benchmarks.common import race, show, two_workers
from benchmarks.page import table
from benchmarks.simulators import factory, small_policy
from driftsync.coordinator import EpisodeSampler

PACKAGES = ("Dask", "Gymnasium", "NumPy")


def balancing_weights() -> tuple[np.ndarray, np.ndarray]:
    """A hidden layer of 32, set so that episodes last from tens to hundreds of steps."""
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(4, 32)) / 4
    push = np.linalg.pinv(hidden) @ [0, 0, 1, 0.02]
    return hidden, np.stack([-push, push], axis=1)


def looped(envs: SyncVectorEnv, params: Any, steps: int) -> int:
    """The peer at its cheapest: every step counts, and nothing is kept."""
    observations, _ = envs.reset(seed=0)
    for _ in range(steps // envs.num_envs):
        observations = envs.step(small_policy(observations, params))[0]
    return steps // envs.num_envs * envs.num_envs


def sampled(sampler: EpisodeSampler, params: Any, episodes: int) -> int:
    return int(sampler.sample(small_policy, episodes, params).lengths.sum())


def measure(sizes: tuple[int, ...] = (8, 32), episodes: int = 320, repeats: int = 9) -> Any:
    params, figures = balancing_weights(), {}
    with two_workers() as client:
        for n in sizes:
            env_fns = [factory("CartPole-v1")] * n
            envs = SyncVectorEnv(env_fns, copy=False, autoreset_mode=AutoresetMode.SAME_STEP)
            with closing(envs), EpisodeSampler(env_fns, client=client) as sampler:
                steps = sampled(sampler, params, episodes)
                sides = {
                    "driftsync": partial(sampled, sampler, params, episodes),
                    "sync": partial(looped, envs, params, steps),
                }
                rates = {side: done / s for side, (s, done) in race(sides, repeats).items()}
            figures[n] = rates | {"steps": steps, "ratio": rates["driftsync"] / rates["sync"]}
    return figures


def markdown(figures: dict[str, Any]) -> str:
    return table(
        ["environments", "steps in a turn", "`EpisodeSampler`", "plain loop", "ratio"],
        (
            [
                n,
                *(f"{one[key]:,.0f}" for key in ("steps", "driftsync", "sync")),
                f"{one['ratio']:.2f}",
            ]
            for n, one in figures.items()
        ),
    )


if __name__ == "__main__":
    show(measure())
