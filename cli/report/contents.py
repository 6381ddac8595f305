"""What a report says, in plain text and numbers. Only `page` and `charts` make markup."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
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
    style: Literal["line", "noisy", "dots"] = "line"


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
    #: The round of each x, for the values on hover.
    rounds: np.ndarray | None = None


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
