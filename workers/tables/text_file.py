"""Files of lines: their encodings, where to cut them, and which line a row is on."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ...common.errors import InputError
from ..sites import Spool
from . import files
from .cells import Cells, Field
from .locations import Location

LINE_LIMIT = 16 * 2**20
_HEAD_BYTES = 2**18
_BLANK = b" \t\r\n"
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x19]")
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
#: Windows-1252 is Latin-1 but for these; its five unassigned bytes stay as they are.
_WINDOWS = {b: bytes([b]).decode("cp1252", "ignore") or chr(b) for b in range(0x80, 0xA0)}


def decode(data: bytes) -> str:
    """UTF-8, or Windows-1252 for a line that isn't."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        lines = data.splitlines(keepends=True)
        if len(lines) > 1:
            return "".join(map(decode, lines))
        return data.decode("latin-1").translate(_WINDOWS)


def as_text(location: Location) -> Location:
    """The location, read so that ASCII bytes stand for themselves and lines end in a line feed."""
    head = location.head(2**14)
    recode = next((encoding for bom, encoding in _BOMS.items() if head.startswith(bom)), None)
    even, odd = head[::2].count(0), head[1::2].count(0)
    if not recode and max(even, odd) > max(len(head) / 8, 10 * min(even, odd)):
        recode = "utf-16-le" if odd > even else "utf-16-be"
    if not recode and len(_CONTROL.findall(head)) > len(head) / 100:
        raise InputError(
            f"{location.name} is not CSV, TSV, Parquet, JSON Lines, svmlight, .npy or .npz"
        )
    if not recode and head.count(b"\r") > 2 * head.count(b"\n") and b"\r\n" not in head:
        lines = head[: head.rfind(b"\r")]
        recode = "utf-8" if decode(lines).encode() == lines else "cp1252"
    return replace(location, recode=recode)


def read_head(location: Location) -> bytes:
    """The first lines, whole: a few at least, if the file has them."""
    with location.open() as stream:
        head = stream.read(_HEAD_BYTES)
        while (more := stream.read(_HEAD_BYTES)) and head.count(b"\n") < 5:
            head += more
            if len(head) - head.rfind(b"\n") > LINE_LIMIT + 1:
                line = head.count(b"\n") + 1
                raise too_long_error(location, f"line {line}")
    return head[: head.rfind(b"\n") + 1] if more else head


def too_long_error(location: Location, place: str) -> InputError:
    return InputError(
        f"{location.name}, {place}: a line may be at most {LINE_LIMIT >> 20} MB long "
        "(a quote that is never closed makes one)"
    )


class TextFile(files.TableFile):
    """A file whose rows are lines, from byte ``start`` on."""

    typed = False

    def __init__(self, location: Location, stored: list[str], head: bytes, start: int = 0) -> None:
        super().__init__(location, stored)
        self.start = start or len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8)
        named = sum(map(bool, stored))
        self._piece_rows = files.piece_rows(files.CELL_BYTES * named, named)
        self._piece_bytes = files.PIECE_BYTES * (8 if named > files.WIDE_COLUMNS else 1)

    def read(self, span: range, fields: Sequence[Field], spool: Spool) -> Cells:
        """Read a piece, and cache it if the spool has room, since a run reads it several times."""
        kept = spool.recall((self.location, span))
        columns = kept.columns if kept else {}
        if kept and all(field in columns for field in fields):
            return Cells({field: columns[field] for field in fields}, kept.n_rows)
        cells = super().read(span, fields, spool)
        spool.keep((self.location, span), Cells(columns | cells.columns, cells.n_rows))
        return cells

    def rows_end(self, data: bytes) -> int:
        """Where the last whole row ends, in bytes that begin with a row. 0 if there is none."""
        return data.rfind(b"\n") + 1

    def _breaks(self, data: bytes) -> np.ndarray:
        """Where the line feeds between rows are, in bytes that begin with a row."""
        return np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))

    def _piece_ends(self, data: bytes) -> list[int]:
        """Where pieces end. They go by rows, so that the format doesn't change the shuffle."""
        ends = self._breaks(data) + 1
        starts = np.r_[0, ends][:-1]
        indented = np.flatnonzero(np.isin(np.frombuffer(data, np.uint8)[starts], list(_BLANK)))
        blank = [i for i in indented.tolist() if not data[starts[i] : ends[i]].strip(_BLANK)]
        ends, rows = np.delete(ends, blank), self._piece_rows
        if len(ends) < rows and len(data) >= self._piece_bytes:
            return [end] if (end := self.rows_end(data)) else []
        return ends[rows - 1 :: rows].tolist()

    def _row_lines(self, data: bytes) -> Iterator[int]:
        """For each row, how many lines come before it."""
        return (i for i, line in enumerate(data.split(b"\n")) if line.strip())

    def _spans(self) -> list[range]:
        spans = []
        with self.location.open() as stream:
            start, data = self.start, stream.read(self.start)[self.start :]
            while more := stream.read(self._piece_bytes - len(data) % self._piece_bytes):
                data += more
                if len(data) > LINE_LIMIT and not self.rows_end(data[: LINE_LIMIT + 1]):
                    raise too_long_error(self.location, f"line {self._line_at(start)}")
                ends = [0, *self._piece_ends(data)]
                spans += [range(start + a, start + b) for a, b in pairwise(ends)]
                start, data = start + ends[-1], data[ends[-1] :]
        if (end := self.rows_end(data + b"\n")) <= len(data):
            line = self._line_at(start + end)
            raise InputError(f"{self.name}, line {line}: a quote is opened and never closed")
        return [*spans, range(start, start + len(data))] if data else spans

    def _bytes(self, span: range, spool: Spool) -> bytes:
        return self.location.read(span.start, span.stop, spool)

    def place(self, span: range, row: int, spool: Spool) -> str:
        lines = self._row_lines(self._bytes(span, spool))
        before = next((line for i, line in enumerate(lines) if i == row), 0)
        return f"line {self._line_at(span.start) + before}"

    def _line_at(self, offset: int) -> int:
        line = 1
        with self.location.open() as stream:
            while offset > 0 and (data := stream.read(2**20)):
                line += data.count(b"\n", 0, offset)
                offset -= len(data)
        return line
