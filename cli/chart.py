"""The picture of ``driftsync compare``: score against bytes."""

from __future__ import annotations

from typing import IO, Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from ..coordinator.tables.verdict import ScheduleResult
from .findings import Findings, name
from .text import one_line, size

#: A column's name is text, whatever dollar signs it has and whatever the user's matplotlibrc says.
_PLAIN_TEXT = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none"}
_ANSWERS = {"fgm": "FGM is worth it", "unclear": "Unclear"}


def draw(findings: Findings, file: IO[bytes], kind: str) -> None:
    facts, verdict = findings.facts, findings.verdict
    series: dict[tuple[str, str, str], list[ScheduleResult]] = {}
    for result in sorted(findings.results, key=lambda result: result.bytes):
        series.setdefault(_style(result), []).append(result)
    with rc_context(_PLAIN_TEXT):
        figure = Figure(figsize=(8, 5), layout="constrained")
        axes: Any = figure.subplots()
        best = max(result.score for result in findings.results)
        band = f"within {facts['tolerance']:g} of the best"
        axes.axhspan(best - facts["tolerance"], best, color="0.9", label=band)
        for style, results in sorted(series.items()):
            _draw_series(axes, results, *style)
        choice = verdict.choice
        ring = {"s": 260, "facecolors": "none", "edgecolors": "black", "zorder": 3}
        axes.scatter(choice.bytes, choice.score, label=f"use: {name(choice.schedule)}", **ring)
        target = one_line(str(facts["target"]))[:50]
        answer = _ANSWERS.get(verdict.answer, "A fixed schedule is as good")
        axes.set(
            title=f"Predicting {target} on {facts['sites']} sites\n{answer}",
            xscale="log",
            xlabel="bytes sent",
            ylabel=f"{facts['metric']} ({facts['scored_on']}), mean of {facts['seeds']} seeds",
        )
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter(
            FuncFormatter(lambda value, _: size(value).replace(".0", ""))
        )
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.margins(0.08)
        axes.grid(alpha=0.3)
        axes.legend(fontsize=9, labelspacing=0.8)
        figure.savefig(file, format=kind, dpi=120)


def _style(result: ScheduleResult) -> tuple[str, str, str]:
    """The label, the marker and line, and the colour."""
    if result.schedule.threshold == "auto":
        return "FGM, threshold auto", "D", "C2"
    return {
        "fgm": ("FGM, by threshold", "o-", "C0"),
        "periodic": ("fixed, by period", "s-", "C1"),
        "once": ("one average", "^", "C3"),
    }[result.schedule.sync]


def _draw_series(
    axes: Any, results: list[ScheduleResult], label: str, marks: str, colour: str
) -> None:
    sent, scores, errors = zip(*((r.bytes, r.score, r.error) for r in results), strict=True)
    axes.errorbar(sent, scores, errors, fmt=marks, color=colour, markersize=5, label=label)
    for result in results:
        _, threshold, period = result.schedule
        if period or isinstance(threshold, float):
            axes.annotate(
                str(period or threshold),
                (result.bytes, result.score),
                (0, -15) if period else (-5, 8),
                textcoords="offset points",
                ha="center" if period else "right",
                color=colour,
                fontsize=8,
            )
