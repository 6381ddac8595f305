"""Where a CSV file's quoted cells are, and which quotes open none.

A file that was written without quoting may have a cell that starts with a quote. To a parser, that
cell runs on to the next quote and takes the rows between with it. Such a quote is *stray* if the
lines that it would join are whole rows already, and it isn't closed as a writer would close it.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .conversions import LINE_LIMIT

#: The numbers of lines before a row's start and before its end, and its cells.
ParsedRow = tuple[int, int, list[str]]
#: How many lines show whether a quote is stray.
_LINES = 4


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

    def for_rows(self, head: bytes, width: int) -> Quoting:
        """With a watch for stray quotes, as close as the first rows of the file call for."""
        wary = replace(self, width=width, is_trusted=False)
        if not self.quote:
            return wary
        head, marks = self._masked(head), (self.separator + self.quote + "\n").encode()
        cells = (head[a + 1 : b] for a, b, is_stray in wary._cells(head, True) if not is_stray)
        return replace(wary, is_trusted=any(mark in cell for cell in cells for mark in marks))

    def bounds(self, data: bytes, is_whole: bool) -> tuple[np.ndarray, list[int]]:
        """Where quoted cells open and close, by turns, and where the stray quotes are.

        ``data`` begins with a row. Unless it ``is_whole``, more may follow.
        """
        if not self.quote or self.quote.encode() not in data:
            return np.empty(0, np.int64), []
        data = self._masked(data)
        octets = np.frombuffer(b"\n" + data + b"\n", np.uint8)
        quotes = np.flatnonzero(octets == ord(self.quote)) - 1
        if self._are_regular(octets, quotes, is_whole):
            return quotes, []
        cells = list(self._cells(data, is_whole))
        pairs = [(start, stop) for start, stop, is_stray in cells if not is_stray]
        return np.array(pairs, np.int64).ravel(), [at for at, _, is_stray in cells if is_stray]

    def standard(self, data: bytes) -> tuple[bytes, list[int]]:
        """Whole rows with nothing but doubled quotes, and the lines that had a stray one."""
        quote, parts, lines, done = self.quote.encode(), [], [0], 0
        for at in self.bounds(data, True)[1] if self.width else ():
            cell = self._bare_cell.match(data, at)[0]  # type: ignore[index]
            parts += [data[done:at], quote, cell.replace(quote, quote * 2), quote]
            lines.append(lines[-1] + data.count(b"\n", done, at))
            done = at + len(cell)
        data = b"".join([*parts, data[done:]]) if parts else data
        if self.escape and self.escape.encode() in data:
            data = self._escaped.sub(lambda found: found[1] * (1 + (found[1] == quote)), data)
        return data, lines[1:]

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

    def _are_regular(self, octets: np.ndarray, quotes: np.ndarray, is_whole: bool) -> bool:
        """Whether the quotes simply take turns, which is far quicker to tell than to parse."""
        is_edge = np.zeros(256, bool)
        is_edge[list(f"\r\n{self.quote}{self.separator}".encode())] = True
        if not (is_edge[octets[quotes[::2]]].all() and is_edge[octets[quotes[1::2] + 2]].all()):
            return False
        if self.is_trusted:
            return not (is_whole and len(quotes) % 2)
        return not (quotes.searchsorted(np.flatnonzero(octets[1:] == ord("\n"))) % 2).any()

    def _cells(self, data: bytes, is_whole: bool) -> Iterator[tuple[int, int, bool]]:
        """Each quoted cell's first and last byte, and whether its quote is stray."""
        at = 0
        while cell := self._quoted_cell.search(data, at):
            start, is_stray = cell.start(1), self._is_stray(data, cell, is_whole)
            yield start, cell.end() - len(cell[2]) + (not cell[2]), is_stray
            at = start + 1 if is_stray else cell.end()

    def _is_stray(self, data: bytes, cell: re.Match[bytes], is_whole: bool) -> bool:
        start, end = cell.start(1), cell.end()
        if self.width < 2 or (cell[2] and data.find(b"\n", start, end) < 0):
            return False
        is_open = end == len(data) and not is_whole  # nobody knows yet how it ends
        is_closed = cell[2] and not self._bare_cell.match(data, end)[0].strip()  # type: ignore[index]
        if self.is_trusted and (is_open or is_closed):
            return False
        if is_closed and self.separator != "\t" and data.count(b"\n", start, end) < 2:
            return False  # two lines of prose with a comma each are no rarity
        at = data.rfind(b"\n", 0, start) + 1
        for _ in range(_LINES):
            if (stop := data.find(b"\n", at)) < 0 and not is_whole:
                return False
            line = data[at : (at := stop + 1 or len(data))]
            spare = line.count(self.separator.encode()) - (self.width - 1)
            if line.strip() and (spare < 0 or (spare and not self.is_trusted)):
                return False
            if at >= end and not is_open:
                break
        return True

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
