"""Resident memory while 1,024 environments take their steps."""

from __future__ import annotations

import time
from typing import Any

import psutil

from benchmarks.common import show, two_workers
from benchmarks.page import table
from driftsync.coordinator import DaskVectorEnv

PACKAGES = ("Dask", "Gymnasium")


def resident_mb() -> float:
    return round(psutil.Process().memory_info().rss / 1e6, 1)


def measure(n: int = 1024, marks: tuple[int, ...] = (100_000, 1_100_000, 2_100_000)) -> Any:
    """The client's process also runs the scheduler."""
    figures: dict[Any, Any] = {}
    with two_workers() as client:
        began = time.perf_counter()
        with DaskVectorEnv.from_id("CartPole-v1", n, client) as envs:
            envs.reset(seed=0)
            figures["seconds_to_build"], steps = time.perf_counter() - began, 0
            for mark in marks:
                while steps < mark:
                    envs.step(envs.action_space.sample())
                    steps += n
                workers = sorted(client.run(resident_mb).values())
                figures[mark] = {"client": resident_mb(), "workers": workers}
    return figures


def markdown(figures: dict[str, Any]) -> str:
    rows = [
        [f"{int(steps):,}", mb["client"], " and ".join(map(str, mb["workers"]))]
        for steps, mb in figures.items()
        if steps != "seconds_to_build"
    ]
    return (
        table(["steps", "client", "workers"], rows)
        + f"\n\nBuilding and resetting the environments takes {figures['seconds_to_build']:.1f} s."
    )


if __name__ == "__main__":
    show(measure())
