"""How people write numbers, dates and gaps. These functions take one cell at a time."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Container, Iterable
from datetime import UTC, datetime

#: Missing in any column, unless the user names the markers.
GAPS = frozenset(
    {"", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "null", "NULL", "\\N"}
    | {"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"}
    | {"__HIVE_DEFAULT_PARTITION__"}
)
#: Missing among numbers and dates, in any letter case. In text they may be values.
_WIDER_GAPS = {gap.lower() for gap in GAPS} | {"none", "n.a.", "-", "--", "–", "—", "."}

_CURRENCY = re.compile(r"[$€£¥₹]")
_WHOLE = r"(?:\d*|[1-9]\d{{0,2}}(?:[{0} '’]\d{{3}})+|[1-9]\d?(?:{0}\d\d)+{0}\d{{3}})"
_NUMBER = {
    mark: re.compile(rf"[-+]?{_WHOLE.format(re.escape(group))}(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?")
    for mark, group in (".,", ",.")
}
_INFINITE = re.compile(r"[-+]?(inf|infinity|∞)", re.IGNORECASE)
_SHORT_DATE = re.compile(r"(\d{1,2})([-/.]) ?(\d{1,2})\2 ?(\d{4}|\d\d)\b")
_YEAR_FIRST = re.compile(r"(\d{4})([-/.])(\d{1,2})\2(\d{1,2})(?!\d)")
_COMPACT_DATE = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:\.0+)?")
_NAMED_DATE = re.compile(
    r"(?:(?P<before>\d{1,2})\.?[- ])?(?P<month>[A-Za-z]{3,9})\.?[- ]"
    r"(?(before)|(?P<after>\d{1,2}),? )(?P<year>\d{4}|\d\d)\b"
)
_CLOCK = re.compile(r",?[ T]+(\d{1,2})(:\d\d(?::\d\d(?:[.,]\d+)?)?) ?([AP]M)? ?(.*)", re.IGNORECASE)
_MONTHS = (
    "january february march april may june july august september october november december".split()  # noqa: SIM905
)
#: The spellings that a label has in lower case.
BOOLEANS = "True", "TRUE", "False", "FALSE"
#: The day on which 1970 began, as spreadsheets count.
_SERIAL_1970 = 25569


def clean(cell: str) -> str:
    """The cell stripped of spaces, in one Unicode form and one style of line break."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell).strip("\ufeff\u200b").replace("\xa0", " ")
    return cell.rstrip("\0").strip().replace("\r\n", "\n")


def gaps(missing: Iterable[str] | None) -> frozenset[str]:
    """What is missing in a column of text: the user's own markers, or else `GAPS`."""
    return GAPS if missing is None else frozenset({"", *missing})


def label(cell: str, gaps: Container[str] = GAPS) -> str | None:
    """The cell as a category, or None for a gap."""
    cell = clean(cell)
    if cell in gaps:
        return None
    return cell.lower() if cell in BOOLEANS else cell


def is_gap(cell: str) -> bool:
    return cell.lower() in _WIDER_GAPS


def number(cell: str, mark: str) -> float | None:
    """The value of a cell whose decimal mark is ``mark``, or None if it is no number."""
    cell = _CURRENCY.sub("", unicodedata.normalize("NFKC", cell)).replace("−", "-").strip()
    if cell.startswith("(") and cell.endswith(")"):
        cell = "-" + cell[1:-1].strip()
    if _INFINITE.fullmatch(cell):
        return float("inf")
    divisor = 100 if cell.endswith("%") else 1
    cell = cell.removesuffix("%").rstrip()
    if not _NUMBER[mark].fullmatch(cell):
        return None
    try:
        return float(re.sub(rf"[^-+\deE{mark}]", "", cell).replace(",", ".")) / divisor
    except ValueError:
        return None


def is_number(cell: str) -> bool:
    return number(cell, ".") is not None or number(cell, ",") is not None


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most of the cells need. ``1,234`` and ``12`` need neither."""
    lead = 0
    for cell in cells:
        if "," in cell or "." in cell:
            lead += (number(cell, ".") is None) - (number(cell, ",") is None)
    return None if lead == 0 else "," if lead > 0 else "."


def needs_order(cell: str) -> bool:
    """Whether it is written like 01/02/2024, with either the day or the month first."""
    found = _SHORT_DATE.match(cell)
    return bool(found and found[2] != ".")


def seconds(cell: str, day_first: bool | None) -> float | None:
    """A date as seconds since 1970, in UTC unless it has a zone. None if it is no date.

    ``01/02/2024`` is read as ``day_first`` says, and is no date if that is None.
    """
    if found := _YEAR_FIRST.match(cell):
        year, _, month, day = found.groups()
    elif found := _SHORT_DATE.match(cell):
        day, separator, month, year = found.groups()
        if separator != "." and not day_first:
            if day_first is None and int(day) <= 12 and int(month) <= 12 and day != month:
                return None
            if day_first is not None or int(day) <= 12:
                day, month = month, day
        if separator == "." and len(year) == 2 and len(day + month) < 4:
            return None  # more likely a version, such as 1.2.10
    elif found := _NAMED_DATE.match(cell):
        name, day, year = found["month"].lower(), found["before"] or found["after"], found["year"]
        month = next((str(i) for i, full in enumerate(_MONTHS, 1) if full.startswith(name)), "0")
    else:
        return None
    if len(year) == 2:
        year = ("20" if int(year) < 69 else "19") + year
    clock = cell[found.end() :]
    if time := _CLOCK.fullmatch(clock):
        hour = int(time[1]) % 12 + 12 * (time[3].upper() == "PM") if time[3] else int(time[1])
        clock = f"T{hour:02}{time[2]}{time[4].replace('UTC', 'Z')}"
    try:
        moment = datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}{clock}")
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def date_cell(cell: str, day_first: bool | None, is_named: bool) -> float | None:
    """`seconds`, or those of a date that is a number. More are in a column named as dates."""
    found = seconds(cell, day_first)
    return (date_number if is_named else compact_date)(cell) if found is None else found


def is_date(day_first: bool, cell: str) -> bool:
    return seconds(cell, day_first) is not None


def compact_date(cell: str) -> float | None:
    """Seconds since 1970 for a date that is written like 20240131."""
    found = _COMPACT_DATE.fullmatch(cell)
    return seconds("-".join(found.groups()), None) if found else None


def time_of_day(cell: str) -> float | None:
    """Seconds since midnight for a time that is written like 13:08 or 1:08:30 PM."""
    found = _CLOCK.fullmatch(f" {cell}")
    return seconds(f"1970-01-01 {cell}", None) if found and not found[4] else None


def date_number(cell: str) -> float | None:
    """Seconds since 1970 for a plain number that is said to be a date, judged by its size.

    It is a year, a spreadsheet's serial date, YYYYMMDD, or Unix time in seconds or milliseconds.
    """
    value = number(cell, ".")
    if value is None or not 1000 <= value < 1e14:
        return None
    if value < 3000 and value.is_integer():
        return seconds(f"{value:.0f}-01-01", None)
    if value < 1e5:
        return (value - _SERIAL_1970) * 86400
    if value < 1e8:
        digits = f"{value:08.0f}"
        return seconds(f"{digits[:4]}-{digits[4:6]}-{digits[6:]}", None) if value >= 1e7 else None
    return value if value < 1e11 else value / 1000
