"""Formatting figures and summaries, and escaping users' text for terminals and spreadsheets."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

# Control characters other than tab and line feed, direction overrides, and undecodable bytes.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"\s*[=+\-@]")
_HARMLESS = re.compile(r"[+-](\d*\.?\d+([eE][+-]?\d+)?)?")
_LISTED_LOSSES, _LISTED_COLUMNS = 5, 100
NOT_SAVED = "the model won't be saved: --out RUN_DIR would keep it"


def printable(text: str) -> str:
    """``text`` with each control character spelt out, as in ``\\x1b``."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(re.sub(r"\s*\n\s*", " ", text.strip()))


def csv_text(text: str) -> str:
    """A cell that a spreadsheet won't run: a would-be formula gets an apostrophe in front."""
    text = printable(text)
    return f"'{text}" if _FORMULA.match(text) and not _HARMLESS.fullmatch(text) else text


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def size(n_bytes: float) -> str:
    if n_bytes < 1000:
        return f"{n_bytes:.0f} B"
    for unit in "kB", "MB", "GB", "TB":  # noqa: B007
        n_bytes /= 1000
        if n_bytes < 999.95:
            break
    return f"{n_bytes:.1f} {unit}"


def scored_rows(summary: Mapping[str, Any]) -> str:
    """Such as "150 held-out rows"."""
    kind = {"holdout": "held-out"}.get(summary["scored_on"], summary["scored_on"])
    return count(summary["scored_rows"], f"{kind} row")


def known_scores(summary: Mapping[str, Any]) -> dict[str, float]:
    """The metrics that have a score. Earlier versions' summaries have only one."""
    scores = summary.get("scores") or {summary["metric"]: summary["score"]}
    return {name: score for name, score in scores.items() if score is not None}


def score_lines(summary: Mapping[str, Any]) -> list[str]:
    """A line for each score with its baseline, and what a reader needs to make sense of them."""
    lines: list[str] = []
    baselines = summary.get("baselines", {})
    for name, score in known_scores(summary).items():
        line = f"{name} {score:z.4f}"
        if not lines:
            line += f" on {scored_rows(summary)}"
            if summary["scored_on"] == "training":
                line += " (--holdout or --test scores on unseen ones)"
        if baselines.get(name) is not None:
            line += f", baseline {baselines[name]:z.4f}"
        lines.append(line)
    if lines and (terms := score_terms(summary)):
        lines.append(one_line(terms))
    return lines


def live_score_lines(scores: Mapping[str, Any]) -> list[str]:
    """A line for each test-then-train score."""

    def shown(score: float | None) -> str:
        return "undefined" if score is None else f"{score:z.4f}"

    return [
        f"{name} {shown(score)} on the last {count(scores['recent_rows'], 'new row')} "
        f"and {shown(scores['overall'][name])} on all"
        for name, score in scores["recent"].items()
    ]


def score_terms(summary: Mapping[str, Any]) -> str:
    """What the baseline predicts, and the positive class if a metric depends on it."""
    terms = []
    if rule := summary.get("baseline_predicts"):
        terms.append(f"The baseline predicts {rule}.")
    if (positive := summary.get("positive")) is not None:
        terms.append(f"The positive class is {positive!r}.")
    return " ".join(terms)


def repairs(summary: Mapping[str, Any]) -> Iterator[str]:
    """What was done about gaps in the data."""
    among = " among the first rows" if summary.get("followed") else ""
    if skipped := summary.get("skipped_rows"):
        yield f"Skipped {count(skipped, 'row')} with no target{among}"
    if bad := summary.get("bad_rows"):
        yield f"Skipped {count(bad, 'bad row')}{among}"
    if imputed := summary.get("imputed_cells"):
        yield f"Imputed {count(imputed, 'missing value')}{among}"


def column_lines(readings: Mapping[str, str]) -> Iterator[str]:
    """A line for each way in which columns were read."""
    names: dict[str, list[str]] = {}
    for name, way in readings.items():
        names.setdefault(way, []).append(name)
    for way, own in names.items():
        more = f" and {len(own) - _LISTED_COLUMNS:,} more" if len(own) > _LISTED_COLUMNS else ""
        yield f"  read as {way}: {', '.join(own[:_LISTED_COLUMNS])}{more}"


def lost_site(lost: Mapping[str, Any]) -> str:
    rows = "rows" if lost["rows_lost"] else "no rows"
    return f"Lost site {lost['site']} ({rows} were lost): {lost['cause']}"


def describe(summary: Mapping[str, Any], out: Path | None) -> str:
    """The lines that sum a run up."""
    lines = score_lines(summary)
    if not lines and "live_scores" in summary:
        lines = live_score_lines(summary["live_scores"])
    if alarms := summary.get("alarms"):
        lines.append(f"Raised {count(alarms, 'alarm')}")
    if not lines and summary["loss"] is not None:
        lines.append(f"loss {summary['loss']:.4g} in the last round")
    lines.append(f"Trained on {count(summary['rows'], 'row')} {_cost(summary)}")
    if best := summary.get("best_pass"):
        passes = count(summary["passes"], "pass", "passes")
        lines.append(
            f"Made {passes}, and kept the model of pass {best}: the best on set-aside rows"
        )
    lines += [*_lost_sites(summary), *repairs(summary)]
    if out:
        lines.append(one_line(f"Saved to {out}"))
    return "\n".join(lines)


def describe_loop(summary: Mapping[str, Any], out: Path) -> str:
    """The lines that sum up a script's run."""
    logs = ", ".join(f"{name} {value:.4g}" for name, value in summary["logs"].items())
    lines = [f"Last logged, as a mean over the sites: {logs}"] if logs else []
    lines += [f"Took {count(summary['steps'], 'step')} {_cost(summary)}", *_lost_sites(summary)]
    return "\n".join(map(one_line, [*lines, f"Saved to {out}"]))


def _cost(summary: Mapping[str, Any]) -> str:
    return (
        f"in {summary['seconds']:.1f} s: "
        f"{count(summary['sites'], 'site')}, {count(summary['rounds'], 'round')}, "
        f"{count(summary['subrounds'], 'subround')}, {size(summary['bytes'])} sent"
    )


def _lost_sites(summary: Mapping[str, Any]) -> list[str]:
    losses = summary["lost_sites"]
    lines = [one_line(lost_site(lost)) for lost in losses[:_LISTED_LOSSES]]
    if others := losses[_LISTED_LOSSES:]:
        costly = sum(lost["rows_lost"] for lost in others)
        lines.append(f"Lost {count(len(others), 'more site')}, {costly:,} of them with rows")
    return lines
