"""JSON Lines: one object on each line."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
from pyarrow import json as arrow_json

from ..sites import Spool
from .cells import Field
from .conversions import json_records
from .locations import Location
from .options import ReadOptions
from .remarks import MAY_SKIP, BadCell, RowLog
from .text_file import TextFile, read_head

#: How many keys may turn up below the top of a file.
_LATE_KEY_LIMIT = 10_000


class JsonFile(TextFile):
    """JSON Lines. Its columns are the first lines' keys, and after `survey` those of all lines."""

    def __init__(self, location: Location, head: bytes, options: ReadOptions) -> None:
        super().__init__(location, [], head, options)
        self.unit = "record" if json_records in location.steps else "line"
        columns = self._top(head)
        super().__init__(location, list(columns), head, options)
        self._types = {name: _arrow_type(values) for name, values in columns.items()}
        self.surveyed = len(location.head(len(head) + 1)) <= len(head)
        #: A value of each key that the first lines lack.
        self._late: dict[str, Any] = {}

    def takes_option(self, name: str) -> bool:
        return name == "encoding" or super().takes_option(name)

    def survey(self, spool: Spool) -> None:
        if self.surveyed:
            return
        for piece in self.pieces(spool):
            data = self._bytes(piece.span, spool)
            try:
                _read_with_arrow(data, self._types, "error")
            except pa.ArrowInvalid:  # a new key, or a value of another type
                try:
                    self._add_keys(self._objects(data, RowLog(skips=True)))
                except BadCell as bad:
                    raise piece.locate(bad, spool) from None
        self.columns += [name for name in self._late if name not in self._constants]
        self.surveyed = True

    def expect(self, names: Sequence[str]) -> None:
        """Take these keys for columns, though only lines that are yet to come may use them."""
        known = {name.strip().casefold() for name in self.columns}
        for name in names:
            if name.strip().casefold() not in known:
                self.columns.append(name)
                self._types[name] = pa.string()

    def _add_keys(self, rows: list[dict[str, Any]]) -> None:
        for number, row in enumerate(rows):
            for name, value in row.items():
                if name not in self._types or self._late.get(name, "") is None:
                    self._late[name], self._types[name] = value, _arrow_type([value])
            if len(self._late) > _LATE_KEY_LIMIT:
                problem = f"over {_LATE_KEY_LIMIT:,} keys have turned up that the first lines lack"
                raise BadCell(number, None, f"{problem}; a key must name a column")

    def _top(self, head: bytes) -> dict[str, list[Any]]:
        data = head[self.start :]
        try:
            rows = self._objects(data, RowLog(self.options.skips))
        except BadCell as bad:
            line = list(self._row_lines(data))[bad.row] + 1
            raise bad.error(f"{self.name}, {self.unit} {line}", MAY_SKIP) from None
        names = dict.fromkeys(name for row in rows for name in row)
        return {name: [row.get(name) for row in rows] for name in names}

    def _sample(self) -> dict[str, Any]:
        # One value is too little to judge a column by, but shows whether it is nested.
        late = {name: [v if _is_nested(v) else None] for name, v in self._late.items()}
        return {
            name: pa.nulls(len(values), pa.list_(pa.null()))
            if any(map(_is_nested, values))
            else _as_text(values)
            for name, values in (self._top(read_head(self.location)) | late).items()
        }

    def _read(self, span: range, fields: Sequence[Field], spool: Spool, log: RowLog) -> Any:
        data = self._bytes(span, spool)
        types = {field.name: self._types[field.name] for field in fields}
        if self.options.encoding in (None, "utf-8"):
            with suppress(pa.ArrowInvalid):
                table = _read_with_arrow(data, types, "ignore")
                table.validate(full=True)
                return table, table.num_rows
        rows = self._objects(data, log)
        return {name: _as_text([row.get(name) for row in rows]) for name in types}, len(rows)

    def _objects(self, data: bytes, log: RowLog) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = []
        for line in filter(bytes.strip, self._as_utf_8(data, log).split(b"\n")):
            try:
                row, problem = json.loads(line.decode()), "it isn't a JSON object"
            except (ValueError, RecursionError) as error:
                row, reason = None, getattr(error, "msg", error)
                problem = f"not valid JSON ({reason}); JSON Lines has one whole object on each line"
            if not isinstance(row, dict):
                log.reject([len(rows)], None, problem)
            rows.append(row if isinstance(row, dict) else {})
        return rows


def _read_with_arrow(data: bytes, types: dict[str, Any], other_keys: str) -> pa.Table:
    return arrow_json.read_json(
        pa.BufferReader(data),
        arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        arrow_json.ParseOptions(pa.schema(types), unexpected_field_behavior=other_keys),
    )


def _is_nested(value: Any) -> bool:
    return isinstance(value, list | dict)


def _arrow_type(values: list[Any]) -> pa.DataType:
    types = {type(value) for value in values if value is not None}
    if types == {bool}:
        return pa.bool_()
    if types == {int} and max(abs(value or 0) for value in values) > 2**53:
        return pa.int64()
    return pa.float64() if types <= {int, float} else pa.string()


def _as_text(values: list[Any]) -> pa.Array:
    def text(value: Any) -> str | None:
        if isinstance(value, str):
            return value.encode(errors="replace").decode()  # JSON allows half a surrogate pair
        return None if value is None else json.dumps(value).removesuffix(".0")

    return pa.array([text(value) for value in values], pa.string())
