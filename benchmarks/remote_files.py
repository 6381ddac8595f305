"""What ``driftsync train`` fetches from a web server, for one pass over a file."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from pyarrow import csv

from benchmarks.common import show
from benchmarks.file_server import serving
from benchmarks.out_of_core import orders
from benchmarks.page import table

PACKAGES = ("Dask", "pyarrow")

#: Each file's rows, and whether its server has ranges.
_FILES = [
    ("small.csv", 200_000, True),
    ("large.csv", 1_500_000, True),
    ("large.csv", 1_500_000, False),
    ("large.parquet", 3_000_000, True),
]


def one_run(folder: Path, name: str, rows: int, has_ranges: bool) -> dict[str, Any]:
    (csv.write_csv if name.endswith("csv") else pq.write_table)(orders(0, rows), folder / name)
    with serving(folder) as server:
        server.has_ranges = has_ranges
        command = [sys.executable, "-m", "driftsync.cli", "train", f"{server.url}/{name}"]
        command += ["--target", "late", "--holdout", "0.2", "--passes", "1", "--workers", "2"]
        subprocess.run(command, check=True, capture_output=True)
    size = (folder / name).stat().st_size
    return {"size": size, "sent": sum(server.sent), "requests": len(server.sent)}


def measure() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        return {
            name + ", from a server without ranges" * (not ranges): one_run(
                Path(folder), name, rows, ranges
            )
            for name, rows, ranges in _FILES
        }


def markdown(figures: dict[str, Any]) -> str:
    rows = (
        [name, f"{f['size'] / 1e6:.0f} MB", f"{f['requests']}", f"{f['sent'] / f['size']:.2f}×"]
        for name, f in figures.items()
    )
    return table(["file", "size", "requests", "bytes sent, over its size"], rows)


if __name__ == "__main__":
    show(measure())
