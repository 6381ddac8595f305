"""Which columns a run reads and what they hold, judged from the tops of the files."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from ...common.errors import InputError
from ...common.parameters import parameter
from ...workers.tables import spelling
from ...workers.tables.arrow_columns import is_text
from ...workers.tables.cells import Field
from ...workers.tables.files import ColumnNames, TableFile, listed
from ...workers.tables.options import ReadOptions
from ...workers.tables.reader import check_columns, open_files
from ...workers.tables.scan import Scan, Schema
from .guessing import ColumnGuesser
from .spec import ROLES, TableSpec


def open_inputs(
    spec: TableSpec,
    notices: list[str],
    survey: Callable[[list[TableFile]], list[TableFile]] = list,
    keeps_index: bool = False,
) -> tuple[list[TableFile], list[TableFile], Schema]:
    """The training files, the test files, and the columns to read from them.

    ``survey`` may complete the training files' columns, where their tops don't show them all.
    """
    spec.check()
    named = spec.named_columns
    data = survey(open_files(spec.data, notices, True, spec.reading, named))
    test = open_files(spec.test, notices, True, spec.reading, named) if spec.test else []
    _check_options_apply(spec, [*data, *test])
    for file in data:
        file.look_for(named)
    first, sample = _first_rows(data)
    if test:
        _first_rows(test)
    if first.matrix:
        schema = _matrix_schema(spec, first, sample)
    else:
        spec = spec.renamed(first.column_at)
        spec = spec if keeps_index else _without_index(spec, first, notices)
        schema = _table_schema(spec, first, sample, notices)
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


def stored_reading(spec: TableSpec, files: Sequence[TableFile], schema: Schema) -> ReadOptions:
    """How a model that is trained on these files is to read others."""
    reading = replace(spec.reading, units=None if any(f.has_units for f in files) else False)
    if (first := files[0]).has_header:
        return reading
    width = sum(name.isdecimal() for name in first.columns)
    target = schema.target.name
    return replace(reading, unnamed=(width, int(target) if target.isdecimal() else 0))


def _check_options_apply(spec: TableSpec, files: Sequence[TableFile]) -> None:
    for name in spec.read:
        if not any(file.takes_option(name) for file in files):
            raise InputError(f"{parameter(name)} has no effect on {files[0].name}")


def _without_index(spec: TableSpec, file: TableFile, notices: list[str]) -> TableSpec:
    """A data frame's index is a feature only if the user says so."""
    said = {name.casefold() for key in ROLES for name in getattr(spec, key)}
    said.add(str(spec.target).casefold())
    index = [name for name in file.index_columns if name.casefold() not in said]
    if spec.features or not index:
        return spec
    notices.append(
        f"The data frame's index, {listed(index)}, is left out. "
        f"Name it in {parameter('features')} to keep it."
    )
    return replace(spec, ignore=[*spec.ignore, *index])


def _first_rows(files: Sequence[TableFile]) -> tuple[TableFile, dict[str, Any]]:
    for file in files:
        if sample := file.sample():
            return file, sample
    raise InputError(f"{files[0].name} has only a header, and no rows")


def _matrix_schema(spec: TableSpec, file: TableFile, sample: Any) -> Schema:
    assert file.matrix is not None
    for name in "features", "site_by", "time_by", "target", *ROLES:
        if (value := getattr(spec, name)) and (name, value) != ("target", "y"):
            raise InputError(
                f"{parameter(name)} does not apply: the columns of {file.name} have no names"
            )
    is_label = is_text(sample["y"].type) or pa.types.is_boolean(sample["y"].type)
    return Schema((file.matrix,), Field("y", "text" if is_label else "number"))


def _table_schema(spec: TableSpec, file: TableFile, sample: Any, notices: list[str]) -> Schema:
    if spec.target is None:
        raise InputError(
            f"{parameter('target')} must name a column of {file.name}: {listed(file.columns)}"
        )
    typed = set(file.columns) - dict(file.location.partition).keys() if file.typed else ()
    columns = ColumnNames(file.columns, file.name, file.advice)
    return guess_schema(spec, columns, sample, typed, notices)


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
    guesses, guesser = {}, ColumnGuesser(spec, target, notices)
    for name in dict.fromkeys([*names, target, *filter(None, [time_by])]):
        if _is_nested(sample[name].type):
            raise InputError(f"{table}, column {name!r}: {sample[name].type} cannot be used")
        if role := ROLES.get(said.get(name, "")):
            guesses[name] = guesser.in_role(name, sample[name], role)
        else:
            guesses[name] = guesser.of_column(name, sample[name], name in typed)
    fields = {name: guess or Field(name, "text") for name, guess in guesses.items()}
    schema = Schema(
        tuple(fields[name] for name in names),
        fields[target],
        None if site_by is None else Field(site_by, "text"),
        None if time_by is None else fields[time_by],
        frozenset(name for name, guess in guesses.items() if guess is None),
        frozenset(name for name in names if guesser.is_tentative(fields[name], sample[name])),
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


def reconsider(schema: Schema) -> Schema:
    """The schema with its tentative columns undecided."""

    def as_text(field: Any) -> Any:
        return Field(field.name, "text") if field and field.name in schema.tentative else field

    return replace(
        schema,
        features=tuple(map(as_text, schema.features)),
        time_by=as_text(schema.time_by),
        undecided=schema.undecided | schema.tentative,
        tentative=frozenset(),
    )


def decide(schema: Schema, scan: Scan, spec: TableSpec, name: str, notices: list[str]) -> Schema:
    """The schema with its undecided columns settled, by values from all over the data."""
    guesser = ColumnGuesser(spec, schema.target.name, notices)
    n_rows = sum(piece.train + piece.held for piece in scan.pieces)

    def settle(field: Any) -> Any:
        if field is None or field.name not in schema.undecided:
            return field
        values = scan.examples.get(field.name, [])
        guess = guesser.of_cells(field.name, values, n_rows)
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
