"""Figures as people read them, and users' text made harmless to a terminal or a spreadsheet."""

from __future__ import annotations

import re

# Control characters other than tab and line feed, direction overrides, and undecodable bytes.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"\s*[=+\-@]")
_HARMLESS = re.compile(r"[+-](\d*\.?\d+([eE][+-]?\d+)?)?")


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
