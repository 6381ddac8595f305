"""What each algorithm learns with its default settings, on two workers."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from statistics import median
from typing import Any

from benchmarks.common import show, two_workers
from benchmarks.page import table
from benchmarks.simulators import blind_cartpole
from driftsync.coordinator import PolicyReport, train_policy

PACKAGES = ("Dask", "Gymnasium", "torch")

#: For each environment, the steps allowed and the return to reach.
TARGETS = {
    "CartPole-v1": (200_000, 475),
    "Acrobot-v1": (500_000, -100),
    "Pendulum-v1": (500_000, -250),
}

CASES: dict[str, tuple[Any, dict[str, Any]]] = {
    **{
        f"ppo {env}": (env, {"sites": 4, "steps": steps, "target_return": target})
        for env, (steps, target) in TARGETS.items()
    },
    "impala": ("CartPole-v1", {"algo": "impala", "steps": 1_000_000, "target_return": 450}),
    "impala blind": (blind_cartpole, {"algo": "impala", "steps": 250_000, "target_return": 450}),
    "impala blind lstm": (
        blind_cartpole,
        {"algo": "impala", "steps": 250_000, "target_return": 450, "lstm": 64},
    ),
    "apex": ("CartPole-v1", {"algo": "apex", "steps": 500_000, "target_return": 450}),
}


def summary(reports: Sequence[PolicyReport], target: float) -> dict[str, Any]:
    """A seed passes if its score, on 20 episodes that chose nothing, is at the target too."""
    found = [
        next(m for m in r.history if m.steps == r.best_steps and m.evaluation is not None)
        for r in reports
    ]
    lags = [report.policy_lag for report in reports if report.policy_lag is not None]
    return {
        "passed": sum(report.score is not None and report.score >= target for report in reports),
        "scores": [round(report.score or 0, 1) for report in reports],
        "steps": [moment.steps for moment in found],
        "median_steps": median(moment.steps for moment in found),
        "mb": [round(moment.bytes / 1e6, 2) for moment in found],
        "median_mb": median(moment.bytes for moment in found) / 1e6,
        "median_seconds": median(moment.seconds for moment in found),
        "median_lag": median(lags) if lags else None,
    }


def measure(cases: Sequence[str] = tuple(CASES), seeds: int = 5) -> dict[str, Any]:
    figures = {}
    with two_workers() as client:
        for name in cases:
            env, settings = CASES[name]
            reports = [
                train_policy(env, client=client, seed=s, **settings).report for s in range(seeds)
            ]
            figures[name] = summary(reports, settings["target_return"])
    return figures


def markdown(figures: dict[str, Any]) -> str:
    return table(
        ["case", "target", "seeds passed", "scores", "steps", "MB", "time", "policy lag"],
        (
            [
                name,
                CASES[name][1]["target_return"],
                f"{one['passed']} of {len(one['scores'])}",
                f"{min(one['scores']):.0f} to {max(one['scores']):.0f}",
                f"{one['median_steps']:,.0f}",
                f"{one['median_mb']:.2f}",
                f"{one['median_seconds']:.1f} s",
                "–" if one["median_lag"] is None else f"{one['median_lag']:.1f}",
            ]
            for name, one in figures.items()
        ),
    )


if __name__ == "__main__":
    show(measure([name for name in CASES if name.startswith(" ".join(sys.argv[1:]))]))
