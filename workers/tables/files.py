"""What all file formats have in common: named columns, and pieces that are read one at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa

from ...common.errors import InputError, nearest_names
from ..sites import Spool
from .cells import BadCell, Cells, Field, convert
from .locations import Location

#: The most that a piece holds, unless a single row is larger.
PIECE_ROWS = 2**16
PIECE_BYTES = 8 * 2**20
#: Each column of a piece has a cost of its own, so a very wide table's pieces have this many rows.
WIDE_COLUMNS, WIDE_ROWS = 2**13, 256
#: What a cell is taken to need, in any format, so that one table is cut at the same rows in all.
CELL_BYTES = 16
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

    def locate(self, bad: BadCell, spool: Spool) -> InputError:
        """The error for one of this piece's cells, with its file and its line or row."""
        assert isinstance(self.table, TableFile)
        return InputError(
            bad.at(f"{self.table.name}, {self.table.place(self.span, bad.row, spool)}")
        )


class TableFile(ABC):
    """A small, picklable description of a file, made from its first bytes."""

    #: The one field that holds all features, in a format whose columns have no names.
    matrix: Field | None = None
    #: The decimal mark of numbers that are stored as text, if the file shows it.
    mark: str | None = None
    #: Whether the file says which columns are numbers.
    typed = True
    #: Whether ``columns`` is known to be complete.
    surveyed = True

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

    def survey(self, spool: Spool) -> None:
        """Add the columns that the top of the file didn't show. This may read all of it."""
        self.surveyed = True

    def look_for(self, names: Sequence[str]) -> None:
        """Survey the file if its top lacks one of these columns."""
        if not {name.casefold() for name in names} <= {name.casefold() for name in self.columns}:
            self.survey(Spool())

    def place(self, span: range, row: int, spool: Spool) -> str:
        """Where a span's row is in the file, for a message."""
        return f"row {span.start + row + 1}"

    def pieces(self) -> list[Piece]:
        """Cut the file up. For text, this reads all of it."""
        return [Piece(self, span) for span in self._spans()]

    def sample(self) -> dict[str, Any]:
        """The first rows, as an Arrow array for each column. Empty if there are no rows."""
        sample = self._sample()
        return sample and sample | {key: pa.array([v]) for key, v in self._constants.items()}

    def read(self, span: range, fields: Sequence[Field], spool: Spool) -> Cells:
        find = ColumnNames(self.columns, self.name).find
        names = {field: find(field.name) for field in fields}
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
            raise Piece(self, span).locate(bad, spool) from None
        return Cells(columns, n_rows)


class ColumnNames:
    """Finds a table's columns by name, at a cost that doesn't grow with their number."""

    def __init__(self, columns: Iterable[str], table: str) -> None:
        self.names, self.table = list(columns), table
        self._alike: dict[str, list[str]] = {}
        for column in self.names:
            self._alike.setdefault(column.strip().casefold(), []).append(column)

    def find(self, name: str) -> str:
        """The column called ``name``, or else the only one that differs from it in letter case."""
        alike = self._alike.get(name.strip().casefold(), [])
        fits = [name] * alike.count(name) or alike
        if len(fits) == 1:
            return fits[0]
        table, columns = self.table, self.names
        if fits:
            raise InputError(f"{table} has more than one column that {name!r} fits: {listed(fits)}")
        nearest = nearest_names(name, columns, cutoff=0.6)
        hint = f"nearest: {listed(nearest)}" if nearest else f"its columns are {listed(columns)}"
        raise InputError(f"{table} has no column {name!r}; {hint}")


def listed(values: Sequence[Any], limit: int = 12) -> str:
    shown = ", ".join(repr(v[:60] if isinstance(v, str) else v) for v in values[:limit])
    return shown + (f" and {len(values) - limit:,} more" if len(values) > limit else "")


def piece_rows(row_bytes: int, columns: int = 0) -> int:
    """The rows in a piece: a power of two, which divides the usual row groups."""
    if columns > WIDE_COLUMNS:
        return WIDE_ROWS
    return min(PIECE_ROWS, 1 << max((PIECE_BYTES // max(row_bytes, 1)).bit_length() - 1, 0))


def cut(rows: range, row_bytes: int, columns: int = 0) -> list[range]:
    """``rows`` in spans of a piece's size."""
    step = piece_rows(row_bytes, columns)
    return [rows[start : start + step] for start in range(0, len(rows), step)]
