"""``driftsync train`` with no settings, against a linear pipeline and gradient boosting."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd
from click.testing import CliRunner

from benchmarks.common import show
from benchmarks.page import table
from benchmarks.real_tables import CHOSEN_LATER, TUNED_ON, RealTable
from benchmarks.table_peers import classifies, peer_scores, score
from driftsync.cli.main import main
from driftsync.coordinator import load_run

PACKAGES = ("scikit-learn", "numba")
SITES, MARGIN = 4, 0.02
#: A table with fewer rows than this is split several times, as one small test set is mostly luck.
_FEW_ROWS, _SPLITS = 5000, 3


def strongest_column(rows: pd.DataFrame) -> str:
    """The column whose deciles or categories explain most of the target, or of its top class."""
    y = rows["y"] == rows["y"].mode()[0] if classifies(rows["y"]) else rows["y"]

    def explained(name: str) -> float:
        groups = rows[name]
        if groups.dtype.kind in "if" and groups.nunique() > 10:
            groups = groups.rank(pct=True) * 10 // 1
        means = y.groupby(groups, dropna=False).transform("mean")
        return float(means.var()) if groups.nunique() < 100 else 0.0

    return max(rows.columns.drop("y"), key=explained)


def driftsync_score(train: pd.DataFrame, test: Path, y: pd.Series, *flags: str) -> float:
    train.to_csv(path := test.with_name("train.csv"), index=False)
    command = ["train", path, "--target", "y", "--sites", SITES, "--out", test.with_name("run")]
    result = CliRunner().invoke(main, [*map(str, command), *flags], catch_exceptions=False)
    if result.exit_code:
        raise RuntimeError(result.stderr)
    model = load_run(test.with_name("run"))
    output = model.predict(test) if model.classes_ is None else model.predict_proba(test)
    return score(y, output, model.classes_)


def one_split(source: RealTable, rows: pd.DataFrame, seed: int, folder: Path) -> dict[str, float]:
    """Every side gets the rows as a CSV file has them. Sorted rows are tied to their sites."""
    rows.sample(frac=1, random_state=seed).to_csv(path := folder / "test.csv", index=False)
    rows = pd.read_csv(path)
    test, train = rows[: len(rows) // 4], rows[len(rows) // 4 :]
    test.to_csv(path, index=False)
    ordered = train.sort_values(strongest_column(train), kind="stable")
    ordered = ordered.copy()  # in one block, or pandas warns about a wide frame
    ordered["site"] = [SITES * row // len(train) for row in range(len(train))]
    return peer_scores(source, train, test) | {
        "mixed": driftsync_score(train, path, test["y"]),
        "sorted": driftsync_score(ordered, path, test["y"], "--site-by=site", "--ignore=site"),
    }


def measure(names: list[str]) -> dict[str, Any]:
    figures = {}
    for name in names:
        source = (TUNED_ON | CHOSEN_LATER)[name]
        rows = source.load().dropna(subset="y")
        with tempfile.TemporaryDirectory() as folder:
            seeds = range(_SPLITS if len(rows) < _FEW_ROWS else 1)
            splits = [one_split(source, rows, seed, Path(folder)) for seed in seeds]
        figures[name] = {key: fmean(split[key] for split in splits) for key in splits[0]} | {
            "rows": len(rows),
            "columns": rows.shape[1] - 1,
            "metric": "AUC" if classifies(rows["y"]) else "R²",
            "tuned on": name in TUNED_ON,
        }
        print(name, figures[name], file=sys.stderr)
    return figures


def _lead(f: dict[str, Any]) -> float:
    return float(f["mixed"] - max(f["linear"], f["boosting"]))


def _signed(difference: float) -> str:
    text = f"{difference:+.3f}".replace("-", "−")
    return f"**{text}**" if difference < -MARGIN else text


def markdown(figures: dict[str, Any]) -> str:
    header = ["table", "rows × columns", "score", "linear", "boosting", "driftsync"]
    header += ["against the better", "sorted, against mixed"]
    blocks = []
    for title, tuned_on in ("Chosen after the defaults were fixed", False), ("Tuned on", True):
        own = {name: f for name, f in figures.items() if f["tuned on"] == tuned_on}
        rows = [
            [
                *(name, f"{f['rows']:,} × {f['columns']}", f["metric"]),
                *(f"{f[side]:.3f}" for side in ("linear", "boosting", "mixed")),
                *(_signed(_lead(f)), _signed(f["sorted"] - f["mixed"])),
            ]
            for name, f in sorted(own.items(), key=lambda item: item[1]["rows"])
        ]
        means = [fmean(f[side] for f in own.values()) for side in ("linear", "boosting", "mixed")]
        gaps = (
            fmean(map(_lead, own.values())),
            fmean(f["sorted"] - f["mixed"] for f in own.values()),
        )
        rows.append(["mean", "", "", *(f"{mean:.3f}" for mean in means), *map(_signed, gaps)])
        blocks += [f"{title}:", table(header, rows)]
    return "\n\n".join(blocks)


if __name__ == "__main__":
    show(measure(sys.argv[1:] or [*CHOSEN_LATER, *TUNED_ON]))
