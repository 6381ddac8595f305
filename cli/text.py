"""Figures as people read them, and users' text made harmless to a terminal or a spreadsheet."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

# Control characters other than tab and line feed, direction overrides, and undecodable bytes.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"\s*[=+\-@]")
_HARMLESS = re.compile(r"[+-](\d*\.?\d+([eE][+-]?\d+)?)?")
_LISTED_LOSSES = 5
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


def describe(summary: dict[str, Any], out: Path | None) -> str:
    """The lines that sum a run up."""
    lines = []
    if summary["score"] is not None:
        kind = {"holdout": "held-out"}.get(summary["scored_on"], summary["scored_on"])
        lines.append(
            f"{summary['metric']} {summary['score']:.4f} on "
            + count(summary["scored_rows"], f"{kind} row")
            + (" (--holdout or --test scores on unseen ones)" if kind == "training" else "")
        )
    elif summary["loss"] is not None:
        lines.append(f"loss {summary['loss']:.4g} in the last round")
    lines.append(
        f"Trained on {count(summary['rows'], 'row')} in {summary['seconds']:.1f} s: "
        f"{count(summary['sites'], 'site')}, {count(summary['rounds'], 'round')}, "
        f"{count(summary['subrounds'], 'subround')}, {size(summary['bytes'])} sent"
    )
    losses = summary["lost_sites"]
    for lost in losses[:_LISTED_LOSSES]:
        rows = "rows were lost" if lost["rows_lost"] else "no rows were lost"
        lines.append(one_line(f"Lost site {lost['site']} ({rows}): {lost['cause']}"))
    if others := losses[_LISTED_LOSSES:]:
        costly = sum(lost["rows_lost"] for lost in others)
        lines.append(f"Lost {count(len(others), 'more site')}, {costly:,} of them with rows")
    among = " among the first rows" if summary.get("followed") else ""
    if skipped := summary.get("skipped_rows"):
        lines.append(f"Skipped {count(skipped, 'row')} with no target{among}")
    if imputed := summary.get("imputed_cells"):
        lines.append(f"Imputed {count(imputed, 'missing value')}{among}")
    if out:
        lines.append(one_line(f"Saved to {out}"))
    return "\n".join(lines)
