"""What a reader refuses or passes over in a piece, and the notices that tell of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np

from ...common.errors import InputError
from ...common.parameters import parameter

#: How many bad rows a notice shows.
_SHOWN = 5
MAY_SKIP = f". {parameter('on_bad_rows', 'skip')} leaves such rows out"
NOT_UTF_8 = (
    "{place} isn't UTF-8, and is read as Windows-1252. If its letters come out wrong, give "
    f"{parameter('encoding')}."
)


class Remark(Enum):
    """Each value is a notice."""

    BAD_ROW = "Skipped {count:,} bad row{s}: {place}."
    COMMENT = (
        "Skipped {count:,} comment line{s}, the first at {place}. "
        f"{parameter('comment')} overrules that."
    )
    HEADER = "Skipped {count:,} repeat{s} of the header, the first at {place}."
    STRAY_QUOTE = (
        "Read {count:,} stray quote{s} as plain text, the first at {place}. "
        f"{parameter('quote')} overrules that."
    )
    DOUBTFUL_QUOTE = (
        "Read {count:,} quoted cell{s} whose lines could be rows, the first at {place}. If the "
        f"quotes are plain text, give {parameter('quote', 'none')}."
    )
    HASHED = "Hashed the indices that are too large, in {count:,} row{s} from {place} on."
    CODE_PAGE = NOT_UTF_8

    def notice(self, count: int, places: Sequence[str]) -> str:
        shown = "; ".join(places if self is Remark.BAD_ROW else places[:1])
        return self.value.format(count=count, s="s" * (count != 1), place=shown)


_LEFT_OUT = Remark.BAD_ROW, Remark.COMMENT, Remark.HEADER


class CellError(InputError):
    """By its ``column``, a scan tells which of its guesses was wrong."""

    column: str | None = None


class BadCell(Exception):
    """A cell that cannot be read. The file that catches it knows its line."""

    def __init__(self, row: int, column: str | None, problem: str) -> None:
        super().__init__(row, column, problem)
        self.row, self.column, self.problem = int(row), column, problem

    def at(self, place: str) -> str:
        column = "" if self.column is None else f", column {self.column!r}"
        return f"{place}{column}: {self.problem}"

    def error(self, place: str, advice: str = "") -> CellError:
        error = CellError(self.at(place) + advice)
        error.column = self.column
        return error


@dataclass
class Remarks:
    """How often each `Remark` was made, and its first places. They add up over pieces."""

    counts: Counter[Remark] = field(default_factory=Counter)
    places: dict[Remark, list[str]] = field(default_factory=dict)
    #: Of one piece, its bad rows.
    bad_rows: Sequence[int] = ()
    bad_columns: set[str | None] = field(default_factory=set)

    def merge(self, other: Remarks) -> None:
        self.counts.update(other.counts)
        self.bad_columns |= other.bad_columns
        for remark, places in other.places.items():
            self.places[remark] = [*self.places.get(remark, []), *places][:_SHOWN]

    def notices(self) -> Iterator[str]:
        return (remark.notice(count, self.places[remark]) for remark, count in self.counts.items())


class RowLog:
    """Collects what is found in one piece. A bad row raises `BadCell`, unless it ``skips`` them."""

    def __init__(self, skips: bool = False) -> None:
        self._skips = skips
        self._rows: dict[Remark, set[int]] = {}
        self._bad: list[BadCell] = []

    def note(self, remark: Remark, rows: Iterable[int]) -> None:
        self._rows.setdefault(remark, set()).update(rows)

    def reject(self, rows: Any, column: str | None, problem: str | Callable[[int], str]) -> None:
        """``rows`` are in rising order, and may be none."""
        for row in rows[:_SHOWN]:
            bad = BadCell(row, column, problem if isinstance(problem, str) else problem(row))
            if not self._skips:
                raise bad
            self._bad.append(bad)
        self.note(Remark.BAD_ROW, map(int, rows))

    def left_out(self) -> np.ndarray:
        rows = set().union(*(self._rows.get(remark, ()) for remark in _LEFT_OUT))
        return np.array(sorted(rows), np.int64)

    def remarks(self, name: str, places: Callable[[Sequence[int]], list[str]]) -> Remarks:
        """``places`` says where rows are in the table called ``name``."""
        found = {remark: rows for remark, rows in self._rows.items() if rows}
        total = Remarks(Counter({remark: len(rows) for remark, rows in found.items()}))
        bad = {cell.row: cell for cell in reversed(self._bad)}
        for remark, rows in found.items():
            first = sorted(bad)[:_SHOWN] if remark is Remark.BAD_ROW else [min(rows)]
            total.places[remark] = [
                bad[row].at(f"{name}, {at}").partition("; ")[0]  # without the advice
                if remark is Remark.BAD_ROW
                else name + f", {at}" * (remark is not Remark.CODE_PAGE)
                for row, at in zip(first, places(first), strict=True)
            ]
        total.bad_columns = {cell.column for cell in self._bad}
        total.bad_rows = sorted(found.get(Remark.BAD_ROW, ()))
        return total
