"""The markup of the panels that show how good a model is: plots, grids and rankings."""

from __future__ import annotations

import math

import numpy as np

from .charts import escape, figure, frame, marks_at, polyline
from .contents import Cell, Curve, Grid, Plot, Ranking
from .scales import Scale, scale_for

_COLOURS = "first", "second", "third", "fourth", "fifth", "sixth"
#: The style sheet has this many shades for a cell.
_SHADES = 5
#: A grid with more columns than this takes the page's whole width.
_NARROW_COLUMNS = 6


def draw_panels(panels: list[Grid | Plot | Ranking]) -> str:
    """The wide ones come last, so that the others pair up."""
    wide = [isinstance(one, Grid) and len(one.columns) > _NARROW_COLUMNS for one in panels]
    drawn = [
        (figure(one.title, _body(one), one.caption), w) for one, w in zip(panels, wide, strict=True)
    ]
    narrow = "\n".join(markup for markup, is_wide in drawn if not is_wide)
    return f'<div class="charts panels">{narrow}</div>' + "".join(
        f'<div class="wide">{markup}</div>' for markup, is_wide in drawn if is_wide
    )


def _body(panel: Grid | Plot | Ranking) -> str:
    if isinstance(panel, Grid):
        return _grid(panel)
    return _plot(panel) if isinstance(panel, Plot) else _ranking(panel)


def _grid(grid: Grid) -> str:
    head = "".join(f'<th scope="col">{escape(name)}</th>' for name in grid.columns)
    rows = "".join(
        f'<tr><th scope="row">{escape(name)}</th>{"".join(map(_cell, cells))}</tr>'
        for name, cells in grid.rows
    )
    return (
        f'<div class="cells"><table><thead><tr><th>{escape(grid.corner)}</th>{head}</tr></thead>'
        f"<tbody>{rows}</tbody></table></div>"
    )


def _cell(cell: Cell) -> str:
    if not cell.share:
        return f"<td>{escape(cell.text)}</td>"
    shade = f"{'first' if cell.is_hit else 'second'} shade{math.ceil(cell.share * _SHADES)}"
    return f'<td class="{shade}" title="{cell.share:.1%}">{escape(cell.text)}</td>'


def _ranking(ranking: Ranking) -> str:
    most = max((value for _, value in ranking.values), default=0)
    rows = "".join(
        f'<tr><th scope="row">{escape(name)}</th><td class="number">{value:z.4f}</td>'
        f'<td class="bar"><svg aria-hidden="true">'
        f'<rect width="{value / most if value > 0 else 0:.2%}" height="12" rx="2"/></svg></td></tr>'
        for name, value in ranking.values
    )
    return (
        f'<table class="ranking"><thead><tr><th>{escape(ranking.name_heading)}</th>'
        f'<th colspan="2">{escape(ranking.value_heading)}</th></tr></thead>'
        f"<tbody>{rows}</tbody></table>"
    )


def _plot(plot: Plot) -> str:
    if not plot.curves:
        return f'<p class="empty">{escape(plot.if_empty)}</p>'
    line_x, line_y = np.array(plot.reference, float).reshape(-1, 2).T
    xs = np.concatenate([line_x, *(curve.x for curve in plot.curves)])
    ys = np.concatenate([line_y, *(curve.y for curve in plot.curves)])
    across, up = scale_for(xs, "number", from_zero=False), scale_for(ys, "number")
    marks = []
    if plot.reference:
        marks.append(polyline(across.place(line_x), 100 - up.place(line_y), "reference"))
    hovers: list[tuple[float, float, str]] = []
    keys = []
    for curve, colour in zip(plot.curves, _COLOURS, strict=False):
        markup, x, y = _curve(curve, colour, across, up)
        marks.append(markup)
        hovers += zip(x.round(2).tolist(), y.round(2).tolist(), curve.notes, strict=True)
        if curve.name:
            keys.append((colour, curve.name))
    label = f"{plot.title}: {plot.y_name} against {plot.x_name}"
    return frame((plot.x_name, across), (plot.y_name, up), marks, keys, hovers, label)


def _curve(
    curve: Curve, colour: str, across: Scale, up: Scale
) -> tuple[str, np.ndarray, np.ndarray]:
    """Its markup, and the places of its notes."""
    x, y = across.place(curve.x), 100 - up.place(curve.y)
    if curve.style == "bars":
        bars = (
            f'<rect class="{colour}" x="{left:.2f}%" y="{top:.2f}%" width="{width * 0.9:.2f}%" '
            f'height="{100 - top:.2f}%"/>'
            for left, width, top in zip(x[:-1], np.diff(x), y, strict=True)
        )
        return "".join(bars), (x[:-1] + x[1:]) / 2, y
    if curve.style == "points":
        return marks_at(x, y, f"{colour} point"), x, y
    return (
        polyline(x, y, colour) + (marks_at(x, y, colour) if curve.style == "marked" else ""),
        x,
        y,
    )
