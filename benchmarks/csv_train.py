"""``driftsync train`` on a large CSV, against the time that pyarrow takes to parse it twice."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks.common import race, show
from benchmarks.data import noisy_rule
from benchmarks.out_of_core import orders
from benchmarks.page import table

PACKAGES = ("Dask", "scikit-learn", "pyarrow")
_BLOCK = 50_000


def numbers(first: int, rows: int) -> pa.Table:
    X, y = noisy_rule(first, rows)
    return pa.table({**{f"x{i}": np.ascontiguousarray(x) for i, x in enumerate(X.T)}, "late": y})


def write(path: Path, block: Callable[[int, int], pa.Table], size: int) -> None:
    with path.open("wb") as file, csv.CSVWriter(file, block(0, 1).schema) as writer:
        for first in count(0, _BLOCK):
            writer.write_table(block(first, _BLOCK))
            if file.tell() >= size:
                return


def train(path: Path) -> int:
    command = [sys.executable, "-m", "driftsync.cli", "train", str(path), "--target", "late"]
    command += ["--model", "logistic"]
    done = subprocess.run(
        [*command, "--workers", "2", "--json"], stdout=subprocess.PIPE, check=True
    )
    return int(json.loads(done.stdout)["rows"])


def parse_twice(path: Path) -> None:
    for _ in range(2):
        csv.read_csv(path)


def measure(size: int = 10**9, repeats: int = 3) -> dict[str, Any]:
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, block in ("100 numbers", numbers), ("10 mixed columns", orders):
            write(path := Path(folder, "rows.csv"), block, size)
            sides = {"train": partial(train, path), "parse": partial(parse_twice, path)}
            (ours, rows), (theirs, _) = race(sides, repeats).values()
            figures[name] = {"rows": rows, "train": ours, "parse": theirs, "ratio": ours / theirs}
    return figures


def markdown(figures: dict[str, Any]) -> str:
    rows = [
        [name, f"{f['rows']:,}", f"{f['train']:.1f} s", f"{f['parse']:.1f} s", f"{f['ratio']:.1f}"]
        for name, f in figures.items()
    ]
    return table(["a row", "rows trained on", "`driftsync train`", "parsing twice", "ratio"], rows)


if __name__ == "__main__":
    show(measure())
