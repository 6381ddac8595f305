"""The flags that say how files are written."""

from __future__ import annotations

import csv
from collections.abc import Sequence
from typing import Any

import click

from .options import together

#: The names of these flags' values, which are fields of `ReadOptions`.
READ_FLAGS = (
    *("encoding", "separator", "quote", "escape", "comment", "header", "skip_lines"),
    *("sheet", "missing", "on_bad_rows"),
)
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "spaces": " ", "whitespace": " "}


def _markers(ctx: click.Context, flag: click.Parameter, lists: Sequence[str]) -> list[str] | None:
    rows = csv.reader(lists, skipinitialspace=True)
    return [marker.strip() for row in rows for marker in row] if lists else None


def read_options(guessed: str, on_bad_rows: str = "error") -> Any:
    """The arguments are what the help shows as defaults."""

    def option(flag: str, about: str, default: str = guessed, **settings: Any) -> Any:
        return click.option(flag, help=f"{about}  [default: {default}]", default=None, **settings)

    return together(
        option("--encoding", "The text's encoding, such as cp1251.", metavar="NAME"),
        option(
            "--separator",
            "What divides cells: a character, tab, or space for aligned columns.",
            metavar="CHAR",
            callback=lambda ctx, flag, text: _SEPARATORS.get(text, text),
        ),
        *(
            option(flag, about, metavar="CHAR", callback=lambda c, f, v: "none" if v == "" else v)
            for flag, about in [
                ("--quote", "What cells are quoted with, or none."),
                ("--escape", "What comes before a quote within quotes, or none if it is doubled."),
                ("--comment", "What starts a line that is no row, or none."),
            ]
        ),
        option("--header/--no-header", "Whether the first row names the columns."),
        option("--skip-lines", "Lines above the table.", type=click.IntRange(0), metavar="N"),
        option("--sheet", "A workbook's sheet, by name or number.", metavar="NAME"),
        click.option(
            "--missing",
            metavar="A,B",
            multiple=True,
            callback=_markers,
            help=f"What is missing, beside empty cells.  [default: {guessed}]",
        ),
        option(
            "--on-bad-rows",
            "Stop at a row that can't be read, or skip it with a notice.",
            on_bad_rows,
            type=click.Choice(["error", "skip"]),
        ),
    )


def take_read_flags(flags: dict[str, Any]) -> dict[str, Any]:
    """Remove these flags from a command's keywords, and return those that were given."""
    taken = {name: flags.pop(name, None) for name in READ_FLAGS}
    return {name: value for name, value in taken.items() if value is not None}
