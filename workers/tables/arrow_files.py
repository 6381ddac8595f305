"""Parquet and Feather. A piece is some whole row groups, or comes from an unpacked copy."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..sites import Spool
from .cells import Field
from .files import CELL_BYTES, SAMPLE_ROWS, Piece, TableFile, cut
from .locations import Location
from .options import ReadOptions
from .remarks import RowLog

#: How Arrow's file format and its stream format begin.
FEATHER_MAGIC = b"ARROW1", b"\xff\xff\xff\xff"
UNNAMED_INDEX = re.compile(r"__null_dask_index__|__index_level_\d+__")


def is_parquet(head: bytes) -> bool:
    """Whether a file's first six bytes are Parquet's, and not a header that begins with PAR1."""
    return head.startswith(b"PAR1") and not head[4:].isalnum()


class ParquetFile(TableFile):
    def __init__(self, location: Location, options: ReadOptions) -> None:
        self.location = location
        with self._open(Spool()) as file:
            super().__init__(location, file.schema_arrow.names, options)
            self.index_columns = _index_columns(file.schema_arrow)
            groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
        #: The first row of each row group, and then the number of rows.
        self._bounds = [0, *accumulate(group.num_rows for group in groups)]
        stored_bytes = sum(group.total_byte_size for group in groups) // max(self._bounds[-1], 1)
        self._row_bytes = max(CELL_BYTES * len(self._stored), stored_bytes)

    @contextmanager
    def _open(self, spool: Spool, metadata: Any = None) -> Iterator[pq.ParquetFile]:
        with self.location.open_seekable(spool) as stream:
            # Without a buffer size, Arrow loads a row group's columns whole.
            yield pq.ParquetFile(
                stream,
                metadata=metadata,
                buffer_size=2**16,
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",  # nanoseconds end in the year 2262
            )

    def _footer(self, spool: Spool) -> Any:
        """The footer if it is long, cached: parsing it for each piece would take quadratic time."""

        def parse() -> Any:
            with self._open(spool) as file:
                return file.metadata

        return spool.once((self.location, "footer"), parse) if len(self._bounds) > 16 else None

    def _sample(self) -> dict[str, Any]:
        with self._open(Spool()) as file:
            for batch in file.iter_batches(SAMPLE_ROWS, use_threads=False):
                return dict(zip(batch.schema.names, batch.columns, strict=True))
        return {}

    def _cut(self, rows: range) -> list[range]:
        return cut(rows, self._row_bytes, len(self._stored))

    def pieces(self, spool: Spool) -> list[Piece]:
        spans: list[range] = []
        is_whole = False  # whether the last span is made of whole row groups
        for start, stop in pairwise(self._bounds):
            if is_whole and len(self._cut(range(spans[-1].start, stop))) == 1:
                spans[-1] = range(spans[-1].start, stop)
            else:
                spans += (new := self._cut(range(start, stop)))
                is_whole = len(new) == 1
        return [Piece(self, span) for span in spans]

    def _read(self, span: range, fields: Sequence[Field], spool: Spool, log: RowLog) -> Any:
        names = list(dict.fromkeys(field.name for field in fields))
        first = bisect_right(self._bounds, span.start) - 1
        last = bisect_left(self._bounds, span.stop)
        if span == range(self._bounds[first], self._bounds[last]):
            with self._open(spool, self._footer(spool)) as file:
                table = file.read_row_groups(range(first, last), names, use_threads=False)
        else:
            key = (self.location, first, *names)
            extents = spool.once(key, lambda: self._unpack(first, names, spool))
            table = _load(extents, span, spool)
        return table, table.num_rows

    def _unpack(self, group: int, names: list[str], spool: Spool) -> list[tuple[range, range]]:
        rows = range(*self._bounds[group : group + 2])
        with self._open(spool, self._footer(spool)) as file:
            batches = file.iter_batches(len(self._cut(rows)[0]), [group], names, use_threads=False)
            return _dump(batches, rows.start, spool)


class FeatherFile(TableFile):
    """Feather, which is Arrow's own format. Only its batches say how many rows they have."""

    def __init__(self, location: Location, options: ReadOptions) -> None:
        self.location = location
        with self._open(Spool()) as (schema, _):
            super().__init__(location, schema.names, options)
            self.index_columns = _index_columns(schema)

    @contextmanager
    def _open(self, spool: Spool) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
        is_file = self.location.head(6) == FEATHER_MAGIC[0]
        with self.location.open_seekable(spool) as stream:
            reader = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)
            batches = map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
            yield reader.schema, filter(len, batches)

    def _sample(self) -> dict[str, Any]:
        with self._open(Spool()) as (schema, batches):
            for batch in batches:
                return dict(zip(schema.names, batch[:SAMPLE_ROWS].columns, strict=True))
        return {}

    def pieces(self, spool: Spool) -> list[Piece]:
        rows = range(sum(len(rows) for rows, _ in self._unpacked(spool)))
        width = len(self._stored)
        return [Piece(self, span) for span in cut(rows, CELL_BYTES * width, width)]

    def _read(self, span: range, fields: Sequence[Field], spool: Spool, log: RowLog) -> Any:
        return _load(self._unpacked(spool), span, spool), len(span)

    def _unpacked(self, spool: Spool) -> list[tuple[range, range]]:
        def unpack() -> list[tuple[range, range]]:
            with self._open(spool) as (_, batches):
                # A slice would be pickled with all of its batch.
                small = (
                    batch.take(np.arange(rows.start, rows.stop))
                    for batch in batches
                    for rows in cut(range(len(batch)), batch.nbytes // len(batch))
                )
                return _dump(small, 0, spool)

        return spool.once((self.location, "batches"), unpack)


def _index_columns(schema: pa.Schema) -> list[str]:
    """Those that pandas declares, or that have the names which it and Dask give an index."""
    declared = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in schema.names if name in declared or UNNAMED_INDEX.fullmatch(name)]


def _dump(batches: Iterable[pa.RecordBatch], start: int, spool: Spool) -> list[tuple[range, range]]:
    """Copy batches to the spool. Gives the rows of each, and where it lies."""
    return [(range(start, start := start + len(batch)), spool.dump(batch)) for batch in batches]


def _load(extents: Sequence[tuple[range, range]], span: range, spool: Spool) -> pa.Table:
    first = bisect_right(extents, span.start, key=lambda pair: pair[0].stop)
    last = bisect_left(extents, span.stop, key=lambda pair: pair[0].start)
    table = pa.Table.from_batches([spool.load(extent) for _, extent in extents[first:last]])
    return table.slice(span.start - extents[first][0].start, len(span))
