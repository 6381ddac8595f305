"""What the first lines of a CSV file show: its dialect, its columns, and where its rows start."""

from __future__ import annotations

import codecs
import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from ...common.errors import InputError
from ...common.parameters import parameter
from . import header, spelling
from .dialect import TOP_LINES, find_quoting
from .options import ReadOptions
from .quoting import ParsedRow, Quoting
from .text_file import to_text

#: So many rows, or so many of their cells, show the decimal mark.
_MARK_ROWS, _MARK_CELLS = 200, 2000


class CsvTop(NamedTuple):
    quoting: Quoting
    columns: list[str]
    #: The first row's first byte.
    start: int
    #: The header's cells, or none.
    header: list[str]
    has_units: bool
    #: The decimal mark, if anything shows it.
    mark: str | None
    #: Whether spaces come before quotes, which Arrow would take for text.
    is_padded: bool
    #: If so, a line that starts with # is no row.
    starts_with_number: bool


@dataclass(frozen=True)
class TopReader:
    name: str
    options: ReadOptions
    #: The columns that will be asked for.
    asked: Collection[str]
    notices: list[str]

    def read(self, head: bytes, is_sheet: bool) -> CsvTop:
        lines, skipped = head.split(b"\n"), self.options.skip_lines
        if skipped is None:  # all but the last few of many comments, which would fill the top
            comments = re.match(rb"(?:(?:\xef\xbb\xbf)?# .*\n|#\r?\n)*", head)
            skipped = max(0, comments[0].count(b"\n") - 5) if comments else 0
        below = b"\n".join(lines[skipped:]).removeprefix(codecs.BOM_UTF8)
        text = to_text(below, self.options.encoding, self.name)[0]
        quoting, parsed = self._parse(text)
        if not parsed:
            raise InputError(f"{self.name} is empty" + f" after line {skipped}" * bool(skipped))
        rows = [list(map(spelling.clean, row)) for *_, row in parsed[:TOP_LINES]]
        if is_sheet:  # its rows end with their last filled cell
            rows = [row + [""] * (max(map(len, rows)) - len(row)) for row in rows]
        line_of = [skipped + before + 1 for before, *_ in parsed]
        titles, has_header, above = self._divide(rows, line_of)
        first, is_named = rows[titles], has_header and not self.options.unnamed
        lines_above = skipped + (parsed[above - 1][1] if above else 0)
        cells = islice((cell.strip() for *_, row in parsed[above:] for cell in row), _MARK_CELLS)
        starts = (row[0] for row in rows[above:] if row[0] and not row[0].startswith("#"))
        padding = f"(?m)(^|{re.escape(quoting.separator)}) +{re.escape(quoting.quote)}"
        return CsvTop(
            quoting=quoting,
            columns=first if is_named else self._numbers(len(first)),
            start=sum(len(line) + 1 for line in lines[:lines_above]),
            header=first if has_header else [],
            has_units=above > titles + 1,
            mark=spelling.decimal_mark(cells) or ("." if quoting.separator == "," else None),
            is_padded=bool(quoting.quote and re.search(padding, text)),
            starts_with_number={*map(spelling.is_number, starts)} == {True},
        )

    def _parse(self, text: str) -> tuple[Quoting, list[ParsedRow]]:
        def first_rows(quoting: Quoting, count: int) -> list[ParsedRow]:
            return list(islice(quoting.rows(quoting.standard(data)[0]), count))

        data, quoting = text.encode(errors="replace"), find_quoting(text, self.options, self.asked)
        if self.options.quote is None:
            width = header.usual_width([row for *_, row in first_rows(quoting, TOP_LINES)])
            quoting = quoting.for_rows(data, width, not (quoting.escape or self.options.escape))
        return quoting, first_rows(quoting, 1 + _MARK_ROWS)

    def _divide(self, rows: list[header.Row], line_of: list[int]) -> tuple[int, bool, int]:
        """The number of titles, whether a header follows, and the number of rows above the data."""
        titles = header.count_titles(rows) if self.options.skip_lines is None else 0
        if not (has_header := self._has_header(rows[titles:])):
            is_sure = self.options.header is False or bool(self.options.unnamed)
            titles = header.count_titles_above_data(rows, titles, is_sure)
        if any(map(any, rows[:titles])):
            self.notices.append(
                f"In {self.name}, the table is taken to start at line {line_of[titles]}. "
                f"{parameter('skip_lines')} overrules that."
            )
        above = titles + has_header
        may_have_units = has_header and self.options.header is None and self.options.units is None
        if may_have_units and len(rows) > above + 2 and header.is_units(rows[above:]):
            self.notices.append(
                f"In {self.name}, line {line_of[above]} is skipped as a row of units. "
                f"If it is data, give {parameter('header', True)}."
            )
            above += 1
        return titles, has_header, above

    def _has_header(self, rows: list[header.Row]) -> bool:
        if self.options.header is not None:
            return self.options.header
        if self.options.unnamed:
            return bool(header.is_header(rows, ()))
        if (found := header.is_header(rows, self.asked)) is None:
            self.notices.append(
                f"The first row of {self.name} is taken for its header. "
                f"If it is data, give {parameter('header', False)}."
            )
        elif not found:
            self.notices.append(
                f"{self.name} seems to have no header, so its columns are named 1, 2 and so on. "
                f"If it has one, give {parameter('header', True)}."
            )
        return found is not False

    def _numbers(self, width: int) -> list[str]:
        """Names for columns that have none. The target's is passed over if the file lacks it."""
        known, target = self.options.unnamed or (width, 0)
        if known - width not in (0, 1):
            raise InputError(
                f"{self.name} has {width:,} columns, where {known:,} are expected, or "
                f"{known - 1:,} without the target"
            )
        return [str(number) for number in range(1, known + 1) if number != target or known == width]
