"""Accuracy against bytes, for FGM and for fixed periods, over 5 seeds.

Both sides get the same compression and correction. FGM also runs with ``max_lag=0``, to show what
overlap costs. It draws docs/curves.png.
"""

from __future__ import annotations

import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import show
from benchmarks.page import table
from benchmarks.workloads import WORKLOADS

PACKAGES = ("scikit-learn", "numba")

THRESHOLDS = (0.05, 0.1, 0.14, 0.2, 0.3, 0.5)
PERIODS = (2, 4, 6, 8, 12, 16, 24, 32, 64, 128)
COMPRESSIONS = (None, "int8", "int4")
PICTURE = Path(__file__).parent.parent / "docs" / "curves.png"

#: Each schedule's fixed settings, and the setting that draws its curve.
SCHEDULES = {
    "fgm": ({}, "threshold", THRESHOLDS),
    "no lag": ({"max_lag": 0}, "threshold", THRESHOLDS),
    "periodic": ({"sync": "periodic"}, "period", PERIODS),
}

#: (workload, compression, schedule) → {threshold or period: (accuracy, megabytes)}
Curves = dict[tuple[str, str | None, str], dict[float, tuple[float, float]]]


def _one_seed(seed: int) -> dict[tuple[Any, ...], tuple[float, float]]:
    warnings.simplefilter("ignore", RuntimeWarning)
    points = {}
    for name, workload in WORKLOADS.items():
        for compression in COMPRESSIONS:
            for sync, (fixed, key, values) in SCHEDULES.items():
                for value in values:
                    point = workload(seed, compression=compression, **fixed, **{key: value})
                    points[name, compression, sync, value] = point.accuracy, point.bytes / 1e6
    return points


def curves(seeds: int = 5) -> Curves:
    """Means over the seeds."""
    with ProcessPoolExecutor(2) as pool:
        runs = list(pool.map(_one_seed, range(seeds)))
    means: Curves = {}
    for key in runs[0]:
        accuracy, megabytes = np.mean([run[key] for run in runs], axis=0).tolist()
        means.setdefault(key[:3], {})[key[3]] = accuracy, megabytes
    return means


def cheapest(curve: dict[float, tuple[float, float]], accuracy: float) -> float | None:
    """The fewest megabytes at which a curve reaches an accuracy, between its points too."""
    points = sorted(curve.values(), key=lambda point: point[1])
    for (low, few), (high, many) in zip([points[0], *points], points, strict=False):
        if high >= accuracy:
            return many if high == low else few * (many / few) ** ((accuracy - low) / (high - low))
    return None


def gain(
    curve: dict[float, tuple[float, float]], other: dict[float, tuple[float, float]]
) -> list[float]:
    """Each point's accuracy less the other curve's at the same bytes, or at its most bytes."""
    accuracies, megabytes = zip(*sorted(other.values(), key=lambda point: point[1]), strict=True)
    return [
        accuracy - float(np.interp(np.log(spent), np.log(megabytes), accuracies))
        for accuracy, spent in curve.values()
        if spent >= megabytes[0]
    ]


def draw(means: Curves, path: Path = PICTURE) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 6.5), layout="constrained")
    for axes, name in zip(figure.subplots(2, 2).flat, WORKLOADS, strict=True):
        for sync, label, colour in ("fgm", "FGM", "C0"), ("periodic", "fixed period", "C1"):
            for compression, style in zip(COMPRESSIONS, ("o-", "s--", "^:"), strict=True):
                accuracy, megabytes = zip(*means[name, compression, sync].values(), strict=True)
                text = f"{label}, {compression or 'uncompressed'}"
                axes.plot(megabytes, accuracy, style, color=colour, markersize=4, label=text)
        measure = "test accuracy" if "Fashion" in name else "served accuracy"
        axes.set(title=name, xscale="log", xlabel="MB sent", ylabel=measure)
        axes.grid(alpha=0.3)
    figure.axes[0].legend(fontsize=8)
    figure.savefig(path, dpi=100)


def measure(seeds: int = 5, picture: Path = PICTURE) -> dict[str, Any]:
    """Draws the picture, and returns every point as [setting, accuracy, MB]."""
    means = curves(seeds)
    draw(means, picture)
    figures: dict[str, Any] = {}
    for (name, compression, sync), curve in means.items():
        points = [[setting, *point] for setting, point in curve.items()]
        figures.setdefault(name, {}).setdefault(compression or "none", {})[sync] = points
    return figures


def markdown(figures: dict[str, Any]) -> str:
    def curve(name: str, compression: str | None, sync: str) -> dict[float, tuple[float, float]]:
        points = figures[name][compression or "none"][sync]
        return {setting: (accuracy, megabytes) for setting, accuracy, megabytes in points}

    def cost(name: str, compression: str | None, threshold: float) -> str:
        accuracy, megabytes = curve(name, compression, "fgm")[threshold]
        needed = cheapest(curve(name, compression, "periodic"), accuracy)
        saving = "no period is as accurate" if needed is None else f"{needed / megabytes:.1f}×"
        return f"{megabytes:.2f}, {saving}"

    def against_no_lag(name: str, compression: str | None) -> str:
        gains = gain(curve(name, compression, "fgm"), curve(name, compression, "no lag"))
        return f"{np.mean(gains):+.4f} ({min(gains):+.4f})" if gains else "no bytes in common"

    overlap = table(
        ["against `max_lag=0`, mean (worst)", "uncompressed", "int8", "int4"],
        ([name, *(against_no_lag(name, each) for each in COMPRESSIONS)] for name in figures),
    )
    savings = table(
        ["workload", "threshold", "served accuracy", "MB, and saving", "with int8", "with int4"],
        (
            [name, threshold, f"{curve(name, None, 'fgm')[threshold][0]:.3f}"]
            + [cost(name, compression, threshold) for compression in COMPRESSIONS]
            for name in ("drifting stream", "flights in time order")
            for threshold in (0.1, 0.2)
        ),
    )
    return f"{savings}\n\n{overlap}"


if __name__ == "__main__":
    show(measure())
