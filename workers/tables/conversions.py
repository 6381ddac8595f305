"""Formats that are turned into CSV or JSON Lines as they are read, so that one reader serves all.

Each conversion is a `Location`'s step: it takes a stream, and yields bytes. A line stays the line
that it was, so messages can name it.
"""

from __future__ import annotations

import io
import json
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from itertools import pairwise
from typing import IO, Any

from ...common.errors import InputError
from ...common.parameters import parameter

LINE_LIMIT = 16 * 2**20
_CHUNK = 2**16
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ARFF_CELL = re.compile(rf"\s*({_QUOTED}|[^,\t%]*?) *(?:(\t*,|\t)|%|$)")
_ARFF_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_ARFF_PAIR = re.compile(rf"(\d+)\s+({_QUOTED}|[^,}}]*)")
_WORD = re.compile(r'"((?:[^"]|"")*)"(?!\S)|(\S+)')
_BETWEEN_RECORDS = re.compile(r"[\s,]*")


def decode(line: bytes, encoding: str | None) -> tuple[str, str]:
    """A line as text, and its encoding: the given one, or else what ftfy finds."""
    import ftfy

    return (line.decode(encoding), encoding) if encoding else ftfy.guess_bytes(line)


@dataclass(frozen=True)
class Recode:
    """Text with line feeds for its line ends, from one encoding to another."""

    source: str
    target: str = "utf-8"

    def __call__(self, stream: IO[bytes]) -> Iterator[bytes]:
        text = io.TextIOWrapper(stream, self.source)
        while chunk := text.read(_CHUNK):
            yield chunk.encode(self.target)


@dataclass(frozen=True)
class AlignedColumns:
    """Cells between runs of spaces, or between ``cuts`` if the cells hold spaces too."""

    encoding: str | None
    cuts: tuple[int, ...] = ()
    #: A header that lacks a name for the first column, as pandas and R leave out their index's.
    short_header: str | None = None

    def __call__(self, stream: IO[bytes]) -> Iterator[bytes]:
        for line in _lines(stream, self.encoding):
            yield _csv_line([""] * (line.rstrip() == self.short_header) + self.split(line))

    def split(self, line: str) -> list[str]:
        if line.startswith("#") or not line.strip():
            return [line.strip()]
        if self.cuts and not any(line[at : at + 1].strip() for at in self.cuts):
            return [line[a:b].strip() for a, b in pairwise([0, *self.cuts, len(line)])]
        return [quoted.replace('""', '"') or bare for quoted, bare in _WORD.findall(line)]


@dataclass(frozen=True)
class Arff:
    """Weka's format, with dense or sparse rows. The line ``@data`` becomes the header."""

    encoding: str | None

    def __call__(self, stream: IO[bytes]) -> Iterator[bytes]:
        lines = (line.strip() for line in _lines(stream, self.encoding))
        names, zeros = [], []
        for line in lines:
            if line.lower().startswith("@data"):
                break
            if found := _ARFF_ATTRIBUTE.match(line):
                if found[2].lower().startswith("relational"):
                    raise ValueError(f"the ARFF attribute {found[1]} holds rows of its own")
                names.append(_unquoted(found[1]))
                is_nominal = found[2].startswith("{")
                zeros.append(_arff_cells(found[2].strip("{} "))[0] if is_nominal else "0")
            yield b"\n"
        yield _csv_line(names)
        for line in lines:
            if line.startswith("{"):
                cells = dict(enumerate(zeros))
                cells |= {int(at): _unquoted(cell) for at, cell in _ARFF_PAIR.findall(line)}
                yield _csv_line(cells.values())
            else:
                yield _csv_line(_arff_cells(line))


@dataclass(frozen=True)
class Sheet:
    """The values of one sheet of a workbook. With no ``name``, it lists the sheets with any."""

    name: str | None = None

    def __call__(self, stream: IO[bytes]) -> Iterator[bytes]:
        import openpyxl

        with warnings.catch_warnings(action="ignore"):  # they are about styles
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
        with closing(book):
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs state a size that is too small
                if sheet.title == self.name:
                    yield from (_csv_line(_sheet_cells(row)) for row in sheet.values)
                elif self.name is None and any(any(_sheet_cells(row)) for row in sheet.values):
                    yield f"{sheet.title}\n".encode()


def choose_sheet(sheets: list[str], asked: str | None, file: str) -> str:
    by_number = {str(number): name for number, name in enumerate(sheets, 1)}
    choices = by_number | {name.casefold(): name for name in sheets}
    if not sheets:
        raise InputError(f"{file} is empty")
    if found := sheets[0] if asked is None else choices.get(asked.casefold()):
        return found
    known = ", ".join(map(repr, sheets))
    raise InputError(f"{file} has no {parameter('sheet', asked)}; it has {known}")


def json_records(stream: IO[bytes]) -> Iterator[bytes]:
    """The items of a JSON array, each on a line. Latin-1 passes the bytes through unchanged."""
    decoder, text, at, count = json.JSONDecoder(), "", 0, 0
    while (byte := stream.read(1)) and byte != b"[":
        pass
    while True:
        at = _BETWEEN_RECORDS.match(text, at).end()  # type: ignore[union-attr]
        if text.startswith("]", at):
            if text[at + 1 :].strip() or stream.read(_CHUNK).strip():
                raise ValueError("there is more text after its JSON array")
            return
        try:
            end = decoder.raw_decode(text, at)[1]
        except (ValueError, RecursionError) as error:
            more = stream.read(max(_CHUNK, len(text) - at)) if len(text) - at < LINE_LIMIT else b""
            if not more:
                reason = getattr(error, "msg", error)
                raise ValueError(f"record {count + 1} isn't valid JSON ({reason})") from None
            text, at = text[at:] + more.decode("latin-1"), 0
        else:
            yield text[at:end].encode("latin-1").translate(None, b"\r\n") + b"\n"
            at, count = end, count + 1


def _lines(stream: IO[bytes], encoding: str | None) -> Iterator[str]:
    while line := stream.readline(LINE_LIMIT + 1):
        if len(line) > LINE_LIMIT:
            raise ValueError(f"a line may be at most {LINE_LIMIT >> 20} MB long")
        yield decode(line, encoding)[0].removeprefix("\ufeff")


def _csv_line(cells: Iterable[str]) -> bytes:
    quoted = ['"' + cell.replace('"', '""') + '"' for cell in cells]
    return (",".join(quoted) * any(len(cell) > 2 for cell in quoted) + "\n").encode()


def _unquoted(cell: str) -> str:
    if not re.fullmatch(_QUOTED, cell):
        return cell
    controls = {"n": "\n", "r": "\r", "t": "\t"}
    return re.sub(r"\\(.)", lambda found: controls.get(found[1], found[1]), cell[1:-1])


def _arff_cells(line: str) -> list[str]:
    cells = []
    for found in _ARFF_CELL.finditer(line):
        cells.append(_unquoted(found[1]))
        if not found[2]:
            break
    return cells


def _sheet_cells(row: Iterable[Any]) -> Iterator[str]:
    for value in row:
        if isinstance(value, datetime) and value.time() == time():
            value = value.date()
        elif isinstance(value, timedelta):
            value = value.total_seconds()
        yield "" if value is None else str(value)
