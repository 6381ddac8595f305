"""Charts as inline SVG. Places are percentages, so a chart stretches and its text doesn't."""

from __future__ import annotations

import html
import json
from collections.abc import Iterator

import numpy as np

from ..text import count, printable
from .contents import Chart, Series, formatted
from .scales import Scale, buckets, scale_for, thin

#: A series of up to this many points has each marked, and a noisy one of over that many a mean.
_MARKED, _SMOOTHED = 40, 200


def escape(text: str) -> str:
    """Text for an element or a quoted attribute."""
    return html.escape(printable(text))


def draw(chart: Chart) -> str:
    known = [
        np.flatnonzero(np.isfinite(s.values) & np.isfinite(chart.x.values)) for s in chart.series
    ]
    drawn = [(s, rows) for s, rows in zip(chart.series, known, strict=True) if len(rows)]
    notes = [chart.caption]
    if infinite := sum(int(np.isinf(series.values).sum()) for series in chart.series):
        notes.append(f"Not drawn: {count(infinite, 'infinite value')}.")
    body = '<p class="empty">Nothing was recorded.</p>'
    if drawn:
        body = _plot(chart, drawn, notes)
    return figure(chart.title, body, " ".join(notes))


def figure(title: str, markup: str, caption: str) -> str:
    return (
        f"<figure><h3>{escape(title)}</h3>{markup}"
        f"<figcaption>{escape(caption.strip())}</figcaption></figure>"
    )


def _plot(chart: Chart, drawn: list[tuple[Series, np.ndarray]], notes: list[str]) -> str:
    """The plot with its legend. What a reader must know of it is added to ``notes``."""
    xs = chart.x.values
    across = scale_for(xs[np.isfinite(xs)], chart.x.unit, fit=True)
    values = np.concatenate([series.values[rows] for series, rows in drawn])
    up = scale_for(values, chart.y_unit, chart.may_be_log, from_zero=not chart.fits_y)
    marks: list[str] = []
    legend: list[tuple[str, str]] = []
    hovers: list[tuple[float, float, str]] = []
    is_thinned = False
    for series, rows in drawn:
        kept = rows[thin(xs[rows], series.values[rows])]
        is_thinned |= len(kept) < len(rows) and series.style != "line"
        x, y = across.place(xs[kept]), 100 - up.place(series.values[kept])
        colour = {"dots": "second", "points": "second", "faint": "faint"}.get(series.style, "first")
        if series.style == "noisy" and len(rows) > _SMOOTHED:
            parts = [rows[part] for part in buckets(xs[rows], 50)]
            mean_x, mean_y = np.array([(xs[p].mean(), series.values[p].mean()) for p in parts]).T
            marks += (
                polyline(x, y, "faint"),
                polyline(across.place(mean_x), 100 - up.place(mean_y), colour),
            )
            legend += ("faint", series.name), (colour, "local mean")
        else:
            marks += [] if series.style == "points" else [polyline(x, y, colour)]
            legend.append((colour, series.name))
        if series.style == "points" or (len(kept) <= _MARKED and series.style != "faint"):
            marks.append(marks_at(x, y, colour))
        hovers += (
            (round(a, 2), round(b, 2), _hover(chart, series, row))
            for a, b, row in zip(x.tolist(), y.tolist(), kept, strict=True)
        )
    if is_thinned:
        notes.append(f"Of {len(xs):,} points, the highest and lowest in each stretch are drawn.")
    if len(legend) == len(chart.series) == 1:
        legend = []
    low, high = (formatted(value, chart.y_unit) for value in (values.min(), values.max()))
    label = f"{chart.title} against {chart.x.name}, between {low} and {high}"
    return frame((chart.x.name, across), (chart.y_name, up), marks, legend, hovers, label)


def frame(
    x: tuple[str, Scale],
    y: tuple[str, Scale],
    marks: list[str],
    legend: list[tuple[str, str]],
    hovers: list[tuple[float, float, str]],
    label: str,
) -> str:
    """The marks between two named axes, with a legend of colours and names, and texts on hover."""
    keys = "".join(f'<span class="key {kind}">{escape(name)}</span>' for kind, name in legend)
    return (
        f'<div class="legend"><span>{_name(*y)}</span><span>{keys}</span></div>'
        f'<div class="plot" tabindex="0" data-points="{escape(json.dumps(sorted(hovers)))}">'
        f'<svg role="img" aria-label="{escape(label)}">{"".join(_axes(x[1], y[1]))}'
        f'{"".join(marks)}</svg></div><div class="across">{_name(*x)}</div>'
    )


def _hover(chart: Chart, series: Series, row: int) -> str:
    where = formatted(chart.x.values[row], chart.x.unit)
    if chart.x.unit != "seconds":
        where += f" {chart.x.name}"
    if chart.rounds is not None:
        where += f", round {chart.rounds[row]:,.0f}"
    return f"{series.name} {formatted(series.values[row], chart.y_unit)}\nat {where}"


def _name(name: str, scale: Scale) -> str:
    return escape(f"{name} ({scale.note})" if scale.note else name)


def _axes(across: Scale, up: Scale) -> Iterator[str]:
    for value, label in up.ticks:
        y = f"{100 - up.place(value):.2f}%"
        yield f'<line class="grid" x2="100%" y1="{y}" y2="{y}"/>'
        yield f'<text class="y" x="-8" y="{y}" dy="4">{label}</text>'
    for value, label in across.ticks:
        x = f"{across.place(value):.2f}%"
        yield f'<line class="grid" x1="{x}" x2="{x}" y2="100%"/>'
        yield f'<text class="x" x="{x}" y="100%" dy="18">{label}</text>'


def marks_at(x: np.ndarray, y: np.ndarray, colour: str) -> str:
    return "".join(
        f'<circle class="{colour}" cx="{a:.2f}%" cy="{b:.2f}%" r="3"/>'
        for a, b in zip(x, y, strict=True)
    )


def polyline(x: np.ndarray, y: np.ndarray, colour: str) -> str:
    points = " ".join(f"{a:.2f},{b:.2f}" for a, b in zip(x, y, strict=True))
    return (
        '<svg viewBox="0 0 100 100" preserveAspectRatio="none">'
        f'<polyline class="{colour}" points="{points}"/></svg>'
    )
