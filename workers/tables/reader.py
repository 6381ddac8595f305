"""Opening paths as files of a known format, which is told by content and not by suffix."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from ...common.errors import InputError
from ...common.parameters import parameter
from . import conversions
from .array_file import ArrayFile, pair_arrays
from .arrow_files import FEATHER_MAGIC, FeatherFile, ParquetFile, is_parquet
from .csv_file import CsvFile
from .dialect import find_alignment
from .files import ColumnNames, TableFile, listed
from .finding import find_locations
from .json_file import JsonFile
from .locations import NPY_MAGIC, ZIP_MAGIC, Location
from .options import ReadOptions
from .remarks import NOT_UTF_8
from .svmlight_file import SvmlightFile, is_svmlight
from .text_file import as_text, read_head, to_text

_JSON_LINES = re.compile(rb'(\xef\xbb\xbf)?((#|//|```).*\n)*\s*\{\s*["}]')
_JSON_ARRAY = re.compile(rb"(\xef\xbb\xbf)?((#|//|```)[^[\n]*\n)*\s*\[\s*(\{|\]\s*$)")
_OTHER_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\{\s*\n\s*"|\[\s*\[\s*[-"\d])')
_ARFF = re.compile(rb"(\xef\xbb\xbf)?(\s|%.*+)*+@relation\b", re.IGNORECASE)
#: How a conversion writes its CSV.
_CONVERTED = {"encoding": "utf-8", "separator": ",", "quote": '"', "escape": "none"}


def open_files(
    paths: Sequence[str | Location],
    notices: list[str],
    need_target: bool,
    options: ReadOptions | None = None,
    names: Collection[str] = (),
) -> list[TableFile]:
    """Describe each file from its first bytes. What is guessed is added to ``notices``.

    ``names`` are the columns that will be asked for, which show a header.
    """
    options = options or ReadOptions()
    files: list[TableFile] = []
    arrays, empty = [], []
    for location in find_locations(paths, notices):
        magic = location.head(6)
        if magic == NPY_MAGIC:
            arrays.append(location)
        elif is_parquet(magic):
            files.append(ParquetFile(location, options))
        elif magic.startswith(FEATHER_MAGIC):
            files.append(FeatherFile(location, options))
        elif magic.startswith(ZIP_MAGIC):
            files.append(_open_sheet(location, options, names, notices))
        elif file := _open_text(location, options, names, notices):
            files.append(file)
        else:
            empty.append(location.name)
    files += pair_arrays(arrays, options, need_target)
    if not files:
        raise InputError(f"{empty[0]} is empty" if empty else "no data files were given")
    notices += [f"{name} is empty." for name in empty]
    return files


def _open_sheet(
    location: Location, options: ReadOptions, names: Collection[str], notices: list[str]
) -> TableFile:
    sheets = location.through(conversions.Sheet()).head(2**20).decode().splitlines()
    sheet = conversions.choose_sheet(sheets, options.sheet, location.name)
    if options.sheet is None and sheets[1:]:
        notices.append(
            f"{location.name} has the sheets {listed(sheets)}, and the first is read. "
            f"{parameter('sheet')} names another."
        )
    location = location.through(conversions.Sheet(sheet))
    return CsvFile(location, read_head(location), options.overruled_by(_CONVERTED), names, notices)


def _open_text(
    location: Location, options: ReadOptions, names: Collection[str], notices: list[str]
) -> TableFile | None:
    location, options = as_text(location, options)
    if _OTHER_JSON.match(start := location.head(2**14)):
        raise InputError(f"{location.name} is JSON, but neither an array of objects nor JSON Lines")
    if is_array := _JSON_ARRAY.match(start):
        location = location.through(conversions.json_records)
    head = read_head(location)
    if not head.strip(b"\xef\xbb\xbf \t\r\n"):
        return None
    text, is_guess = to_text(head, options.encoding, location.name)
    notices += [NOT_UTF_8.format(place=location.name)] * is_guess
    if is_array or _JSON_LINES.match(head):
        return JsonFile(location, head, options)
    if is_svmlight(head) and options.separator is None:
        return SvmlightFile(location, head, options)
    below = text.removeprefix("\ufeff").split("\n", options.skip_lines or 0)[-1]
    if _ARFF.match(head):
        location = location.through(conversions.Arff(options.encoding))
        missing = ("?",) if options.missing is None else None
        options = options.overruled_by({"header": True, "skip_lines": 0, "missing": missing})
        options = options.overruled_by(_CONVERTED)
    elif aligned := find_alignment(below, options, names):
        location, options = location.through(aligned), options.overruled_by(_CONVERTED)
    else:
        return CsvFile(location, head, options, names, notices)
    return CsvFile(location, read_head(location), options, names, notices)


def check_columns(file: TableFile, names: Sequence[str], kind: str | None, width: int) -> None:
    """Refuse a file without these columns, or whose features aren't a matrix of this kind."""
    found = file.matrix.kind if file.matrix else None
    if found != kind:
        words = {None: "named columns", "matrix": "NumPy arrays", "sparse": "svmlight rows"}
        raise InputError(f"{file.name} holds {words[found]}, where {words[kind]} are expected")
    if isinstance(file, ArrayFile) and file.width != width:
        raise InputError(f"{file.name} has {file.width:,} columns, where {width:,} are expected")
    file.look_for(names)
    columns = ColumnNames(file.columns, file.name, file.advice)
    for name in names:
        columns.find(name)
