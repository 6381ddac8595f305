"""A file that someone may still be writing: which of its rows are whole, and which were taken.

Plain text is read as it grows. Any other file is read once, when it is complete.
"""

from __future__ import annotations

import hashlib
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import fsspec

from ...common.errors import InputError
from ...common.parameters import parameter
from ..sites import Spool
from . import files
from .arrow_files import FEATHER_MAGIC, is_parquet
from .cells import Cells, Field
from .encoding import Encoding
from .files import Piece
from .finding import find_locations
from .json_file import JsonFile
from .locations import NPY_MAGIC, ZIP_MAGIC, Location
from .options import ReadOptions
from .reader import check_columns, open_files
from .text_file import LINE_LIMIT, TextFile, as_text, too_long_error

#: This many bytes from each end of what has been read show whether a file is still the same.
_CHECKED_BYTES = 4096
#: A shorter file shows no format, and holds no row.
_MAGIC_BYTES = 6
#: The last four bytes of a whole Parquet file, Feather file and Arrow stream, by their first four.
_ENDINGS = {b"PAR1": b"PAR1", b"ARRO": b"ROW1", b"\xff" * 4: bytes(4)}
#: The ``taken`` of a file that can't grow, once all of it has been read.
_FINISHED = 2**32 - 1


class Cursor(NamedTuple):
    """How much of a file has been taken. None of its numbers is negative."""

    #: A hash of the file's URL, which doesn't depend on what other files there are.
    key: int
    #: The bytes of text that were taken, or the size of a file that can't grow.
    size: int = 0
    checksum: int = 0
    #: The rows of text that were read, or the pieces of a file that can't grow.
    taken: int = 0


def file_key(location: Location) -> int:
    digest = hashlib.sha256(location.url.encode(errors="surrogateescape")).digest()
    return int.from_bytes(digest[:8]) >> 1


def changed_error(what_happened: str) -> InputError:
    return InputError(
        f"{what_happened}; {parameter('follow')} can't tell which rows are new unless files are "
        "only added or appended to"
    )


@dataclass(frozen=True)
class _Prefix(Location):
    """The first ``size`` bytes of a plain file, however it grows."""

    size: int = 0

    @contextmanager
    def open(self) -> Iterator[Any]:
        with super().open() as stream:
            yield _Bounded(stream, self.size)


class _Bounded:
    def __init__(self, stream: Any, size: int) -> None:
        self._stream, self._size, self.seek = stream, size, stream.seek

    def read(self, size: int) -> bytes:
        return self._stream.read(max(0, min(size, self._size - self._stream.tell())))


class FollowedFile:
    """A file, and a `Cursor` that moves through it."""

    def __init__(
        self,
        location: Location,
        cursor: Cursor | None = None,
        options: ReadOptions | None = None,
        names: Collection[str] = (),
    ) -> None:
        """`open_files` explains the last two."""
        self.location, self._reading = location, (options or ReadOptions(), names)
        self.cursor = cursor or Cursor(file_key(location))
        self._text: TextFile | None = None
        self._seen: Any = None  # what the file system said of it when it was last read

    def read(
        self, encoding: Encoding, fields: Sequence[Field], spool: Spool, size: int | None = None
    ) -> Iterator[tuple[Cursor, Piece, Cells]]:
        """The whole rows after the cursor, within the first ``size`` bytes if that is given.

        Each piece comes with the cursor before it; `cursor` is by then the one after it.
        """
        if (info := self._info()) == self._seen or info is None:
            return
        self.verify()
        size = info["size"] if size is None else size
        if self._text or self._is_text():
            for piece in self._text_pieces(size):
                _check_columns(piece.table, encoding)
                before, cells = self.cursor, piece.read(fields, spool)
                self._move(piece.span.stop, before.taken + cells.n_rows)
                yield before, piece, cells
        elif self.cursor.size and self.cursor.size != size:
            raise self._changed("has grown, and only plain text can be appended to")
        elif self.cursor.taken != _FINISHED and self._is_complete(info):
            tables = open_files([self.location], [], True, *self._reading)
            pieces = [piece for table in tables for piece in table.pieces(spool)]
            for number in range(self.cursor.taken, len(pieces)):
                before, piece = self.cursor, pieces[number]
                _check_columns(piece.table, encoding)
                self._move(size, number + 1 if number + 1 < len(pieces) else _FINISHED)
                yield before, piece, piece.read(fields, spool)
        self._seen = info if size == info["size"] else None

    def take_all(self, notices: list[str], just_top: bool = False) -> Location | None:
        """Move past the whole rows there are, and return them as a file that stays as it is."""
        if (info := self._info()) is None:
            return None
        size, name = info["size"], self.location.name
        if not self._is_text():
            if not self._is_complete(info):
                notices.append(f"{name} is incomplete, and is waited for.")
                return None
            self._move(size, _FINISHED)
            return self.taken()
        end = 0
        for piece in self._text_pieces(size):
            end = piece.span.stop
            if just_top:
                break
        if not end:
            notices.append(f"{name} has no whole row yet, and is waited for.")
            return None
        if end < size:
            notices.append(f"The last line of {name} is unfinished, and is waited for.")
        self._move(end, 0)
        return self.taken()

    def taken(self) -> Location:
        """The part of the file that `take_all` has moved past."""
        if self.cursor.taken == _FINISHED:
            return self.location
        return _Prefix(**vars(self.location), size=self.cursor.size)

    def verify(self) -> None:
        """Raise `InputError` unless the file still holds what was taken from it."""
        size = self.cursor.size
        if size and (info := self._info()) and info["size"] < size:
            raise self._changed(
                f"was truncated or replaced: {size:,} bytes became {info['size']:,}"
            )
        if size and self._checksum(size) != self.cursor.checksum:
            raise self._changed("was replaced or rewritten")

    def _info(self) -> dict[str, Any] | None:
        """The file system's facts, or None if the file went before anything was taken from it."""
        filesystem, path = fsspec.url_to_fs(self.location.url)
        try:
            return dict(filesystem.info(path))
        except FileNotFoundError:
            if self.cursor.size:
                raise self._changed("was removed or renamed") from None
            return None

    def _changed(self, how: str) -> InputError:
        return changed_error(f"{self.location.name} {how}")

    def _move(self, size: int, taken: int) -> None:
        self.cursor = Cursor(self.cursor.key, size, self._checksum(size), taken)

    def _checksum(self, size: int) -> int:
        length = min(size, _CHECKED_BYTES)
        with self.location.open() as stream:
            first = stream.read(length)
            stream.seek(size - length)
            return zlib.crc32(first + stream.read(length))

    def _is_text(self) -> bool:
        """Whether the file is plain text. One that is too short to tell counts as text."""
        head = self.location.head(_MAGIC_BYTES)
        if head == NPY_MAGIC:
            raise InputError(
                f"{parameter('follow')} can't pair .npy files such as {self.location.name}: "
                "use .npz"
            )
        if is_parquet(head) or head.startswith(ZIP_MAGIC + FEATHER_MAGIC):
            return False
        return len(head) < _MAGIC_BYTES or not find_locations([self.location], [])[0].compression

    def _is_complete(self, info: dict[str, Any]) -> bool:
        """Whether a Parquet file, an archive or a compressed file has its ending."""
        with self.location.open() as stream:
            magic = stream.read(4)
            stream.seek(max(4, info["size"] - 4))
            if stream.read(4) != (ending := _ENDINGS.get(magic)) and ending:
                return False
            if magic.startswith(b"PK") and not zipfile.is_zipfile(stream):
                return False
        if not magic.startswith((*_ENDINGS, b"PK")):
            with find_locations([self.location], [])[0].open() as stream:
                try:
                    while stream.read(2**20):
                        pass
                except EOFError:
                    return False
        return self._info() == info

    def _text_pieces(self, size: int) -> Iterator[Piece]:
        self._text = self._text or self._open_text(size)
        if self._text is None:
            return
        start = self.cursor.size or self._text.start
        while length := self._whole_rows(self._text.rows_end, start, size):
            yield Piece(self._text, range(start, start + length))
            start += length

    def _open_text(self, size: int) -> TextFile | None:
        """The file's description, once it has a row to make one from."""
        if size < _MAGIC_BYTES:
            return None
        # The last byte may be a carriage return whose line feed is yet to come.
        self._check_plain(
            as_text(_Prefix(**vars(self.location), size=size - 1), self._reading[0])[0]
        )
        length = self._whole_rows(lambda data: data.rfind(b"\n") + 1, 0, size)
        if not self.location.head(length).strip(b"\xef\xbb\xbf \t\r\n"):
            return None
        (text,) = open_files(
            [_Prefix(**vars(self.location), size=length)], [], True, *self._reading
        )
        self._check_plain(text.location)
        assert isinstance(text, TextFile)
        if not text.sample():
            return None
        text.location, text.surveyed = self.location, True  # a survey would meet unfinished lines
        return text

    def _check_plain(self, opened: Location) -> None:
        if opened.steps:
            raise InputError(
                f"{parameter('follow')} can't read {self.location.name} as it grows: write CSV, "
                "JSON Lines or svmlight in UTF-8, with lines that end in a line feed"
            )

    def _whole_rows(self, rows_end: Any, start: int, size: int) -> int:
        """The length of a piece of whole rows that begins at ``start``, or 0."""
        for most in files.PIECE_BYTES, LINE_LIMIT + 1:
            with self.location.open() as stream:
                stream.seek(start)
                data = stream.read(max(0, min(most, size - start)))
            if (length := rows_end(data)) or len(data) < most:
                return int(length)
        raise too_long_error(self.location, f"from byte {start:,}")


def _check_columns(table: Any, encoding: Encoding) -> None:
    names = [field.name for field in encoding.fields]
    if isinstance(table, JsonFile):
        table.expect(names)
    check_columns(table, names, encoding.matrix_kind, encoding.matrix_width)
