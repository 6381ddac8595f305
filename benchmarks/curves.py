"""Accuracy against bytes, for FGM and for fixed periods, over 5 seeds.

Both sides get the same compression and correction. It draws docs/curves.png.
"""

from __future__ import annotations

import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import show
from benchmarks.workloads import WORKLOADS

THRESHOLDS = (0.05, 0.1, 0.14, 0.2, 0.3, 0.5)
PERIODS = (2, 4, 6, 8, 12, 16, 24, 32, 64, 128)
COMPRESSIONS = (None, "int8", "int4")
PICTURE = Path(__file__).parent.parent / "docs" / "curves.png"

#: (workload, compression, "fgm" or "periodic") → {threshold or period: (accuracy, megabytes)}
Curves = dict[tuple[str, str | None, str], dict[float, tuple[float, float]]]


def _one_seed(seed: int) -> dict[tuple[Any, ...], tuple[float, float]]:
    warnings.simplefilter("ignore", RuntimeWarning)
    schedules = [("fgm", "threshold", THRESHOLDS), ("periodic", "period", PERIODS)]
    points = {}
    for name, workload in WORKLOADS.items():
        for compression in COMPRESSIONS:
            for sync, key, values in schedules:
                for value in values:
                    point = workload(seed, compression=compression, sync=sync, **{key: value})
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


def summarise(means: Curves) -> dict[str, Any]:
    """For each threshold: accuracy, MB, and how many times more the best fixed period needs."""
    figures: dict[str, Any] = {}
    for (name, compression, sync), curve in means.items():
        for threshold, (accuracy, megabytes) in curve.items() if sync == "fgm" else ():
            needed = cheapest(means[name, compression, "periodic"], accuracy)
            saving = "never as accurate" if needed is None else f"{needed / megabytes:.1f}×"
            line = f"{accuracy:.4f}, {megabytes:.2f} MB, {saving}"
            figures.setdefault(f"{name}, {compression}", {})[threshold] = line
    return figures


if __name__ == "__main__":
    measured = curves()
    draw(measured)
    show(summarise(measured))
