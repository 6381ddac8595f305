"""What a report says of a run's test-then-train scores, and of its alarms."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...common.run_directory import ROUNDS, RunReader
from ..text import count
from .contents import Axis, Cell, Chart, Figure, Grid, Series, formatted
from .diagnostics import score_text

_LISTED_ALARMS = 20


def read_live(
    reader: RunReader, summary: Mapping[str, Any], names: Mapping[str, str]
) -> tuple[list[Chart], list[Grid]]:
    """A chart for each metric, and tables of the sites' scores and of the alarms."""
    scores = summary.get("live_scores")
    metrics = list(scores["recent"]) if scores else []
    points: list[list[Any]] = []
    alarms: list[Mapping[str, Any]] = []
    with reader.reading(ROUNDS):
        for line in reader.read_lines(ROUNDS) if scores or summary.get("alarms") else ():
            alarms += line.get("alarms", ())
            # Rounds of later passes have no new rows, and a resumed run may have other metrics.
            if (found := line.get("scores")) and found["rows"] != (points and points[-1][1]):
                values = [found[rows].get(m) for m in metrics for rows in ("recent", "overall")]
                points.append([line["round"], found["rows"], "alarms" in line, *values])
        table = np.array(points, float).reshape(-1, 3 + 2 * len(metrics)).T
        grids = [_alarms(alarms, names)] if alarms else []
    return list(_charts(metrics, table)), ([_by_site(scores, names)] if scores else []) + grids


def headline(scores: Mapping[str, Any]) -> Figure:
    metric = next(iter(scores["recent"]))
    recent, overall = (_text(metric, scores[rows][metric]) for rows in ("recent", "overall"))
    return Figure(
        metric, recent, f"on the last {count(scores['recent_rows'], 'row')}; {overall} on all"
    )


def _text(metric: str, value: float | None) -> str:
    return "–" if value is None else score_text(metric, value)


def _charts(metrics: list[str], table: np.ndarray) -> Iterator[Chart]:
    rounds, rows, has_alarm, *values = table
    caption = "Each minibatch was scored before it was trained on. Higher is better."
    for metric, recent, overall in zip(metrics, values[::2], values[1::2], strict=True):
        series = [Series("overall", overall, "faint"), Series("recent", recent)]
        if has_alarm.any():
            series.append(Series("alarm", np.where(has_alarm, recent, np.nan), "points"))
        x = Axis("new rows", "count", rows)
        yield Chart(f"Live {metric}", caption, x, series, metric, fits_y=True, rounds=rounds)


def _by_site(scores: Mapping[str, Any], names: Mapping[str, str]) -> Grid:
    keys = [(metric, rows) for metric in scores["recent"] for rows in ("recent", "overall")]
    sites = {f"site {names.get(site, site)}": one for site, one in scores["sites"].items()}
    rows = [
        (name, [Cell(_text(metric, one[rows][metric])) for metric, rows in keys])
        for name, one in ({"all sites": scores} | sites).items()
    ]
    caption = "At the end of the run. Recent rows are a site's last 1,000 or more."
    return Grid("Live scores", caption, "", [f"{metric}, {rows}" for metric, rows in keys], rows)


def _alarms(alarms: list[Mapping[str, Any]], names: Mapping[str, str]) -> Grid:
    rows = []
    for alarm in alarms[-_LISTED_ALARMS:]:
        site, losses = str(alarm["site"]), (alarm["loss_before"], alarm["loss_after"])
        texts = names.get(site, site), *map(formatted, losses)
        rows.append((f"{alarm['row']:,}", list(map(Cell, texts))))
    caption = "Where a site's data changed, as the loss of a model that was held fixed shows."
    if len(alarms) > len(rows):
        caption += f" These are the last {len(rows)} of {len(alarms):,}."
    return Grid("Alarms", caption, "From about row", ["Site", "Loss before", "Loss after"], rows)
