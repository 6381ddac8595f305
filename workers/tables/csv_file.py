"""CSV and its relatives. Arrow parses a piece if it can, and Python's reader if it is untidy."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from ...common.parameters import parameter
from ..sites import Spool
from . import spelling
from .cells import Field
from .conversions import AlignedColumns, Arff, Sheet
from .csv_top import TopReader
from .files import SAMPLE_ROWS
from .locations import Location
from .options import NO_CHARACTER, ReadOptions
from .quoting import QuoteKind
from .remarks import Remark, RowLog
from .text_file import TextFile, read_head

#: The options that mean nothing to each format that is converted to CSV.
_SETTLED_BY: dict[Any, tuple[str, ...]] = {
    Sheet: ("encoding", "separator", "quote", "escape"),
    Arff: ("sheet", "separator", "quote", "escape", "header", "skip_lines"),
    AlignedColumns: ("sheet", "quote", "escape"),
}
_REMARKS = {QuoteKind.STRAY: Remark.STRAY_QUOTE, QuoteKind.DOUBTFUL: Remark.DOUBTFUL_QUOTE}
_ARROW_TYPES = {"number": pa.float64(), "text": pa.dictionary(pa.int32(), pa.string())}


class CsvFile(TextFile):
    advice = (
        f"; if it is misread, give {parameter('separator')}, {parameter('header', True)}, "
        f"{parameter('skip_lines')} or {parameter('encoding')}"
    )

    def __init__(
        self,
        location: Location,
        head: bytes,
        options: ReadOptions,
        names: Collection[str],
        notices: list[str],
    ) -> None:
        """A first row that holds one of ``names`` is a header."""
        self._conversion = type(location.steps[-1]) if location.steps else None
        self._is_sheet = self._conversion is Sheet
        if self._is_sheet:
            self.advice = f"; {parameter('sheet')} names another sheet"
        top = TopReader(location.name, options, names, notices).read(head, self._is_sheet)
        super().__init__(location, top.columns, head, options, top.start)
        self._top, self._quoting, self.mark = top, top.quoting, top.mark
        self.has_header, self.has_units = bool(top.header), top.has_units
        self._comment = {None: "#", NO_CHARACTER: ""}.get(options.comment, options.comment or "")

    def takes_option(self, name: str) -> bool:
        return name not in _SETTLED_BY.get(self._conversion, ("sheet",))

    def _sample(self) -> dict[str, Any]:
        log = RowLog(skips=True)
        data = self._as_utf_8(read_head(self.location)[self.start :], log)
        rows = self._tidy_rows(self._standard(data, log), log, SAMPLE_ROWS)
        left_out = set(log.left_out().tolist())
        good = [row for number, row in enumerate(rows) if number not in left_out]
        columns = zip(self._stored, zip(*good or rows, strict=False), strict=False)
        return {name: pa.array(cells, pa.string()) for name, cells in columns}

    def _read(self, span: range, fields: Sequence[Field], spool: Spool, log: RowLog) -> Any:
        data = self._bytes(span, spool)
        types: dict[str, Any] = {}
        for field in fields:
            wanted = _ARROW_TYPES.get("text" if field.role == "clock" else field.kind, pa.string())
            types[field.name] = wanted if types.get(field.name, wanted) == wanted else pa.string()
        place_of = {name: place for place, name in enumerate(self._stored)}
        places = {name: place_of[name] for name in types}
        is_tidy, data = not self._is_untidy(data), self._standard(data, log)
        # Each later reader is slower, and either copes or says what is wrong.
        if is_tidy and (self.options.encoding in (None, "utf-8") or data.isascii()):
            with suppress(pa.ArrowInvalid):
                return self._read_with_arrow(data, types, places)
        data = self._as_utf_8(data, log)
        if is_tidy:
            with suppress(pa.ArrowInvalid):
                return self._read_with_arrow(data, dict.fromkeys(types, "string"), places)
        rows = self._tidy_rows(data, log)
        columns = {n: pa.array([row[i] for row in rows], pa.string()) for n, i in places.items()}
        return columns, len(rows)

    def _standard(self, data: bytes, log: RowLog) -> bytes:
        """The rows, quoted as both parsers expect."""
        data, lines = self._quoting.standard(data)
        if lines:
            row_at = {first: number for number, (first, *_) in enumerate(self._quoting.rows(data))}
            for line, kind in lines:
                log.note(_REMARKS[kind], [row_at.get(line, 0)])
        return data

    def _is_untidy(self, data: bytes) -> bool:
        """Whether Arrow might read these rows without an error, and yet wrongly."""
        mark = self._comment.encode()
        may_have_comments = mark and (self.options.comment or self._top.starts_with_number)
        return self._top.is_padded or bool(
            may_have_comments and mark in data and (data.startswith(mark) or b"\n" + mark in data)
        )

    def _read_with_arrow(self, data: bytes, types: dict[str, Any], places: dict[str, int]) -> Any:
        quote, missing = self._quoting.quote, self.options.missing
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(
                column_names=[str(i) for i in range(len(self._stored))],
                use_threads=False,
                block_size=len(data) + 1,
            ),
            arrow_csv.ParseOptions(
                delimiter=self._quoting.separator,
                quote_char=quote or False,
                newlines_in_values=bool(quote) and quote.encode() in data,
            ),
            arrow_csv.ConvertOptions(
                column_types={str(places[name]): wanted for name, wanted in types.items()},
                include_columns=list(map(str, places.values())),
                null_values=sorted(spelling.gaps(missing)),
                strings_can_be_null=True,
                decimal_point=self.mark or ".",
            ),
        )
        header = self._top.header
        if header and all(map(_may_hold, table.columns, (header[at] for at in places.values()))):
            raise pa.ArrowInvalid("the header may be among the rows")
        return dict(zip(places, table.columns, strict=True)), table.num_rows

    def _tidy_rows(self, data: bytes, log: RowLog, most: int | None = None) -> list[Any]:
        """Rows of the header's width. One that ``log`` has left out holds None in every cell."""
        width = len(self._stored)
        named = max((i + 1 for i, name in enumerate(self._stored) if name), default=width)
        rows: list[Any] = []
        for *_, row in islice(self._quoting.rows(data), most):
            number, first = len(rows), spelling.clean(row[0])
            fits = (self._is_sheet or len(row) >= named) and not "".join(row[width:]).strip()
            rows.append([None] * width)
            if self._is_comment(first, row, fits):
                log.note(Remark.COMMENT, [number])
            elif self._is_header(first, row):
                log.note(Remark.HEADER, [number])
            elif fits:
                rows[-1] = row + [""] * (width - len(row))
            else:
                model = "header" if self.has_header else "first"
                problem = (
                    f"the row has {len(row)} cells and the {model} has {named}; see "
                    f"{parameter('separator')}, {parameter('quote')} and {parameter('escape')}"
                )
                log.reject([number], self._stored[min(len(row), named - 1)], problem)
        return rows

    def _is_comment(self, first: str, row: list[str], fits: bool) -> bool:
        """Unless the user names the mark, a line that could be a row is one."""
        if not (self._comment and first.startswith(self._comment)):
            return False
        if self.options.comment or not fits:
            return True
        has_value = spelling.is_gap(first) or any(map(spelling.is_number, [first[1:], *row[1:]]))
        return self._top.starts_with_number and not has_value

    def _is_header(self, first: str, row: list[str]) -> bool:
        """A header of numbers alone isn't looked for, since a row may have the same."""
        header = self._top.header
        return bool(
            header
            and first.strip('"') == header[0]
            and len(row) > 1
            and [spelling.clean(cell) for cell in row[1:]] == header[1:]
            and not all(map(spelling.is_number, header))
        )

    def _row_lines(self, data: bytes) -> Iterator[int]:
        return (line for line, *_ in self._quoting.rows(self._standard(data, RowLog())))

    def _breaks(self, data: bytes, is_whole: bool) -> np.ndarray:
        breaks, quotes = super()._breaks(data, is_whole), self._quoting.bounds(data, is_whole)[0]
        return breaks[quotes.searchsorted(breaks) % 2 == 0] if len(quotes) else breaks


def _may_hold(column: pa.ChunkedArray, name: str) -> bool:
    """Whether a column that was parsed has this name in it, perhaps padded or after a BOM."""
    if pa.types.is_floating(column.type):
        return spelling.is_gap(name)
    cells = (getattr(chunk, "dictionary", chunk) for chunk in column.chunks)
    trimmed = (pc.utf8_trim(one, ' \t"\ufeff') for one in cells)
    return spelling.is_gap(name) or any(pc.any(pc.equal(one, name)).as_py() for one in trimmed)
