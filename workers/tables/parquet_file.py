"""Parquet. Small row groups are read together, and a large one is unpacked piece by piece."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..sites import Spool
from .cells import Field
from .files import CELL_BYTES, SAMPLE_ROWS, TableFile, cut
from .locations import Location


def is_parquet(head: bytes) -> bool:
    """Whether a file's first six bytes are Parquet's, and not a header that begins with PAR1."""
    return head.startswith(b"PAR1") and not head[4:].isalnum()


class ParquetFile(TableFile):
    def __init__(self, location: Location) -> None:
        self.location = location
        with self._open(Spool()) as file:
            super().__init__(location, file.schema_arrow.names)
            groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
        #: The first row of each row group, and then the number of rows.
        self._bounds = [0, *accumulate(group.num_rows for group in groups)]
        stored_bytes = sum(group.total_byte_size for group in groups) // max(self._bounds[-1], 1)
        self._row_bytes = max(CELL_BYTES * len(self._stored), stored_bytes)

    @contextmanager
    def _open(self, spool: Spool, metadata: Any = None) -> Iterator[pq.ParquetFile]:
        with self.location.open_seekable(spool) as stream:
            # Without a buffer size, Arrow loads a row group's columns whole.
            yield pq.ParquetFile(stream, metadata=metadata, buffer_size=2**16, pre_buffer=False)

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

    def _spans(self) -> list[range]:
        spans: list[range] = []
        is_whole = False  # whether the last span is made of whole row groups
        for start, stop in pairwise(self._bounds):
            if is_whole and len(self._cut(range(spans[-1].start, stop))) == 1:
                spans[-1] = range(spans[-1].start, stop)
            else:
                spans += (new := self._cut(range(start, stop)))
                is_whole = len(new) == 1
        return spans

    def _read(self, span: range, fields: Sequence[Field], spool: Spool) -> tuple[Any, int]:
        names = list(dict.fromkeys(field.name for field in fields))
        first = bisect_right(self._bounds, span.start) - 1
        last = bisect_left(self._bounds, span.stop)
        if span == range(self._bounds[first], self._bounds[last]):
            with self._open(spool, self._footer(spool)) as file:
                table = file.read_row_groups(range(first, last), names, use_threads=False)
        else:
            key = (self.location, first, *names)
            extents = spool.once(key, lambda: self._unpack(first, names, spool))
            overlap = [
                (rows, extent)
                for rows, extent in extents
                if rows.start < span.stop and span.start < rows.stop
            ]
            table = pa.Table.from_batches([spool.load(extent) for _, extent in overlap])
            table = table.slice(span.start - overlap[0][0].start, len(span))
        return table, table.num_rows

    def _unpack(self, group: int, names: list[str], spool: Spool) -> list[Any]:
        """Copy a row group to the spool. Gives the rows of each batch, and where it lies."""
        start, extents = self._bounds[group], []
        size = len(self._cut(range(start, self._bounds[group + 1]))[0])
        with self._open(spool, self._footer(spool)) as file:
            for batch in file.iter_batches(size, [group], names, use_threads=False):
                extents.append((range(start, start + len(batch)), spool.dump(batch)))
                start += len(batch)
        return extents
