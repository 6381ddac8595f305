"""Files of lines: their encodings, where to cut them, and which line a row is on."""

from __future__ import annotations

import codecs
import io
import json
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from ...common.errors import InputError
from ...common.parameters import parameter
from ..sites import Spool
from . import files
from .cells import Cells, Field
from .conversions import LINE_LIMIT, Recode, decode
from .files import Piece
from .locations import Location
from .options import ReadOptions
from .remarks import Remark, RowLog

_HEAD_BYTES = 2**18
_BLANK = b" \t\r\n"
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x19]")


def to_text(data: bytes, encoding: str | None, name: str) -> tuple[str, bool]:
    """Lines as text, and whether any was taken for Windows-1252."""
    if data.isascii():
        return data.decode(), False
    try:
        lines = [decode(line, encoding) for line in ([data] if encoding else io.BytesIO(data))]
    except UnicodeError as error:
        raise InputError(f"{name} isn't in {parameter('encoding', encoding)}: {error}") from None
    is_guess = not encoding and any("utf" not in used for _, used in lines)
    return "".join(text for text, _ in lines), is_guess


def as_text(location: Location, options: ReadOptions) -> tuple[Location, ReadOptions]:
    """The location, read so that ASCII bytes stand for themselves and lines end in a line feed."""
    head = location.head(2**14)
    encoding = codecs.lookup(options.encoding or json.detect_encoding(head)).name
    if encoding.startswith("utf-8"):
        options = options.overruled_by({"encoding": options.encoding and "utf-8"})
    elif not _is_one_byte(encoding):
        return location.through(Recode(encoding)), options.overruled_by({"encoding": "utf-8"})
    controls = _CONTROL.findall(head.replace((options.separator or "").encode(), b""))
    if len(controls) > len(head) / 100 or head.count(0) > len(head) / 8:
        raise InputError(
            f"{location.name} is not CSV, TSV, Parquet, Feather, JSON, .xlsx, ARFF, svmlight, .npy "
            f"or .npz. If it is text, give {parameter('encoding')}"
        )
    if head.count(b"\r") > 2 * head.count(b"\n") and b"\r\n" not in head:
        location = location.through(Recode("latin-1", "latin-1"))
    return location, options


def _is_one_byte(encoding: str) -> bool:
    """Whether each byte is a character, and ASCII's are its own."""
    text = bytes(range(256)).decode(encoding, "replace")
    return len(text) == 256 and text[:128] == bytes(range(128)).decode()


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
        f"{location.name}, {place}: a line may be at most {LINE_LIMIT >> 20} MB long (a quote that "
        f"is never closed makes one: see {parameter('quote')})"
    )


class TextFile(files.TableFile):
    """A file whose rows are lines, from byte ``start`` on."""

    typed = False
    #: What messages call a line.
    unit = "line"

    def __init__(
        self,
        location: Location,
        stored: list[str],
        head: bytes,
        options: ReadOptions,
        start: int = 0,
    ) -> None:
        super().__init__(location, stored, options)
        self.start = start or len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8)
        self._first_line = head.count(b"\n", 0, start) + 1
        named = sum(map(bool, stored))
        self._piece_rows = files.piece_rows(files.CELL_BYTES * named, named)
        self._piece_bytes = files.PIECE_BYTES * (8 if named > files.WIDE_COLUMNS else 1)

    def read(self, piece: Piece, fields: Sequence[Field], spool: Spool) -> Cells:
        """Read a piece, and cache it if the spool has room, since a run reads it several times."""
        kept = spool.recall(key := (self.location, piece.span, piece.checked))
        if kept and all(field in kept.columns for field in fields):
            return kept.only(fields)
        cells = super().read(piece, fields, spool)
        spool.keep(key, cells)
        return cells

    def rows_end(self, data: bytes, is_whole: bool = False) -> int:
        """Where the last whole row ends, in bytes that begin with a row. 0 if there is none."""
        breaks = self._breaks(data, is_whole)
        return int(breaks[-1]) + 1 if len(breaks) else 0

    def pieces(self, spool: Spool) -> list[Piece]:
        pieces, start, line, data = [], self.start, self._first_line, b""
        with self.location.open_seekable(spool) as stream:
            stream.seek(start)
            while more := stream.read(self._piece_bytes - len(data) % self._piece_bytes):
                data += more
                if len(data) > LINE_LIMIT and not self.rows_end(data[: LINE_LIMIT + 1]):
                    raise too_long_error(self.location, f"line {line}")
                ends, octets = [0, *self._piece_ends(data)], np.frombuffer(data, np.uint8)
                for a, b in pairwise(ends):
                    pieces.append(Piece(self, range(start + a, start + b), line))
                    line += int(np.count_nonzero(octets[a:b] == ord("\n")))
                start, data = start + ends[-1], data[ends[-1] :]
        if (end := self.rows_end(data + b"\n", is_whole=True)) <= len(data):
            line += data.count(b"\n", 0, end)
            raise InputError(
                f"{self.name}, line {line}: a quote is opened and never closed. If the file's "
                f"quotes are plain text, give {parameter('quote', 'none')}"
            )
        last = [Piece(self, range(start, start + len(data)), line)]
        return pieces + last * bool(data)

    def places(self, piece: Piece, rows: Sequence[int], spool: Spool) -> list[str]:
        lines = dict(enumerate(self._row_lines(self._bytes(piece.span, spool))))
        first = piece.line or self._line_at(piece.span.start)
        return [f"{self.unit} {first + lines.get(row, 0)}" for row in rows]

    def _breaks(self, data: bytes, is_whole: bool) -> np.ndarray:
        """Where the line feeds between rows are, in bytes that begin with a row."""
        return np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))

    def _piece_ends(self, data: bytes) -> list[int]:
        """Where pieces end. They go by rows, so that the format doesn't change the shuffle."""
        breaks = self._breaks(data, False) + 1
        starts = np.r_[0, breaks][:-1]
        indented = np.flatnonzero(np.isin(np.frombuffer(data, np.uint8)[starts], list(_BLANK)))
        blank = [i for i in indented.tolist() if not data[starts[i] : breaks[i]].strip(_BLANK)]
        ends, rows = np.delete(breaks, blank), self._piece_rows
        if len(ends) < rows and len(data) >= self._piece_bytes:
            return breaks[-1:].tolist()
        return ends[rows - 1 :: rows].tolist()

    def _row_lines(self, data: bytes) -> Iterator[int]:
        """For each row, how many lines come before it."""
        return (i for i, line in enumerate(data.split(b"\n")) if line.strip())

    def _bytes(self, span: range, spool: Spool) -> bytes:
        return self.location.read(span.start, span.stop, spool)

    def _as_utf_8(self, data: bytes, log: RowLog) -> bytes:
        text, is_guess = to_text(data, self.options.encoding, self.name)
        log.note(Remark.CODE_PAGE, [0] * is_guess)
        return text.encode(errors="replace")

    def _line_at(self, offset: int) -> int:
        line = 1
        with self.location.open() as stream:
            while offset > 0 and (data := stream.read(2**20)):
                line += data.count(b"\n", 0, offset)
                offset -= len(data)
        return line
