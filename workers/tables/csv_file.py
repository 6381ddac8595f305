"""CSV and its relatives. Arrow parses a piece if it can, and Python's reader if it is untidy."""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from ...common.errors import InputError
from ...common.parameters import parameter
from ..sites import Spool
from . import header, spelling
from .cells import Field
from .conversions import LINE_LIMIT, Sheet
from .dialect import TOP_LINES, find_quoting
from .files import SAMPLE_ROWS
from .locations import Location
from .options import ReadOptions
from .remarks import Remark, RowLog
from .text_file import TextFile, read_head, to_text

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
        self.options, self.name = options, location.name
        self._is_sheet = any(isinstance(step, Sheet) for step in location.steps)
        if self._is_sheet:
            self.advice = f"; {parameter('sheet')} names another sheet"
        lines = head.split(b"\n")
        skipped = options.skip_lines or 0
        data = b"\n".join(lines[skipped:]).removeprefix(codecs.BOM_UTF8)
        text = to_text(data, options.encoding, location.name)[0]
        data = text.encode(errors="replace")
        self._quoting = quoting = find_quoting(text, options, names)
        if options.quote is None:
            as_quoted = islice(self._rows(self._standard(data, RowLog())), TOP_LINES)
            width = header.usual_width([row for *_, row in as_quoted])
            self._quoting = quoting.for_rows(data, width)
        top = list(islice(self._rows(self._standard(data, RowLog())), TOP_LINES))
        if not top:
            raise InputError(f"{location.name} is empty" + f" after line {skipped}" * bool(skipped))
        rows = [[spelling.clean(cell) for cell in row] for *_, row in top]
        if self._is_sheet:  # its rows end with their last filled cell
            rows = [row + [""] * (max(map(len, rows)) - len(row)) for row in rows]
        line_of = [skipped + first + 1 for first, *_ in top]
        titles = header.count_titles(rows) if options.skip_lines is None else 0
        self.has_header = self._has_header(rows[titles:], names, notices)
        if not self.has_header:
            titles = header.count_titles_above_data(rows, titles)
        if any(map(any, rows[:titles])):
            notices.append(
                f"In {self.name}, the table is taken to start at line {line_of[titles]}. "
                f"{parameter('skip_lines')} overrules that."
            )
        above = titles + self.has_header
        if self.has_header and len(rows) > above + 2 and header.is_units(rows[above:]):
            notices.append(f"In {self.name}, line {line_of[above]} is skipped as a row of units.")
            above += 1
        n_lines = skipped + (top[above - 1][1] if above else 0)
        is_named = self.has_header and not options.unnamed
        stored = rows[titles] if is_named else self._numbers(len(rows[titles]))
        start = sum(len(line) + 1 for line in lines[:n_lines])
        super().__init__(location, stored, head, options, start)
        self._header = rows[titles] if self.has_header else None
        self._header_line = lines[line_of[titles] - 1].removeprefix(codecs.BOM_UTF8) + b"\n"
        #: Whether spaces come before quotes, which Arrow would take for text.
        padding = f"(?m)(^|{re.escape(quoting.separator)}) +{re.escape(quoting.quote)}"
        self._is_padded = bool(quoting.quote and re.search(padding, text))
        firsts = (row[0] for row in rows[above:] if row[0] and not row[0].startswith("#"))
        self._starts_with_number = {*map(spelling.is_number, firsts)} == {True}
        below = islice(self._rows(self._standard(data, RowLog())), above, above + SAMPLE_ROWS // 5)
        cells = islice((cell.strip() for *_, row in below for cell in row), 2000)
        self.mark = spelling.decimal_mark(cells) or ("." if quoting.separator == "," else None)

    def takes_option(self, name: str) -> bool:
        is_of_text = name in ("encoding", "separator", "quote", "escape")
        return not is_of_text if self._is_sheet else name != "sheet"

    def _has_header(
        self, rows: list[header.Row], names: Collection[str], notices: list[str]
    ) -> bool:
        if self.options.header is not None:
            return self.options.header
        found = header.is_header(rows, () if self.options.unnamed else names)
        if self.options.unnamed:
            return bool(found)
        if found is None:
            notices.append(
                f"The first row of {self.name} is taken for its header. "
                f"If it is data, give {parameter('header', False)}."
            )
        elif not found:
            notices.append(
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
            row_at = {first: number for number, (first, *_) in enumerate(self._rows(data))}
            log.note(Remark.STRAY_QUOTE, (row_at.get(line, 0) for line in lines))
        return data

    def _is_untidy(self, data: bytes) -> bool:
        """Whether Arrow might read these rows without an error, and yet wrongly."""
        may_have_comments = self._starts_with_number and b"#" in data
        return bool(
            self._is_padded
            or (self._header and self._header_line in data)
            or (may_have_comments and (data.startswith(b"#") or b"\n#" in data))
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
        return dict(zip(places, table.columns, strict=True)), table.num_rows

    def _tidy_rows(self, data: bytes, log: RowLog, most: int | None = None) -> list[Any]:
        """Rows of the header's width. One that ``log`` has left out holds None in every cell."""
        width = len(self._stored)
        named = max((i + 1 for i, name in enumerate(self._stored) if name), default=width)
        rows: list[Any] = []
        for *_, row in islice(self._rows(data), most):
            number, first = len(rows), spelling.clean(row[0])
            fits = (self._is_sheet or len(row) >= named) and not "".join(row[width:]).strip()
            rows.append([None] * width)
            may_be_value = fits and (not self._starts_with_number or spelling.is_gap(first))
            if first.startswith("#") and not may_be_value:
                log.note(Remark.COMMENT, [number])
            elif self._is_header(first, row):
                log.note(Remark.HEADER, [number])
            elif fits:
                rows[-1] = row + [""] * (width - len(row))
            else:
                problem = (
                    f"the row has {len(row)} cells and the {'header' if self._header else 'first'} "
                    f"has {named}; see {parameter('separator')}, {parameter('quote')} and "
                    f"{parameter('escape')}"
                )
                log.reject([number], self._stored[min(len(row), named - 1)], problem)
        return rows

    def _is_header(self, first: str, row: list[str]) -> bool:
        """A header of numbers alone isn't looked for, since a row may have the same."""
        return bool(
            self._header
            and first.strip('"') == self._header[0]
            and len(row) > 1
            and [spelling.clean(cell) for cell in row[1:]] == self._header[1:]
            and not all(map(spelling.is_number, self._header))
        )

    def _rows(self, data: bytes) -> Iterator[tuple[int, int, list[str]]]:
        """Each row but blank lines, after the numbers of lines before its start and its end."""
        csv.field_size_limit(max(csv.field_size_limit(), 2 * LINE_LIMIT))
        reader = csv.reader(
            io.StringIO(data.decode(errors="replace"), newline=""),
            delimiter=self._quoting.separator,
            quotechar=self._quoting.quote or None,
            quoting=csv.QUOTE_MINIMAL if self._quoting.quote else csv.QUOTE_NONE,
            skipinitialspace=True,
        )
        line = 0
        for row in reader:
            if len(row) > 1 or (row and row[0].strip(" \t\x1a")):
                yield line, reader.line_num, row
            line = reader.line_num

    def _row_lines(self, data: bytes) -> Iterator[int]:
        return (line for line, *_ in self._rows(self._standard(data, RowLog())))

    def _breaks(self, data: bytes, is_whole: bool) -> np.ndarray:
        breaks, quotes = super()._breaks(data, is_whole), self._quoting.bounds(data, is_whole)[0]
        return breaks[quotes.searchsorted(breaks) % 2 == 0] if len(quotes) else breaks
