"""``driftsync train`` on a file, and on one ten times as long: how its time and memory grow."""

from __future__ import annotations

import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
from pyarrow import csv, parquet

from benchmarks.common import show
from benchmarks.page import table

PACKAGES = ("Dask", "pyarrow", "scikit-learn", "numba")

MOST_TIME, MOST_MEMORY = 12, 1.5
WRITERS = {"csv": csv.CSVWriter, "parquet": parquet.ParquetWriter}
#: Rows generated at a time, and so the size of a Parquet row group.
BLOCK = 500_000


def orders(first: int, rows: int) -> pa.Table:
    """An id, numbers, a column with gaps, text, a boolean and a date. ``late`` follows them."""
    random = np.random.default_rng(first)
    km, kg = random.uniform(0, 900, rows).round(1), random.normal(20, 5, rows).round(2)
    depot, carrier = random.integers(0, 8, rows), random.integers(0, 30, rows)
    express = random.random(rows) < 0.3
    minutes = km / 10 + 2 * kg + 5 * depot - 20 * express + random.normal(0, 10, rows)
    return pa.table(
        {
            "order_id": np.arange(first, first + rows),
            "day": np.datetime64("2024-01-01") + random.integers(0, 730, rows),
            "km": km,
            "kg": kg,
            "price": pa.array(
                random.lognormal(3, 1, rows).round(2), mask=random.random(rows) < 0.02
            ),
            "items": random.integers(1, 20, rows),
            "depot": pa.array([f"depot {i}" for i in range(8)]).take(depot),
            "carrier": pa.array([f"C{i}" for i in range(30)]).take(carrier),
            "express": express,
            "late": pa.array(["no", "yes"]).take((minutes > 100).astype(np.int8)),
        }
    )


def write(path: Path, rows: int) -> None:
    with WRITERS[path.suffix[1:]](path, orders(0, 1).schema) as writer:
        for first in range(0, rows, BLOCK):
            writer.write_table(orders(first, min(BLOCK, rows - first)))


def peak_megabytes(client: psutil.Process) -> dict[int, float]:
    """Linux's high-water mark of resident memory, which misses no peak between two readings."""
    peaks = {}
    with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
        workers = [p for p in client.children() if "--multiprocessing-fork" in p.cmdline()]
        for process in client, *workers:
            status = Path(f"/proc/{process.pid}/status").read_text()
            if found := re.search(r"VmHWM:\s*(\d+) kB", status):
                peaks[process.pid] = int(found[1]) * 1024 / 1e6
    return peaks


def watch(command: list[str]) -> tuple[bytes, list[float]]:
    """A command's output, and the peak megabytes of its process and then, rising, its workers'."""
    peaks: dict[int, float] = {}
    with subprocess.Popen(command, stdout=subprocess.PIPE) as running:
        client, output = psutil.Process(running.pid), None
        while output is None:
            peaks |= peak_megabytes(client)
            with suppress(subprocess.TimeoutExpired):
                output, _ = running.communicate(timeout=0.05)
    if running.returncode:
        raise subprocess.CalledProcessError(running.returncode, command)
    return output, [peaks.pop(client.pid), *sorted(peaks.values())]


def train(path: Path) -> dict[str, Any]:
    """The client's process also holds the scheduler."""
    command = [sys.executable, "-m", "driftsync.cli", "train", str(path), "--target", "late"]
    began = time.monotonic()
    output, peaks = watch([*command, "--workers", "2", "--holdout", "0.2", "--json"])
    seconds = time.monotonic() - began
    megabytes = dict(zip(("client", "smaller worker", "larger worker"), peaks, strict=True))
    return {"seconds": seconds, "megabytes": megabytes, "accuracy": json.loads(output)["score"]}


def measure(few: int = 1_000_000, many: int = 10_000_000) -> dict[str, Any]:
    """One run of each size, after a small one so that neither compiles the kernel."""
    figures = {}
    with tempfile.TemporaryDirectory() as folder:

        def run(form: str, rows: int) -> dict[str, Any]:
            write(path := Path(folder, f"orders.{form}"), rows)
            return {"rows": rows, **train(path)}

        run("csv", 20_000)
        for form in WRITERS:
            small, large = run(form, few), run(form, many)
            figures[form] = {
                "small": small,
                "large": large,
                "time_ratio": large["seconds"] / small["seconds"],
                "memory_ratios": {
                    name: peak / small["megabytes"][name]
                    for name, peak in large["megabytes"].items()
                },
            }
    return figures


def markdown(figures: dict[str, Any]) -> str:
    return table(
        ["file", "rows", "time", "client", "larger worker"],
        (
            [label, f"{run['rows'] / 1e6:g} million", f"{run['seconds']:.1f} s"]
            + [f"{run['megabytes'][name]:.0f} MB" for name in ("client", "larger worker")]
            for form, label in (("csv", "CSV"), ("parquet", "Parquet"))
            for run in (figures[form]["small"], figures[form]["large"])
        ),
    )


def main() -> str | None:
    """Returns the target that it misses."""
    show(figures := measure(*map(int, sys.argv[1:])))
    for form, growth in figures.items():
        if growth["time_ratio"] > MOST_TIME:
            return f"{form}: the time grows more than {MOST_TIME}×"
        if max(growth["memory_ratios"].values()) > MOST_MEMORY:
            return f"{form}: a peak of memory grows more than {MOST_MEMORY}×"
    return None


if __name__ == "__main__":
    sys.exit(main())
