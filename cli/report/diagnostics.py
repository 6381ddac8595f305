"""What a report says of a table model's scores, its mistakes and its columns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..text import count, known_scores, printable, score_terms, scored_rows
from .contents import Cell, Curve, Grid, Plot, Ranking, formatted

_RANKED_COLUMNS = 15
_LONGEST_LABEL = 40


def score_text(metric: str, value: float) -> str:
    """An error has units of its own. Other scores lose their rounding noise around 0."""
    return formatted(value if metric.startswith("neg_") else round(value, 4) + 0.0)


def read_diagnostics(summary: Mapping[str, Any], saved: Any) -> list[Grid | Plot | Ranking]:
    """The panels for what was saved. Earlier versions saved no baselines and no diagnostics."""
    panels: list[Grid | Plot | Ranking] = []
    if summary.get("baselines") and known_scores(summary):
        panels.append(_scores(summary))
    if saved is None:
        return panels
    rows = scored_rows(summary)
    sampled = saved["curve_rows"] < summary["scored_rows"]
    source = f"From a random {saved['curve_rows']:,} of the {rows}." if sampled else ""
    if "confusion" in saved:
        panels += _confusion(saved["confusion"], rows)
    if saved["importance"]:
        panels.append(_importance(saved["importance"], summary))
    if "roc" in saved:
        panels += _roc(saved, source), _calibration(saved, source)
    if "residuals" in saved:
        panels += _residuals(saved["residuals"], source)
    return panels


def _label(label: Any) -> str:
    text = printable(str(label))
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 1]}…"


def _scores(summary: Mapping[str, Any]) -> Grid:
    def cell(metric: str, value: float | None) -> Cell:
        return Cell("–" if value is None else score_text(metric, value))

    rows = [
        (metric, [cell(metric, score), cell(metric, summary["baselines"][metric])])
        for metric, score in summary["scores"].items()
    ]
    caption = f"On {scored_rows(summary)}; higher is better. {score_terms(summary)}"
    return Grid("Scores", caption, "Metric", ["Model", "Baseline"], rows)


def _confusion(saved: Mapping[str, Any], scored: str) -> Iterator[Grid]:
    labels, others = [_label(label) for label in saved["labels"]], saved["other_classes"]
    names = [*labels, count(others, "other")] if others else labels
    counts = list(zip(names, saved["rows"], strict=True))
    if any(saved["unseen"]):
        counts.append(("not in training", saved["unseen"]))
    rows = []
    for row, (name, numbers) in enumerate(counts):
        total = max(sum(numbers), 1)
        cells = [
            Cell(f"{n:,}", n / total, is_hit=row == column < len(labels))
            for column, n in enumerate(numbers)
        ]
        if others and row == len(labels):  # it counts right and wrong predictions alike
            cells[-1] = Cell(cells[-1].text)
        rows.append((name, cells))
    caption = f"All {scored}. The shade is the share of the actual class, blue if correct."
    if others:
        caption += f" The {len(labels)} commonest of {len(labels) + others:,} classes are named."
    yield Grid("Confusion matrix", caption, "Actual ↓ Predicted →", names, rows)
    if mistakes := [
        (f"{_label(one['actual'])} → {_label(one['predicted'])}", [Cell(f"{one['rows']:,}")])
        for one in saved["mistakes"]
    ]:
        caption = "Among all the classes."
        yield Grid("Commonest mistakes", caption, "Actual → predicted", ["Rows"], mistakes)


def _roc(saved: Mapping[str, Any], source: str) -> Plot:
    curves = []
    for one in saved["roc"]:
        label = _label(one["label"])
        x, y = (np.array(one[f"{kind}_positive_rate"], float) for kind in ("false", "true"))
        notes = [
            f"finds {b:.1%} of {label}\nand takes {a:.1%} of the rest for it"
            for a, b in zip(x, y, strict=True)
        ]
        curves.append(Curve(f"{label}, area {one['auc']:.3f}", x, y, notes))
    confusion, caption = saved["confusion"], "Each class against the rest."
    if saved["positive"] is not None:
        caption = f"The class “{_label(saved['positive'])}” against the rest."
    elif len(curves) < len(confusion["labels"]):
        caption = f"{len(curves)} of the commonest classes, each against the rest."
    return Plot(
        "ROC curve",
        f"{caption} The dashed line is a guess. {source}",
        "false positive rate",
        "true positive rate",
        curves,
        reference=((0, 0), (1, 1)),
        if_empty="It needs rows of the class, and rows of another.",
    )


def _calibration(saved: Mapping[str, Any], source: str) -> Plot:
    axes = "predicted probability", "observed share"
    if (means := saved["calibration"]) is None:
        return Plot("Calibration", "", *axes, [], if_empty="This model gives no probabilities.")
    positive = saved["positive"]
    event = "the predicted class" if positive is None else f"the class “{_label(positive)}”"
    x, y = np.array(means["predicted"], float), np.array(means["actual"], float)
    notes = [
        f"predicted {a:.1%}, observed {b:.1%}\nin {count(n, 'row')}"
        for a, b, n in zip(x, y, means["rows"], strict=True)
    ]
    top = float(max(x.max(), y.max()))
    return Plot(
        "Calibration",
        f"The probability given to {event}, against how often it was the actual one, in groups "
        f"of similar rows. On the dashed line, probabilities mean what they say. {source}",
        *axes,
        [Curve("", x, y, notes, "marked")],
        reference=((0, 0), (top, top)),
    )


def _residuals(saved: Mapping[str, Any], source: str) -> Iterator[Plot]:
    points, means, histogram = saved["points"], saved["means"], saved["histogram"]
    x, y = np.array(points["predicted"], float), np.array(points["residual"], float)
    mean_x = np.array(means["predicted"], float)
    mean_y = np.array(means["actual"], float) - mean_x

    def notes(name: str, xs: np.ndarray, ys: np.ndarray) -> list[str]:
        pairs = zip(xs, ys, strict=True)
        return [f"{name} {formatted(b)}\nat a prediction of {formatted(a)}" for a, b in pairs]

    yield Plot(
        "Residuals",
        f"Actual − predicted, for {count(len(x), 'row')}. A local mean that leaves the dashed "
        f"line shows a pattern that the model has missed. {source}",
        "predicted",
        "residual",
        [
            Curve("rows", x, y, notes("residual", x, y), "points"),
            Curve("local mean", mean_x, mean_y, notes("mean residual", mean_x, mean_y), "marked"),
        ],
        reference=((float(x.min()), 0), (float(x.max()), 0)),
    )
    edges, rows = np.array(histogram["edges"], float), np.array(histogram["rows"], float)
    bins = [
        f"{count(int(n), 'row')}\nfrom {formatted(low)} to {formatted(high)}"
        for n, low, high in zip(rows, edges[:-1], edges[1:], strict=True)
    ]
    yield Plot(
        "Sizes of the residuals",
        f"Above 0, the prediction was too low. Up to 0.5% at each end are left out. {source}",
        "residual",
        "rows",
        [Curve("", edges, rows, bins, "bars")],
    )


def _importance(saved: Mapping[str, Any], summary: Mapping[str, Any]) -> Ranking:
    columns, total = saved["columns"], saved["of_columns"]
    some = f"{saved['rows']:,} of " if saved["rows"] < summary["scored_rows"] else ""
    caption = (
        f"How far {saved['metric']} falls when one column is shuffled, on {some}the "
        f"{scored_rows(summary)}. It shows what the model relies on, not what causes the target."
    )
    if not any(one["fall"] > 0 for one in columns):
        caption += " No one column makes a difference to it on these rows."
    if len(columns) < total:
        caption += (
            f" Of {total:,} columns, the {len(columns)} most correlated with the model's output "
            "were tried."
        )
    if len(columns) > _RANKED_COLUMNS:
        caption += f" The first {_RANKED_COLUMNS} are shown."
    shown = [(str(one["name"]), float(one["fall"])) for one in columns[:_RANKED_COLUMNS]]
    return Ranking("Which columns mattered", caption, "Column", f"Fall in {saved['metric']}", shown)
