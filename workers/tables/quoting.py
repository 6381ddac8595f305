"""Where a CSV file's quoted cells are, and which quotes open none.

A file that was written without quoting may have a cell that starts with a quote. To a parser, that
cell runs on to the next quote and takes the rows between with it. Such a quote is *stray* if it
isn't closed as a writer would close it, or if the lines that it would join are whole rows already.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any

import numpy as np

from .conversions import LINE_LIMIT

#: The numbers of lines before a row's start and before its end, and its cells.
ParsedRow = tuple[int, int, list[str]]
#: So many lines of a cell are looked at. Prose may have a few that look like rows, but not many.
_LINES, _MANY_LINES = 12, 8


class QuoteKind(Enum):
    QUOTED = auto()
    #: Quoted, though its few lines could be rows.
    DOUBTFUL = auto()
    STRAY = auto()


@dataclass(frozen=True)
class Quoting:
    separator: str
    #: Either may be empty. Without an escape, a quote within quotes is doubled.
    quote: str = '"'
    escape: str = ""
    #: The cells in a row, or 0 if no quote is to be taken for a stray one.
    width: int = 0
    #: Whether the file's writer is known to quote the cells that need it.
    is_trusted: bool = True
    #: Whether backslashes may turn out to be escapes, below the rows that were sniffed.
    may_escape: bool = False

    def for_rows(self, head: bytes, width: int, may_escape: bool) -> Quoting:
        """With a watch for stray quotes, as close as the first rows of the file call for."""
        wary = replace(
            self, width=width, is_trusted=False, may_escape=may_escape and bool(self.quote)
        )
        if not self.quote:
            return wary
        head, marks = self._masked(head), (self.separator + self.quote + "\n").encode()
        cells = (
            head[a + 1 : b] for a, b, kind in wary._cells(head, True) if kind is QuoteKind.QUOTED
        )
        return replace(wary, is_trusted=any(mark in cell for cell in cells for mark in marks))

    def bounds(
        self, data: bytes, is_whole: bool
    ) -> tuple[np.ndarray, Sequence[tuple[int, QuoteKind]]]:
        """Where quoted cells open and close, by turns, and the stray and doubtful quotes.

        If no cell has a line break, none is listed. ``data`` begins with a row. Unless it
        ``is_whole``, more may follow.
        """
        if not self.quote or self.quote.encode() not in data:
            return np.empty(0, np.int64), []
        data = self._masked(data)
        if _stay_within_lines(data + b"\n" * is_whole, self.quote, self.separator):
            return np.empty(0, np.int64), []
        if (regular := self._regular(data)) is not None:
            quotes, long_cells = regular
            matches: Any = (self._quoted_cell.match(data, at) for at in long_cells)
            if all(
                cell and self._judge(data, cell, is_whole) is QuoteKind.QUOTED for cell in matches
            ):
                return quotes, []
        cells = list(self._cells(data, is_whole))
        pairs = [(start, stop) for start, stop, kind in cells if kind is not QuoteKind.STRAY]
        odd = [(start, kind) for start, _, kind in cells if kind is not QuoteKind.QUOTED]
        return np.array(pairs, np.int64).ravel(), odd

    def standard(self, data: bytes) -> tuple[bytes, list[tuple[int, QuoteKind]]]:
        """Whole rows with nothing but doubled quotes, and the lines of stray and doubtful ones."""
        quote, parts, lines, line, done = self.quote.encode(), [], [], 0, 0
        if self.may_escape and b"\\" in data and b"\\" + quote in data and not self._regular(data):
            escaping = replace(self, escape="\\", may_escape=False)
            if escaping._regular(escaping._masked(data)):
                return escaping.standard(data)
        for at, kind in self.bounds(data, True)[1] if self.width else ():
            parts.append(data[done:at])
            lines.append((line := line + data.count(b"\n", done, at), kind))
            done = at
            if kind is QuoteKind.STRAY:
                done += len(cell := self._rest_of_cell(data, at))
                parts += [quote, cell.replace(quote, quote * 2), quote]
        data = b"".join([*parts, data[done:]]) if parts else data
        if self.escape and self.escape.encode() in data:
            data = self._escaped.sub(lambda found: found[1] * (1 + (found[1] == quote)), data)
        return data, lines

    def rows(self, data: bytes) -> Iterator[ParsedRow]:
        """Parse `standard` rows. Blank lines are none."""
        csv.field_size_limit(max(csv.field_size_limit(), 2 * LINE_LIMIT))
        reader = csv.reader(
            io.StringIO(data.decode(errors="replace"), newline=""),
            delimiter=self.separator,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=True,
        )
        line = 0
        for row in reader:
            if len(row) > 1 or (row and row[0].strip(" \t\x1a")):
                yield line, reader.line_num, row
            line = reader.line_num

    def _regular(self, data: bytes) -> tuple[np.ndarray, list[int]] | None:
        """If the quotes simply take turns: their places, and those that open several lines.

        That is far quicker to tell than to parse.
        """
        octets, quote = np.frombuffer(b"\n" + data + b"\n", np.uint8), ord(self.quote)
        quotes = np.flatnonzero(octets == quote) - 1
        before, after = octets[quotes[::2]], octets[quotes[1::2] + 2]
        is_edge = np.zeros(256, bool)
        is_edge[list(f"\r\n{self.quote}{self.separator}".encode())] = True
        if not (is_edge[before].all() and is_edge[after].all()):
            return None
        breaks, starts = np.flatnonzero(octets[1:] == ord("\n")), quotes[::2][before != quote]
        inside = breaks[quotes.searchsorted(breaks) % 2 == 1]
        return quotes, np.unique(starts[starts.searchsorted(inside) - 1]).tolist()

    def _cells(self, data: bytes, is_whole: bool) -> Iterator[tuple[int, int, QuoteKind]]:
        """Each quoted cell's first and last byte."""
        at = 0
        while cell := self._quoted_cell.search(data, at):
            start, kind = cell.start(1), self._judge(data, cell, is_whole)
            yield start, cell.end() - 1 if cell[2] else cell.end() + 1, kind
            at = start + 1 if kind is QuoteKind.STRAY else cell.end()

    def _judge(self, data: bytes, cell: re.Match[bytes], is_whole: bool) -> QuoteKind:
        start, end = cell.start(1), cell.end()
        if self.width < 2 or (cell[2] and data.find(b"\n", start, end) < 0):
            return QuoteKind.QUOTED
        is_open = end == len(data) and not is_whole  # nobody knows yet how it ends
        if cell[2] and not is_open and self._rest_of_cell(data, end).strip():
            return QuoteKind.STRAY
        first, *others = rows = self._which_are_rows(data, start, end)
        if not first or (is_open and len(others) < _LINES):
            return QuoteKind.QUOTED
        if not cell[2] and not is_open:
            return QuoteKind.STRAY if 2 * sum(rows) > len(rows) else QuoteKind.QUOTED
        if len(rows := rows[:_LINES]) >= _MANY_LINES:
            return QuoteKind.STRAY if sum(rows) >= 0.75 * len(rows) else QuoteKind.QUOTED
        if not all(rows):
            return QuoteKind.QUOTED
        # Lines of prose often have a comma each, and seldom a tab or as many commas as a wide row.
        is_telling = self.separator == "\t" or (self.width > 2 and len(rows) > 2)
        return QuoteKind.STRAY if is_telling and not self.is_trusted else QuoteKind.DOUBTFUL

    def _which_are_rows(self, data: bytes, start: int, end: int) -> list[bool]:
        """For a cell's first lines but blank ones, whether each could be a row or a comment."""
        at = data.rfind(b"\n", 0, start) + 1
        found: list[bool] = []
        while at < end and len(found) <= _LINES and found[:1] != [False]:
            line = data[at : (at := data.find(b"\n", at) + 1 or len(data))]
            spare = line.count(self.separator.encode()) - (self.width - 1)
            has_quoted = line.count(self.quote.encode()) > 2
            if line.strip():
                found.append(line.startswith(b"#") or spare == 0 or (spare > 0 and has_quoted))
        return found

    def _rest_of_cell(self, data: bytes, at: int) -> bytes:
        cell = self._bare_cell.match(data, at)
        return cell[0] if cell else b""

    def _masked(self, data: bytes) -> bytes:
        return self._escaped.sub(b"__", data) if self.escape else data

    @cached_property
    def _escaped(self) -> re.Pattern[bytes]:
        escape = re.escape(self.escape)
        return re.compile(f"{escape}([{escape}{re.escape(self.quote)}])".encode())

    @cached_property
    def _quoted_cell(self) -> re.Pattern[bytes]:
        separator, quote = re.escape(self.separator), re.escape(self.quote)
        inside = f"(?:[^{quote}]++|{quote}{quote})*+"
        return re.compile(f"(?<![^\n{separator}]) *+({quote}){inside}({quote}?)".encode())

    @cached_property
    def _bare_cell(self) -> re.Pattern[bytes]:
        return re.compile(f"[^\r\n{re.escape(self.separator)}]*".encode())


def _stay_within_lines(data: bytes, quote: str, separator: str) -> bool:
    """Whether quotes open only at a cell's start, and close on its line. It takes a bit a byte."""
    octets = np.frombuffer(b"".join((b"\n", data, bytes(-(len(data) + 1) % 64))), np.uint8)
    quotes, breaks, separators = (
        np.packbits(octets == ord(mark), bitorder="little").view("<u8")
        for mark in (quote, "\n", separator)
    )
    inside = quotes.copy()  # it becomes the parity of the quotes up to each bit
    for shift in 1, 2, 4, 8, 16, 32:
        inside ^= inside << shift
    inside[1:] ^= -np.bitwise_xor.accumulate(inside[:-1] >> 63)
    edges = quotes | breaks | separators
    after_edges = edges << 1 | np.roll(edges, 1) >> 63
    return not (inside & (breaks | quotes & ~after_edges)).any()
