"""Opening paths as files of a known format, which is told by content and not by suffix."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ...common.errors import InputError
from .array_file import ArrayFile, pair_arrays
from .csv_file import CsvFile
from .files import ColumnNames, TableFile
from .json_file import JsonFile
from .locations import NPY_MAGIC, Location, find_locations
from .parquet_file import ParquetFile, is_parquet
from .svmlight_file import SvmlightFile, is_svmlight
from .text_file import as_text, read_head

_JSON = re.compile(rb'(\xef\xbb\xbf)?((#|//|```).*\n)*\s*(\{\s*["}]|\[\s*\{)')


def open_files(
    paths: Sequence[str | Location], notices: list[str], need_target: bool
) -> list[TableFile]:
    """Describe each file from its first bytes. What is passed over is added to ``notices``."""
    files: list[TableFile] = []
    arrays, empty = [], []
    for location in find_locations(paths, notices):
        magic = location.head(6)
        if magic == NPY_MAGIC:
            arrays.append(location)
        elif is_parquet(magic):
            files.append(ParquetFile(location))
        elif file := _open_text(location, notices):
            files.append(file)
        else:
            empty.append(location.name)
    files += pair_arrays(arrays, need_target)
    if not files:
        raise InputError(f"{empty[0]} is empty" if empty else "no data files were given")
    notices += [f"{name} is empty." for name in empty]
    return files


def _open_text(location: Location, notices: list[str]) -> TableFile | None:
    location = as_text(location)
    head = read_head(location)
    if not head.strip(b"\xef\xbb\xbf \t\r\n"):
        return None
    if _JSON.match(head):
        return JsonFile(location, head)
    return SvmlightFile(location, head) if is_svmlight(head) else CsvFile(location, head, notices)


def check_columns(file: TableFile, names: Sequence[str], kind: str | None, width: int) -> None:
    """Refuse a file without these columns, or whose features aren't a matrix of this kind."""
    found = file.matrix.kind if file.matrix else None
    if found != kind:
        words = {None: "named columns", "matrix": "NumPy arrays", "sparse": "svmlight rows"}
        raise InputError(f"{file.name} holds {words[found]}, where {words[kind]} are expected")
    if isinstance(file, ArrayFile) and file.width != width:
        raise InputError(f"{file.name} has {file.width:,} columns, where {width:,} are expected")
    file.look_for(names)
    columns = ColumnNames(file.columns, file.name)
    for name in names:
        columns.find(name)
