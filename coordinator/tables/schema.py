"""Which columns a run reads and what they hold, judged from the tops of the files."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from ...common.errors import InputError
from ...common.parameters import parameter
from ...workers.tables import spelling
from ...workers.tables.cells import Field, Role, is_text
from ...workers.tables.files import ColumnNames, TableFile, listed
from ...workers.tables.reader import check_columns, open_files
from ...workers.tables.scan import Schema
from .spec import ROLES, TableSpec


def open_inputs(
    spec: TableSpec, notices: list[str], survey: Callable[[list[TableFile]], list[TableFile]] = list
) -> tuple[list[TableFile], list[TableFile], Schema]:
    """The training files, the test files, and the columns to read from them.

    ``survey`` may complete the training files' columns, where their tops don't show them all.
    """
    spec.check()
    data = survey(open_files(spec.data, notices, need_target=True))
    test = open_files(spec.test, notices, need_target=True) if spec.test else []
    named = [spec.target, spec.site_by, spec.time_by, *(spec.features or [])]
    named += [name for key in ROLES for name in getattr(spec, key)]
    for file in data:
        file.look_for(list(filter(None, named)))
    first, sample = _first_rows(data)
    if test:
        _first_rows(test)
    schema = (_matrix_schema if first.matrix else _table_schema)(spec, first, sample, notices)
    kind, width = first.matrix.kind if first.matrix else None, getattr(first, "width", 0)
    for file in data:
        check_columns(file, [field.name for field in schema.fields], kind, width)
    for file in test:
        check_columns(file, [f.name for f in (*schema.features, schema.target)], kind, width)
    known = {name.casefold() for name in first.columns}
    extra = sorted({name for file in data for name in file.columns if name.casefold() not in known})
    if extra and not spec.features:
        notices.append(f"Left out, since {first.name} lacks them: {listed(extra)}.")
    return data, test, schema


def _first_rows(files: Sequence[TableFile]) -> tuple[TableFile, dict[str, Any]]:
    for file in files:
        if sample := file.sample():
            return file, sample
    raise InputError(f"{files[0].name} has only a header, and no rows")


def _matrix_schema(spec: TableSpec, file: TableFile, sample: Any, notices: list[str]) -> Schema:
    assert file.matrix is not None
    for name in "features", "site_by", "time_by", "target", *ROLES:
        if (value := getattr(spec, name)) and (name, value) != ("target", "y"):
            raise InputError(
                f"{parameter(name)} does not apply: the columns of {file.name} have no names"
            )
    is_label = is_text(sample["y"].type) or pa.types.is_boolean(sample["y"].type)
    return Schema((file.matrix,), Field("y", "text" if is_label else "number"))


def _table_schema(spec: TableSpec, file: TableFile, sample: Any, notices: list[str]) -> Schema:
    if all(spelling.number(name, ".") is not None for name in file.columns) and (
        spec.target not in file.columns
    ):
        raise InputError(f"{file.name} has no header; add a first line that names the columns")
    if spec.target is None:
        raise InputError(
            f"{parameter('target')} must name a column of {file.name}: {listed(file.columns)}"
        )
    typed = set(file.columns) - dict(file.location.partition).keys() if file.typed else ()
    return guess_schema(spec, ColumnNames(file.columns, file.name), sample, typed, notices)


def guess_schema(
    spec: TableSpec,
    columns: ColumnNames,
    sample: Mapping[str, Any],
    typed: Container[str],
    notices: list[str],
) -> Schema:
    """The schema of a table whose first rows are ``sample``, as an Arrow array for each column.

    The table itself says which of the ``typed`` columns are numbers.
    """
    assert spec.target is not None
    target, table = columns.find(spec.target), columns.table
    site_by, time_by = (name and columns.find(name) for name in (spec.site_by, spec.time_by))
    if time_by == target:
        raise InputError(f"{parameter('time_by')} and {parameter('target')} are both {target!r}")
    said = _overruled(spec, columns, target)
    names = _feature_columns(spec, columns, sample, target, said, notices)
    if not names:
        raise InputError(f"{table} has no column to learn from, beside the target {target!r}")
    guesses = {}
    for name in dict.fromkeys([*names, target, *filter(None, [time_by])]):
        if _is_nested(sample[name].type):
            raise InputError(f"{table}, column {name!r}: {sample[name].type} cannot be used")
        if role := ROLES.get(said.get(name, "")):
            guesses[name] = _in_role(name, sample[name], role)
        else:
            target_of = spec if name == target else None
            guesses[name] = _guess(name, sample[name], name in typed, target_of, notices)
    fields = {name: guess or Field(name, "text") for name, guess in guesses.items()}
    schema = Schema(
        tuple(fields[name] for name in names),
        fields[target],
        None if site_by is None else Field(site_by, "text"),
        None if time_by is None else fields[time_by],
        frozenset(name for name, guess in guesses.items() if guess is None),
    )
    return _checked(schema, table)


def _overruled(spec: TableSpec, columns: ColumnNames, target: str) -> dict[str, str]:
    """The columns that the user has said something of, each with its key in `ROLES`."""
    said: dict[str, str] = {}
    for key in ROLES:
        for name in map(columns.find, getattr(spec, key)):
            if name == target:
                raise InputError(
                    f"{name!r} is the target, so it cannot be in {parameter(key)}; "
                    f"{parameter('task')} says how to read it"
                )
            if said.setdefault(name, key) != key:
                raise InputError(
                    f"{name!r} is in both {parameter(said[name])} and {parameter(key)}"
                )
    return said


def _feature_columns(
    spec: TableSpec,
    columns: ColumnNames,
    sample: Mapping[str, Any],
    target: str,
    said: Mapping[str, str],
    notices: list[str],
) -> list[str]:
    if spec.features:
        names = list(dict.fromkeys(map(columns.find, spec.features)))
        if target in names:
            raise InputError(
                f"{target!r} is the target, so it cannot be among {parameter('features')}"
            )
        used = {*names, spec.time_by and columns.find(spec.time_by)}
        for name, key in said.items():
            if (name in names) if key == "ignore" else (name not in used):
                where = "and also" if key == "ignore" else "but not"
                raise InputError(
                    f"{name!r} is in {parameter(key)}, {where} in {parameter('features')}"
                )
        return names
    names = []
    for name in columns.names:
        if name == target or said.get(name) == "ignore":
            continue
        if name in said or (name and not _is_nested(sample[name].type)):
            names.append(name)
        elif name or any(sample[name].to_pylist()):
            reason = "holds lists, objects or bytes" if name else "has no name"
            notices.append(f"Column {name!r} {reason}, and is left out.")
    return names


def _in_role(name: str, column: Any, role: Role) -> Field | None:
    """The field of a column that has been given a role. None while dates show no order."""
    if role != "date":
        return Field(name, "number" if role == "number" else "text", role=role)
    values = [spelling.clean(cell) for cell in column.to_pylist() if isinstance(cell, str)]
    if not any(map(spelling.needs_order, values)):
        return Field(name, "date", role=role)
    by_day, by_month = (len(_unparsed(values, partial(_is_date, first))) for first in (True, False))
    return None if by_day == by_month else Field(name, "date", by_day < by_month, role)


def decide(
    schema: Schema, examples: dict[str, list[str]], spec: TableSpec, name: str, notices: list[str]
) -> Schema:
    """The schema with its undecided columns settled, by values from all over the data."""

    def settle(field: Any) -> Any:
        if field is None or field.name not in schema.undecided:
            return field
        values = examples.get(field.name, [])
        guess = _guess_text(field.name, values, spec if field == schema.target else None, notices)
        dates = [value for value in values if spelling.needs_order(value)]
        if guess is None and dates:
            raise InputError(
                f"{name}, column {field.name!r}: no date shows whether {dates[0]!r} has the day or "
                "the month first; write dates as YYYY-MM-DD"
            )
        return guess or field

    features = tuple(map(settle, schema.features))
    settled = replace(schema, features=features, undecided=frozenset())
    return _checked(
        replace(settled, target=settle(schema.target), time_by=settle(schema.time_by)), name
    )


def _checked(schema: Schema, name: str) -> Schema:
    time = schema.time_by
    if time and time.kind == "text" and time.name not in schema.undecided:
        raise InputError(
            f"{name}, column {time.name!r}: {parameter('time_by')} needs dates or numbers"
        )
    if schema.target.kind == "date":
        raise InputError(f"{name}, column {schema.target.name!r}: the target cannot be a date")
    return schema


def _is_nested(arrow_type: pa.DataType) -> bool:
    types = pa.types
    opaque = (types.is_nested, types.is_binary, types.is_large_binary, types.is_fixed_size_binary)
    return isinstance(arrow_type, pa.BaseExtensionType) or any(test(arrow_type) for test in opaque)


def _guess(
    name: str, column: Any, typed: bool, target_of: TableSpec | None, notices: list[str]
) -> Field | None:
    """What a column holds, or None if these rows don't show it. A typed file's text is text."""
    kind = column.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return Field(name, "date")
    if pa.types.is_duration(kind) and not target_of:
        return Field(name, "number", role="duration")
    if is_text(kind) or pa.types.is_null(kind):
        guess = _guess_text(name, column.to_pylist(), target_of, [] if typed else notices)
        is_code = typed and guess and guess.kind == "number"
        wants_number = target_of and target_of.task == "regression"
        return Field(name, "text") if is_code and not wants_number else guess
    is_label = pa.types.is_boolean(kind) or pa.types.is_dictionary(kind) or pa.types.is_time(kind)
    return Field(name, "text" if is_label else "number")


def _guess_text(
    name: str, cells: Sequence[str | None], target_of: TableSpec | None, notices: list[str]
) -> Field | None:
    cleaned = (spelling.clean(cell) for cell in cells if cell)
    values = [value for value in cleaned if not spelling.is_gap(value)]
    if not values:
        return None
    words = _unparsed(values, lambda v: any(spelling.number(v, m) is not None for m in ".,"))
    if target_of and target_of.task != "regression":
        is_code = any(re.fullmatch(r"0\d+", value) for value in values)
        if is_code or (words and target_of.classifies):
            return Field(name, "text")
    if _are_typos(words, values):
        return Field(name, "number")
    by_day, by_month = (_unparsed(values, partial(_is_date, first)) for first in (True, False))
    if _are_typos(min(by_day, by_month, key=len), values):
        if len(by_day) != len(by_month):
            return Field(name, "date", day_first=len(by_day) < len(by_month))
        return None if any(map(spelling.needs_order, values)) else Field(name, "date")
    if 2 * len(words) < len(values):
        notices.append(f"Column {name!r} is read as text, for values such as {words[0][:60]!r}.")
    return Field(name, "text")


def _is_date(day_first: bool, value: str) -> bool:
    return spelling.seconds(value, day_first) is not None


def _unparsed(values: list[str], fits: Callable[[str], bool]) -> list[str]:
    fitting = set(filter(fits, set(values)))
    return [value for value in values if value not in fitting]


def _are_typos(unparsed: list[str], values: list[str]) -> bool:
    """Whether these are mistakes among the values, rather than a sign that the column is text."""
    if 2 * len(unparsed) >= len(values):
        return False
    few_words = len(set(unparsed)) <= 3 and len(set(values)) > 20
    return len(unparsed) <= max(1, len(values) // 50) or few_words
