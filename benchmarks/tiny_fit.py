"""What a ``fit`` costs beyond its arithmetic: 1,000 rows on a warm cluster."""

from __future__ import annotations

from typing import Any

from benchmarks.common import logistic, race, show, two_workers
from benchmarks.data import noisy_rule
from benchmarks.page import table
from driftsync.coordinator import FGMClassifier


def measure(repeats: int = 41) -> dict[str, Any]:
    X, y = noisy_rule(0, 1000)
    with two_workers() as client:
        sides = {
            "fit": lambda: FGMClassifier(logistic(), client=client).fit(X, y),
            "tasks": lambda: client.gather([client.submit(int, pure=False) for _ in range(3)]),
        }
        seconds = {side: median for side, (median, _) in race(sides, repeats).items()}
    return seconds | {"ratio": seconds["fit"] / seconds["tasks"]}


def markdown(figures: dict[str, Any]) -> str:
    times = [f"{figures[side] * 1e3:.0f} ms" for side in ("fit", "tasks")]
    return table(["`fit`", "three empty tasks", "ratio"], [[*times, f"{figures['ratio']:.1f}"]])


if __name__ == "__main__":
    show(measure())
