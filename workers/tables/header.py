"""Which of a table's first rows are titles, its header, and a row of units."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import takewhile

from . import spelling

Row = list[str]


def usual_width(rows: Sequence[Row]) -> int:
    """The usual number of cells. Lines that aren't split at all may be titles, and don't vote."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths, key=lambda width: (widths[width], width), default=1)


def count_titles(rows: Sequence[Row]) -> int:
    """How many rows come before the first that is neither a title nor a comment."""
    width = usual_width(rows)
    filled = [sum(map(bool, row)) for row in rows]
    usual = sorted(filled)[len(filled) // 2]
    for index, row in enumerate(rows):
        fits, is_comment = len(row) == width, row[0].startswith("#")
        if fits and not row[0] and filled[index] == width - 1:
            return index  # The first column is an index with no name.
        if filled[index] <= max(usual / 2, width > 1) or (is_comment and not fits):
            continue
        below = rows[index + 1 :]
        candidates = range(min(5, len(below) - 1))  # A header has a row under it.
        if (fits and not is_comment) or not any(_is_names(below[i:], width) for i in candidates):
            return index
    return 0


def is_header(rows: Sequence[Row], names: Collection[str]) -> bool | None:
    """Whether the first row is a header, or None if nothing shows it. ``names`` are asked for."""
    first, width = rows[0], len(rows[0])
    positions = {str(place) for place in range(-width, width + 1) if place}
    asked = {name.casefold() for name in names} & {cell.casefold() for cell in first}
    counted = [list(map(str, range(start, start + width))) for start in (0, 1)]
    if asked - positions or first == counted[0] or (asked and first == counted[1]):
        return True
    columns = _columns(rows)
    if any(_is_word(cell) for cell, below in columns if _are_values(below)):
        return True
    is_data = any(_is_value(cell) or (cell and cell in below) for cell, below in columns)
    return False if is_data or first in rows[1:] else None


def count_titles_above_data(rows: Sequence[Row], titles: int, is_sure: bool) -> int:
    """Where no header follows, a row of the right width is data with gaps, and no title.

    Unless it ``is_sure`` that there is no header, the row must have a number too.
    """

    def is_data(row: Row) -> bool:
        is_row = len(row) == len(rows[titles]) and not row[0].startswith("# ")
        return is_row and (is_sure or any(map(_is_value, row)))

    return titles - len([*takewhile(is_data, reversed(rows[:titles]))])


def is_units(rows: Sequence[Row]) -> bool:
    """Whether the first row has words above the numbers, and nothing that the others have."""
    columns = _columns(rows)
    return any(_is_word(cell) for cell, below in columns if _are_values(below)) and not any(
        _is_value(cell) if _are_values(below) else _is_word(cell) and cell in below
        for cell, below in columns
    )


def _is_names(rows: Sequence[Row], width: int) -> bool:
    """Whether the first row's cells are all different words that no later row has."""
    names = set(rows[0]) - {""}
    return (
        len(rows[0]) == len(names) == width
        and not any(map(_is_value, names))
        and names.isdisjoint(cell for row in rows[1:] if row != rows[0] for cell in row)
    )


def _columns(rows: Sequence[Row]) -> list[tuple[str, set[str]]]:
    """Each cell of the first row, with those below it. Of a wide table, only both ends."""
    first, places = rows[0], range(len(rows[0]))
    below = [row for row in rows[1:] if len(row) == len(first) and row != first]
    return [(first[at], {row[at] for row in below}) for at in {*places[:50], *places[-50:]}]


def _are_values(cells: Collection[str]) -> bool:
    return not any(map(_is_word, cells)) and any(map(_is_value, cells))


def _is_value(cell: str) -> bool:
    return spelling.is_number(cell) or spelling.is_date(True, cell) or spelling.is_date(False, cell)


def _is_word(cell: str) -> bool:
    return not (spelling.is_gap(cell) or _is_value(cell))
