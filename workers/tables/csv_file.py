"""CSV and its relatives. Arrow parses a piece if it can, and Python's reader if it is untidy."""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from ...common.errors import InputError
from ..sites import Spool
from . import spelling
from .cells import BadCell, Field
from .files import SAMPLE_ROWS
from .locations import Location
from .text_file import LINE_LIMIT, TextFile, decode, read_head

_DELIMITERS = "\t;|,"
#: How many rows show the delimiter and the header.
_TOP_ROWS = 60


class CsvFile(TextFile):
    def __init__(self, location: Location, head: bytes, notices: list[str]) -> None:
        bom = len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8)
        text = decode(head[bom:])
        tops = {d: list(islice(_rows(text, d), _TOP_ROWS)) for d in _DELIMITERS}
        self.delimiter = max(tops, key=lambda d: _regularity([row for *_, row in tops[d]]))
        top = tops[self.delimiter]
        if not top:
            raise InputError(f"{location.name} is empty")
        index = _header_index([row for *_, row in top])
        first_line, next_line, header = top[index]
        if any(any(row) for *_, row in top[:index]):
            notices.append(f"In {location.name}, the header is taken to be line {first_line + 1}.")
        start = sum(len(line) + 1 for line in head.split(b"\n", next_line)[:next_line])
        super().__init__(location, [spelling.clean(name) for name in header], head, start)
        #: Whether spaces come before quotes, which Arrow would take for text.
        self._padded = bool(re.search(rf'(^|[{self.delimiter}]) +"', text, re.MULTILINE))
        rows = islice(_rows(text, self.delimiter), index + 1, index + 1 + SAMPLE_ROWS // 5)
        cells = islice((cell.strip() for *_, row in rows for cell in row), 2000)
        self.mark = spelling.decimal_mark(cells) or ("." if self.delimiter == "," else None)

    def _sample(self) -> dict[str, Any]:
        rows = _rows(decode(read_head(self.location)[self.start :]), self.delimiter)
        width = len(self._stored)
        padded = [(row + [""] * width)[:width] for *_, row in islice(rows, SAMPLE_ROWS)]
        columns = zip(self._stored, zip(*padded, strict=True), strict=False)
        return {name: pa.array(cells, pa.string()) for name, cells in columns}

    def _read(self, span: range, fields: Sequence[Field], spool: Spool) -> tuple[Any, int]:
        data = self._bytes(span, spool)
        typed = {"number": pa.float64(), "text": pa.dictionary(pa.int32(), pa.string())}
        types: dict[str, Any] = {}
        for field in fields:
            wanted = typed.get(field.kind, pa.string())
            types[field.name] = wanted if types.get(field.name, wanted) == wanted else pa.string()
        if not self._padded:
            try:
                return self._read_with_arrow(data, types)
            except pa.ArrowInvalid:
                pass  # The next readers are slower, and either cope or say what is wrong.
            try:
                return self._read_with_arrow(decode(data).encode(), dict.fromkeys(types, "string"))
            except pa.ArrowInvalid:
                pass
        return self._read_with_python(data, list(types))

    def _read_with_arrow(self, data: bytes, types: dict[str, Any]) -> tuple[Any, int]:
        keys = {name: str(place) for name, place in self._places(types).items()}
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(
                column_names=[str(i) for i in range(len(self._stored))],
                use_threads=False,
                block_size=len(data) + 1,
            ),
            arrow_csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=b'"' in data),
            arrow_csv.ConvertOptions(
                column_types={keys[name]: wanted for name, wanted in types.items()},
                include_columns=list(keys.values()),
                null_values=sorted(spelling.GAPS),
                strings_can_be_null=True,
                decimal_point=self.mark or ".",
            ),
        )
        return dict(zip(keys, table.columns, strict=True)), table.num_rows

    def _read_with_python(self, data: bytes, names: list[str]) -> tuple[Any, int]:
        rows = [row for *_, row in _rows(decode(data), self.delimiter)]
        width = len(self._stored)
        named = max((i + 1 for i, name in enumerate(self._stored) if name), default=width)
        for number, row in enumerate(rows):
            if len(row) < named or any(cell.strip() for cell in row[width:]):
                column = self._stored[min(len(row), named - 1)]
                problem = f"the row has {len(row)} cells and the header has {named}"
                raise BadCell(number, column, problem)
            row += [""] * (width - len(row))
        indices = self._places(names)
        columns = {n: pa.array([row[i] for row in rows], pa.string()) for n, i in indices.items()}
        return columns, len(rows)

    def _places(self, names: Iterable[str]) -> dict[str, int]:
        place_of = {name: place for place, name in enumerate(self._stored)}
        return {name: place_of[name] for name in names}

    def _row_lines(self, data: bytes) -> Iterator[int]:
        return (line for line, *_ in _rows(decode(data), self.delimiter))

    def rows_end(self, data: bytes) -> int:
        end = data.rfind(b"\n")
        if b'"' in data:
            quotes = self._quotes(data)
            while (before := int(np.searchsorted(quotes, end))) % 2:
                end = data.rfind(b"\n", 0, quotes[before - 1])
        return end + 1

    def _breaks(self, data: bytes) -> np.ndarray:
        breaks = super()._breaks(data)
        return breaks[self._quotes(data).searchsorted(breaks) % 2 == 0] if b'"' in data else breaks

    def _quotes(self, data: bytes) -> np.ndarray:
        """Where quotes open and close, by turns. One within a bare cell, as in 5", does neither."""
        octets = np.frombuffer(b"\n" + data, np.uint8)
        quotes = np.flatnonzero(octets == ord('"')) - 1
        if np.isin(octets[quotes[::2]], list(f'\n"{self.delimiter}'.encode())).all():
            return quotes
        padding = " *" if self._padded else ""
        quoted = rf'(?<![^\n{self.delimiter}]){padding}"(?:[^"]++|"")*+"?'
        cells = re.finditer(quoted.encode(), data + b"\0")
        return np.array([(cell.start(), cell.end() - 1) for cell in cells], np.int64).ravel()


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, int, list[str]]]:
    """Each row but blank lines, after the numbers of lines before its start and before its end."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * LINE_LIMIT))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    line = 0
    for row in reader:
        if len(row) > 1 or (row and row[0].strip(" \t\x1a")):
            yield line, reader.line_num, row
        line = reader.line_num


def _width(rows: list[list[str]]) -> int:
    """The usual number of cells. Lines that aren't split at all may be titles, and don't vote."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _regularity(rows: list[list[str]]) -> int:
    width = _width(rows)
    return sum(len(row) == width for row in rows) if width > 1 else 0


def _header_index(rows: list[list[str]]) -> int:
    """The first row that is neither a title nor a remark."""
    width = _width(rows)
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = sorted(filled)[len(filled) // 2]
    for index, row in enumerate(rows):
        fits = len(row) == width
        if fits and row[0].strip() == "" and filled[index] == width - 1:
            return index  # The first column is an index with no name.
        if filled[index] <= max(usual / 2, width > 1) or (row[0].startswith("#") and not fits):
            continue
        below = rows[index + 1 :]
        candidates = range(min(5, len(below) - 1))  # A header has a row under it.
        if fits or not any(_could_be_header(below[i:], width) for i in candidates):
            return index
    return 0


def _could_be_header(rows: list[list[str]], width: int) -> bool:
    """Whether the first row's cells are all different words that no later row has."""
    names = {cell.strip() for cell in rows[0]} - {""}
    return (
        len(rows[0]) == len(names) == width
        and all(spelling.number(name, ".") is None for name in names)
        and names.isdisjoint(cell.strip() for row in rows[1:] for cell in row)
    )
