"""The picture of ``driftsync compare``: score against bytes, and against time over a link."""

from __future__ import annotations

from typing import IO, Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from ..coordinator.tables.trials import Schedule
from ..coordinator.tables.verdict import ScheduleResult
from .findings import Findings, name
from .text import one_line, size

#: A column's name is text, whatever dollar signs it has and whatever the user's matplotlibrc says.
_PLAIN_TEXT = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none"}
_ANSWERS = {"fgm": "FGM is worth it", "unclear": "Unclear"}


def draw(findings: Findings, file: IO[bytes], kind: str) -> None:
    facts, verdict = findings.facts, findings.verdict
    with rc_context(_PLAIN_TEXT):
        has_times = facts.get("link") is not None
        figure = Figure(figsize=(12 if has_times else 8, 5), layout="constrained")
        panels: Any = figure.subplots(1, 1 + has_times, sharey=True, squeeze=False)[0]
        target = one_line(str(facts["target"]))[:50]
        answer = _ANSWERS.get(verdict.answer, "A fixed schedule is as good")
        _draw_panel(panels[0], findings, "bytes", verdict.choice, "use")
        panels[0].set(
            title=f"Predicting {target} on {facts['sites']} sites\n{answer}",
            xlabel="bytes sent",
            ylabel=f"{facts['metric']} ({facts['scored_on']}), mean of {facts['seeds']} seeds",
        )
        panels[0].xaxis.set_major_formatter(lambda value, _: size(value).replace(".0", ""))
        if has_times:
            _draw_panel(panels[1], findings, "seconds", verdict.quickest, "quickest")
            panels[1].set(title="Over the link", xlabel="simulated time")
            panels[1].xaxis.set_major_formatter("{x:g} s")
        figure.savefig(file, format=kind, dpi=120)


def _draw_panel(axes: Any, findings: Findings, cost: str, ringed: ScheduleResult, why: str) -> None:
    """Score against the results' field ``cost``."""
    series: dict[tuple[str, str, str], list[ScheduleResult]] = {}
    for result in sorted(findings.results, key=lambda result: result.bytes):
        series.setdefault(_style(result), []).append(result)
    best, tolerance = max(result.score for result in findings.results), findings.facts["tolerance"]
    axes.axhspan(best - tolerance, best, color="0.9", label=f"within {tolerance:g} of the best")
    for style, results in sorted(series.items()):
        _draw_series(axes, results, cost, *style)
    ring = {"s": 260, "facecolors": "none", "edgecolors": "black", "zorder": 3}
    label = f"{why}: {name(ringed.schedule)}"
    axes.scatter(getattr(ringed, cost), ringed.score, label=label, **ring)
    axes.set(xscale="log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.margins(0.08)
    axes.grid(alpha=0.3)
    axes.legend(fontsize=9, labelspacing=0.8)


def _style(result: ScheduleResult) -> tuple[str, str, str]:
    """The label, the marker and line, and the colour."""
    if result.schedule.threshold == "auto":
        return name(result.schedule), "D", "C2"
    if result.schedule == Schedule("fgm"):
        return name(result.schedule), "P", "C4"
    return {
        "fgm": ("FGM, by threshold", "o-", "C0"),
        "periodic": ("fixed, by period", "s-", "C1"),
        "once": ("one average", "^", "C3"),
    }[result.schedule.sync]


def _draw_series(
    axes: Any, results: list[ScheduleResult], cost: str, label: str, marks: str, colour: str
) -> None:
    costs, scores, errors = zip(
        *((getattr(r, cost), r.score, r.error) for r in results), strict=True
    )
    axes.errorbar(costs, scores, errors, fmt=marks, color=colour, markersize=5, label=label)
    for result in results:
        _, threshold, period = result.schedule
        if period or isinstance(threshold, float):
            axes.annotate(
                str(period or threshold),
                (getattr(result, cost), result.score),
                (0, -15) if period else (-5, 8),
                textcoords="offset points",
                ha="center" if period else "right",
                color=colour,
                fontsize=8,
            )
