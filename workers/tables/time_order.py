"""A table's rows in time order, sorted on disk by the process that first reads them."""

from __future__ import annotations

import uuid
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from ..sites import Spool
from .cells import Cells, Field
from .files import Piece, cut
from .scan import Schema

#: How many times are sampled for each bucket. More of them make buckets more even.
_SAMPLES = 64


class SortedTable:
    """The rows that have a target, by time, and in the files' order where times are equal.

    It is a sample sort. Each piece is sorted and cut at the same bounds, which are chosen so that
    the fragments between two of them, a bucket, hold about as many rows as a piece.
    """

    def __init__(self, pieces: Sequence[Piece], schema: Schema, n_rows: int) -> None:
        assert schema.time_by is not None
        self.name = pieces[0].table.name
        self._pieces, self._schema, self._time = pieces, schema, schema.time_by
        self._spans = cut(range(n_rows), 8 * len(schema.fields))
        self._key = uuid.uuid4().hex

    def pieces(self) -> list[Piece]:
        return [Piece(self, span) for span in self._spans]

    def read(self, piece: Piece, fields: Sequence[Field], spool: Spool) -> Cells:
        span = piece.span
        buckets, starts = spool.once(self._key, lambda: self._distribute(spool))
        first, last = bisect_right(starts, span.start) - 1, bisect_left(starts, span.stop)
        fragments = [spool.load(extent) for bucket in buckets[first:last] for extent in bucket]
        cells = Cells.join(fragments)
        order = np.argsort(cells.columns[self._time], kind="stable")
        cells = Cells({field: cells.columns[field] for field in fields}, cells.n_rows)
        return cells.take(order[span.start - starts[first] : span.stop - starts[first]])

    def _distribute(self, spool: Spool) -> tuple[list[list[range]], list[int]]:
        """Each bucket's fragments in the spool, and the rank of its first row."""
        scratch = Spool()
        stride = max(1, len(self._spans[0]) // _SAMPLES)
        runs, samples, seen = [], [], 0
        for index, piece in enumerate(self._pieces):
            cells = piece.read(self._schema.fields, scratch)
            cells = cells.where(~cells.missing(self._schema.target))
            cells = cells.take(np.argsort(cells.columns[self._time], kind="stable"))
            runs.append(scratch.dump(cells))
            times = cells.columns[self._time][-seen % stride :: stride]
            samples += [(time, index) for time in times.tolist()]
            seen += cells.n_rows
        # A bound names a piece as well as a time, so that even equal times are divided.
        bounds = np.array(sorted(samples)[_SAMPLES::_SAMPLES]).reshape(-1, 2)
        buckets: list[list[range]] = [[] for _ in range(len(bounds) + 1)]
        sizes = [0] * len(buckets)
        for index, extent in enumerate(runs):
            cells = scratch.load(extent)
            times = cells.columns[self._time]
            below = times.searchsorted(bounds[:, 0])
            up_to = times.searchsorted(bounds[:, 0], "right")
            cuts = np.where(index < bounds[:, 1], up_to, below)
            for number, (start, stop) in enumerate(pairwise([0, *cuts.tolist(), cells.n_rows])):
                if stop > start:
                    buckets[number].append(spool.dump(cells.take(np.arange(start, stop)).compact()))
                    sizes[number] += stop - start
        return buckets, [0, *accumulate(sizes)]
