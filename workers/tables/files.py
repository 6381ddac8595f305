"""What all file formats have in common: named columns, and pieces that are read one at a time."""

from __future__ import annotations

import difflib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa

from .cells import BadCell, Cells, Field, convert
from .errors import InputError
from .locations import Location
from .spool import Spool

#: About how large a piece is: whichever of the two is less.
PIECE_ROWS = 2**16
PIECE_BYTES = 4 * 2**20
#: How many rows from the top of a file decide what its columns hold.
SAMPLE_ROWS = 1000


class Table(Protocol):
    @property
    def name(self) -> str: ...

    def read(self, span: range, fields: Sequence[Field], spool: Spool) -> Cells: ...


@dataclass(frozen=True)
class Piece:
    """Whole rows of a table. ``span`` counts bytes in a text file, and rows in the others."""

    table: Table
    span: range

    def read(self, fields: Sequence[Field], spool: Spool) -> Cells:
        return self.table.read(self.span, fields, spool)


class TableFile(ABC):
    """A small, picklable description of a file, made from its first bytes."""

    #: The one field that holds all features, in a format whose columns have no names.
    matrix: Field | None = None
    #: The decimal mark of numbers that are stored as text, if the file shows it.
    mark: str | None = None
    #: Whether the file says which columns are numbers.
    typed = True

    def __init__(self, location: Location, stored: Sequence[str]) -> None:
        self.location = location
        self.name = location.name
        self._stored = list(stored)
        self._constants = {key: value for key, value in location.partition if key not in stored}
        self.columns = [*stored, *self._constants]

    @abstractmethod
    def _spans(self) -> list[range]: ...

    @abstractmethod
    def _sample(self) -> dict[str, Any]: ...

    @abstractmethod
    def _read(self, span: range, fields: Sequence[Field], spool: Spool) -> tuple[Any, int]:
        """The stored columns by name, as Arrow arrays or matrices, and the number of rows."""

    def place(self, span: range, row: int, spool: Spool) -> str:
        return f"row {span.start + row + 1}"

    def pieces(self) -> list[Piece]:
        """Cut the file up. For text, this reads all of it."""
        return [Piece(self, span) for span in self._spans()]

    def sample(self) -> dict[str, Any]:
        """The first rows, as an Arrow array for each column. Empty if there are no rows."""
        sample = self._sample()
        return sample and sample | {key: pa.array([v]) for key, v in self._constants.items()}

    def read(self, span: range, fields: Sequence[Field], spool: Spool) -> Cells:
        names = {field: find_column(field.name, self.columns, self.name) for field in fields}
        stored = [Field(n, f.kind) for f, n in names.items() if n not in self._constants]
        try:
            read, n_rows = self._read(span, stored, spool)
            columns = {}
            for field, name in names.items():
                is_constant = name in self._constants
                column = pa.repeat(self._constants[name], n_rows) if is_constant else read[name]
                is_matrix = field.kind in ("matrix", "sparse")
                columns[field] = column if is_matrix else convert(column, field, self.mark)
        except BadCell as bad:
            raise InputError(bad.at(f"{self.name}, {self.place(span, bad.row, spool)}")) from None
        return Cells(columns, n_rows)


def find_column(name: str, columns: Sequence[str], table: str) -> str:
    """The column called ``name``, or else the only one that differs from it in letter case."""
    fits = [name] * columns.count(name)
    fits = fits or [c for c in columns if c.strip().casefold() == name.strip().casefold()]
    if len(fits) == 1:
        return fits[0]
    if fits:
        raise InputError(f"{table} has more than one column that {name!r} fits: {listed(fits)}")
    by_case = {column.casefold(): column for column in columns}
    nearest = [by_case[c] for c in difflib.get_close_matches(name.casefold(), by_case)]
    hint = f"nearest: {listed(nearest)}" if nearest else f"its columns are {listed(columns)}"
    raise InputError(f"{table} has no column {name!r}; {hint}")


def listed(values: Sequence[Any], limit: int = 12) -> str:
    shown = ", ".join(repr(v[:60] if isinstance(v, str) else v) for v in values[:limit])
    return shown + (f" and {len(values) - limit:,} more" if len(values) > limit else "")


def cut(rows: range, row_bytes: int) -> list[range]:
    """``rows`` in spans of a piece's size."""
    step = max(1, min(PIECE_ROWS, 2 * PIECE_BYTES // max(row_bytes, 1)))
    return [rows[start : start + step] for start in range(0, len(rows), step)]
