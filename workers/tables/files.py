"""What all file formats have in common: named columns, and pieces that are read one at a time."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from ...common.errors import InputError, nearest_names
from ..sites import Spool
from .arrow_columns import Converter
from .cells import Cells, Field
from .locations import Location
from .options import ReadOptions
from .remarks import MAY_SKIP, BadCell, RowLog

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

    def read(self, piece: Piece, fields: Sequence[Field], spool: Spool) -> Cells: ...


@dataclass(frozen=True)
class Piece:
    """Whole rows of a table. ``span`` counts bytes in a text file, and rows in the others."""

    table: Table
    span: range
    #: Its first line in a text file, if that is known.
    line: int | None = None
    #: Where bad rows are skipped, every read checks these too, so that all have the same rows.
    checked: tuple[Field, ...] = ()

    def read(self, fields: Sequence[Field], spool: Spool) -> Cells:
        if not self.checked:
            return self.table.read(self, fields, spool)
        return self.table.read(self, [*self.checked, *fields], spool).only(fields)

    def locate(self, bad: BadCell, spool: Spool, advice: str = "") -> InputError:
        """The error for one of this piece's cells, with its file and its line or row."""
        assert isinstance(self.table, TableFile)
        (place,) = self.table.places(self, [bad.row], spool)
        return bad.error(f"{self.table.name}, {place}", advice)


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
    #: Without one, its columns are named by their positions.
    has_header = True
    has_units = False
    #: The columns that hold a data frame's index.
    index_columns: Sequence[str] = ()
    #: What to add to a message about a column that it lacks.
    advice = ""

    def __init__(self, location: Location, stored: Sequence[str], options: ReadOptions) -> None:
        self.location, self.options = location, options
        self.name = location.name
        self._stored = list(stored)
        self._constants = {key: value for key, value in location.partition if key not in stored}
        self.columns = [*stored, *self._constants]

    @abstractmethod
    def pieces(self, spool: Spool) -> list[Piece]:
        """Cut the file up. For text, this reads all of it."""

    @abstractmethod
    def _sample(self) -> dict[str, Any]: ...

    @abstractmethod
    def _read(self, span: range, fields: Sequence[Field], spool: Spool, log: RowLog) -> Any:
        """The stored columns by name, as Arrow arrays or matrices, and the number of rows."""

    def takes_option(self, name: str) -> bool:
        """Whether this field of `ReadOptions` bears on the file."""
        return name == "on_bad_rows" or (name == "missing" and not self.matrix)

    def survey(self, spool: Spool) -> None:
        """Add the columns that the top of the file didn't show. This may read all of it."""
        self.surveyed = True

    def look_for(self, names: Sequence[str]) -> None:
        """Survey the file if its top lacks one of these columns."""
        if not {name.casefold() for name in names} <= {name.casefold() for name in self.columns}:
            self.survey(Spool())

    def column_at(self, name: str) -> str:
        """The column at this position, from 1 or back from −1, unless one has it for its name."""
        if name in self.columns or not re.fullmatch(r"-?\d{1,9}", name):
            return name
        own = [column for column in self._stored if column not in self.index_columns]
        while own and not own[-1]:  # a separator ends each line
            own.pop()
        if not 0 < abs(position := int(name)) <= len(own):
            raise InputError(
                f"{self.name} has no column {name}: positions go from 1 to {len(own):,}, or back "
                f"from -1{self.advice}"
            )
        return own[position - (position > 0)]

    def places(self, piece: Piece, rows: Sequence[int], spool: Spool) -> list[str]:
        """Where a piece's rows are in the file, for a message."""
        return [f"row {piece.span.start + row + 1}" for row in rows]

    def sample(self) -> dict[str, Any]:
        """The first rows, as an Arrow array for each column. Empty if there are no rows."""
        sample = self._sample()
        return sample and sample | {key: pa.array([v]) for key, v in self._constants.items()}

    def read(self, piece: Piece, fields: Sequence[Field], spool: Spool) -> Cells:
        find, log = ColumnNames(self.columns, self.name).find, RowLog(self.options.skips)
        names = {field: find(field.name) for field in fields}
        stored = [replace(f, name=name) for f, name in names.items() if name not in self._constants]
        convert, columns = Converter(log, self.mark, self.options.missing), {}
        try:
            read, n_rows = self._read(piece.span, stored, spool, log)
            for field, name in names.items():
                is_constant = name in self._constants
                column = pa.repeat(self._constants[name], n_rows) if is_constant else read[name]
                columns[field] = convert(column, field)
        except BadCell as bad:
            raise piece.locate(bad, spool, "" if self.options.skips else MAY_SKIP) from None
        cells, left_out = Cells(columns, n_rows), log.left_out()
        if len(left_out):
            cells = cells.take(np.delete(np.arange(n_rows), left_out))
        remarks = log.remarks(self.name, lambda rows: self.places(piece, rows, spool))
        return replace(cells, left_out=left_out, remarks=remarks)


class ColumnNames:
    """Finds a table's columns by name, at a cost that doesn't grow with their number."""

    def __init__(self, columns: Iterable[str], table: str, advice: str = "") -> None:
        self.names, self.table, self._advice = list(columns), table, advice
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
        raise InputError(f"{table} has no column {name!r}; {hint}{self._advice * (not nearest)}")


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
