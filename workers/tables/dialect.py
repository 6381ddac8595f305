"""How a file of text is divided into cells. DuckDB's sniffer finds what the user hasn't said."""

from __future__ import annotations

import re
import tempfile
from collections import Counter
from collections.abc import Collection
from functools import cache
from typing import Any

from .conversions import AlignedColumns
from .options import NO_CHARACTER, SPACES, ReadOptions
from .quoting import Quoting

_SEPARATORS = ",;\t|"
#: How many lines show the dialect and the header.
TOP_LINES = 60


def find_quoting(text: str, options: ReadOptions, names: Collection[str]) -> Quoting:
    """The sniffer is asked only if the text leaves a choice, since it takes 0.1 s to load."""
    separator, quote, escape = options.separator, options.quote, options.escape
    top = "\n".join(text.split("\n", TOP_LINES)[:TOP_LINES])
    present = [separator] if separator else [mark for mark in _SEPARATORS if mark in top]
    present = [mark for mark in present if _sets_off_a_name(mark, top, names)] or present
    counts = {mark: sum(mark in line for line in top.split("\n")) for mark in present}
    present = [mark for mark in present if counts[mark] == max(counts.values())]
    present = ["\t"] if "\t" in present else present  # the sniffer prefers the most columns
    separator = present[0] if present else ","
    if len(present) > 1:
        if 2 * len(re.findall(r"[;\t].*", top)) > top.count("\n"):
            # To the sniffer, decimal commas are as regular as separators.
            top = re.sub(r"(?<=\d),(?=\d+[;\t])|(?<=[;\t])(-?\d+),(?=\d+\s)", r"\1", top)
        separator = _sniff(top, null_padding=True, strict_mode=False).get("Delimiter", separator)
    may_be_single = quote is None and re.search(f"(?m)(^|{re.escape(separator)}) *'", top)
    if may_be_single or (escape is None and re.search(r"""\\["']""", text)):
        found = _sniff(text, delim=separator, ignore_errors=True)
        quote = quote or ("'" if found.get("Quote") == "'" else None)
        escape = escape or ("\\" if found.get("Escape") == "\\" else None)
    quote = "" if quote == NO_CHARACTER else quote or '"'
    return Quoting(separator, quote, "" if escape in (None, NO_CHARACTER, quote) else str(escape))


def find_alignment(
    text: str, options: ReadOptions, names: Collection[str]
) -> AlignedColumns | None:
    """How the columns are aligned with spaces, if they are. The sniffer knows no such dialect."""
    by_spaces = AlignedColumns(options.encoding)
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
    if options.separator not in (None, SPACES) or not lines or lines[0].strip() in names:
        return None
    top = lines[:TOP_LINES]
    widths = Counter(len(by_spaces.split(line)) for line in top)
    (width, regular), *_ = widths.most_common()
    marked = [line for line in top if re.search(r"[,;|]|^(?!.*  ).*\t", line)]
    if not options.separator and (
        top[0] in marked or (2 * len(marked) > len(top) and regular < len(top))
    ):
        return None
    uneven = [line for line in lines if len(by_spaces.split(line)) != width]
    if uneven == lines[:1] and len(by_spaces.split(lines[0])) == width - 1 > 1:
        return AlignedColumns(options.encoding, short_header=lines[0].rstrip())
    if uneven and (cuts := _cuts(lines)):
        return AlignedColumns(options.encoding, cuts)
    is_table = width > 1 and regular >= 0.8 * len(top) and len(top) > 1
    return by_spaces if is_table or options.separator else None


def _sets_off_a_name(separator: str, top: str, names: Collection[str]) -> bool:
    asked = {name.casefold() for name in names if not name.lstrip("-").isdecimal()}
    rows = (line.split(separator) for line in top.casefold().splitlines() if separator in line)
    return any(cell.strip(' "') in asked for row in rows for cell in row)


def _cuts(lines: list[str]) -> tuple[int, ...]:
    """Places that are blank in every line: one before each word of the first that has a column."""
    cuts = [0]
    for gap in re.finditer(r" +(?=\S)", lines[0]):
        for at in range(*gap.span()):
            is_blank = not any(line[at : at + 1].strip() for line in lines)
            if is_blank and any(line[cuts[-1] : at].strip() for line in lines[1:]):
                cuts.append(at)
                break
    return tuple(cuts[1:])


def _sniff(text: str, **settings: Any) -> dict[str, Any]:
    """What the sniffer finds, or nothing if no dialect fits."""
    import duckdb

    arguments = "".join(f", {name} = ${name}" for name in settings)
    with tempfile.NamedTemporaryFile(suffix=".csv") as file, _database().cursor() as cursor:
        file.write(text.replace("\r\n", "\n").encode(errors="replace"))
        file.flush()
        query = f"FROM sniff_csv($path, all_varchar = true{arguments})"
        try:
            (found,) = cursor.execute(query, {"path": file.name, **settings}).fetchall()
        except duckdb.InvalidInputException:
            return {}
        return dict(zip((column[0] for column in cursor.description), found, strict=True))


@cache
def _database() -> Any:
    import duckdb

    return duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
