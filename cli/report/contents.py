"""What a report says, in plain text and numbers. It has no markup."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from ..text import size

Unit = Literal["number", "count", "bytes", "seconds"]

_URL = re.compile(r"(\w+://)(?:[^/\s]*@)?([^?\s\"]*)(\?[^\s\"]*=[^\s\"]*)?")


class Series(NamedTuple):
    name: str
    #: One for each x. NaN where there is none.
    values: np.ndarray
    #: "noisy" is a line that gets its local mean drawn over it, if it is long.
    #: "dots" is a line in a second colour, and "points" are marks in that colour with no line.
    style: Literal["line", "noisy", "dots", "faint", "points"] = "line"


class Axis(NamedTuple):
    name: str
    unit: Unit
    values: np.ndarray


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    x: Axis
    series: list[Series]
    y_name: str
    y_unit: Unit = "number"
    #: Whether to use a log scale if a few values dwarf the others.
    may_be_log: bool = False
    #: Whether the y axis needn't reach 0.
    fits_y: bool = False
    #: The round of each x, for the values on hover.
    rounds: np.ndarray | None = None


class Curve(NamedTuple):
    #: For the legend, unless it is empty.
    name: str
    #: For "bars", their edges.
    x: np.ndarray
    y: np.ndarray
    #: What each y shows on hover.
    notes: list[str]
    style: Literal["line", "marked", "points", "bars"] = "line"


@dataclass(frozen=True)
class Plot:
    """Curves that each have their own x, unlike a `Chart`'s series."""

    title: str
    caption: str
    x_name: str
    y_name: str
    curves: list[Curve]
    #: The ends of a dashed line to compare them with.
    reference: tuple[tuple[float, float], ...] = ()
    #: Why there are no curves.
    if_empty: str = ""


class Cell(NamedTuple):
    text: str
    #: From 0 to 1: how dark it is.
    share: float = 0.0
    #: Whether it counts right predictions.
    is_hit: bool = False


class Grid(NamedTuple):
    """A table of figures, whose rows and columns have names."""

    title: str
    caption: str
    corner: str
    columns: list[str]
    rows: list[tuple[str, list[Cell]]]


class Ranking(NamedTuple):
    """Named values, each with a bar."""

    title: str
    caption: str
    name_heading: str
    value_heading: str
    values: list[tuple[str, float]]


class Figure(NamedTuple):
    name: str
    value: str
    detail: str = ""


@dataclass(frozen=True)
class Contents:
    title: str
    subtitle: str
    #: What a reader must know before trusting the figures.
    warnings: list[str]
    figures: list[Figure]
    charts: list[Chart]
    #: What the sites' work is counted in.
    work_name: str
    #: Each site's name and work. None, like ``faults``, if the run hasn't said yet.
    sites: list[tuple[str, int]] | None
    faults: list[str] | None
    notices: list[str]
    settings: dict[str, dict[str, str]]
    version: str
    #: How good a table's model is.
    panels: list[Grid | Plot | Ranking] = field(default_factory=list)
    #: Each site's seconds of computing and of waiting, in the order of ``sites``, if known.
    site_times: list[tuple[float, float]] = field(default_factory=list)
    site_times_note: str = ""


def columns(lines: Iterable[Mapping[str, Any]], *names: str) -> dict[str, np.ndarray]:
    """These keys of each line, with NaN for null."""
    table = np.array([[line[name] for name in names] for line in lines], float)
    return dict(zip(names, table.reshape(-1, len(names)).T, strict=True))


def formatted(value: float, unit: Unit = "number") -> str:
    if unit == "bytes":
        return size(value)
    if unit == "seconds":
        name, length = time_unit(value)
        return f"{value / length:.3g} {name}"
    return f"{value:,.0f}" if unit == "count" or 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def rate(amount: float, noun: str, seconds: float) -> str:
    return f"{amount / seconds:,.0f} {noun}/s" if seconds > 0 else ""


def time_unit(seconds: float) -> tuple[str, float]:
    """The unit to give this time in, and its length in seconds."""
    for name, length, start in ("h", 3600, 10_800), ("min", 60, 300), ("s", 1, 0.9995):
        if seconds >= start:
            return name, length
    return "ms", 0.001


def settings_as_text(settings: Mapping[str, Any]) -> dict[str, str]:
    """Settings as text, without those that are unset."""
    return {key: as_text(value) for key, value in settings.items() if value not in (None, [], {})}


def as_text(value: Any) -> str:
    """A value as text. A report is passed around, so URLs lose their passwords and queries."""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = ", ".join(value)
    if not isinstance(value, str):
        rounded = json.loads(
            json.dumps(value), parse_float=lambda text: float(f"{float(text):.6g}")
        )
        value = json.dumps(rounded, ensure_ascii=False)
    return _URL.sub(r"\1\2", value)
