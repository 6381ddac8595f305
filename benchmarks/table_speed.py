"""The whole of ``driftsync train`` against a script for gradient boosting, reading included."""

from __future__ import annotations

import json
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.common import race, show
from benchmarks.out_of_core import watch
from benchmarks.page import table
from benchmarks.real_tables import TUNED_ON, flights

PACKAGES = ("Dask", "scikit-learn", "numba", "pyarrow")

#: Text with more categories than boosting can split on goes by its codes, which is quickest.
SCRIPT = """
import json, sys
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

X = pd.read_csv(sys.argv[1], engine="pyarrow")
y = X.pop("y")
for name in X.select_dtypes(exclude="number"):
    column = X[name].astype("category")
    X[name] = column if len(column.cat.categories) <= 255 else column.cat.codes
X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, random_state=0)
model = HistGradientBoostingClassifier(random_state=0).fit(X, y)
print(json.dumps({"score": roc_auc_score(y_test, model.decision_function(X_test))}))
"""


def compare(path: Path, repeats: int) -> dict[str, Any]:
    train = [sys.executable, "-m", "driftsync.cli", "train", str(path), "--target", "y", "--json"]
    train += ["--holdout", "0.2", "--metric", "roc_auc", "--sites", "4"]
    commands = {
        "boosting": [sys.executable, "-c", SCRIPT, str(path)],
        "`driftsync train`": train,
        "with `--workers 2`": [*train, "--workers", "2"],
    }
    sides = race({name: partial(watch, command) for name, command in commands.items()}, repeats)
    return {
        name: {"seconds": seconds, "megabytes": max(peaks), "score": json.loads(output)["score"]}
        for name, (seconds, (output, peaks)) in sides.items()
    }


def measure() -> dict[str, Any]:
    """The large table repeats flights, so its scores reward memory and say little."""
    loans, flown = TUNED_ON["lending_club"].load(), flights()
    tables = {
        "8,000 loans": (loans.sample(8000, random_state=0), 5),
        "8,000 flights": (flown.sample(8000, random_state=0), 5),
        "3,000,000 flights": (flown.sample(3_000_000, replace=True, random_state=0), 3),
    }
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, (rows, repeats) in tables.items():
            rows.to_csv(path := Path(folder, "rows.csv"), index=False)
            figures[name] = compare(path, repeats)
    return figures


def markdown(figures: dict[str, Any]) -> str:
    rows = [
        [
            *(
                name,
                side,
                f"{f['seconds']:.1f} s",
                f"{f['seconds'] / sides['boosting']['seconds']:.2f}",
            ),
            *(f"{f['megabytes']:,.0f} MB", f"{f['score']:.3f}"),
        ]
        for name, sides in figures.items()
        for side, f in sides.items()
    ]
    return table(["table", "command", "time", "ratio", "largest process", "AUC"], rows)


if __name__ == "__main__":
    show(measure())
