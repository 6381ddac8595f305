"""The feed of files that grow: a site's share of the first rows, and then of all that are added.

Every site reads what is added and keeps its own rows. A row's site depends on the row alone, so
sites needn't agree on when they look, or in which order they find files.

A position is ``(0, *the position in the first rows)``, or later ``(1, *cursors, *before, n)``.
The cursors are those that have moved since the start, as they are after the piece being trained
on. ``before`` is that piece's file's cursor before it, and n counts the piece's minibatches.
"""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

import fsspec
import numpy as np

from ...common.errors import InputError
from ...common.parameters import parameter
from ...protocol.messages import Position
from ..models import Block, Rows
from ..sites import Prepare, Segment, ShareFeed, Spool, abandoned
from .cells import Cells, Field
from .encoding import Encoding
from .files import Piece, listed
from .finding import expand
from .followed_file import Cursor, FollowedFile, changed_error, file_key
from .locations import Location
from .parts import bucket
from .remarks import MAY_SKIP, BadCell, Remark

#: The least time between looks at the files. Looking takes at most a tenth of an idle site's time.
_POLL_SECONDS = 0.2
_FIRST, _ADDED = 0, 1


@dataclass(frozen=True)
class RowRouter:
    """Assigns added rows to sites: in turn, or by their value of ``site_by``."""

    n_sites: int
    site_by: Field | None = None
    #: The site of each group, or bucket of groups, in the first rows. Others go by their hash.
    owners: Mapping[str | int, int] | None = None

    def sites(self, cells: Cells, before: Cursor) -> np.ndarray:
        if self.site_by is None:
            first = (before.key + before.taken) % self.n_sites
            return (first + np.arange(cells.n_rows)) % self.n_sites
        return cells.columns[self.site_by].map(self._owner, self._owner(""))

    def _owner(self, group: str) -> int:
        owners, hashed = self.owners or {}, bucket(group)
        return owners.get(group, owners.get(hashed, hashed % self.n_sites))


@dataclass(frozen=True)
class FollowFeed:
    """A site's share of the first rows, and then of the rows that are added. It never ends."""

    first: ShareFeed
    #: Absolute paths, globs or URLs.
    paths: Sequence[str]
    #: The files that the first rows came from, and where in them those rows end.
    start: Mapping[Location, Cursor]
    encoding: Encoding
    router: RowRouter
    batch_size: int
    live = True
    replayable = True

    def segments(self, position: Position, prepare: Prepare) -> Iterator[Segment | None]:
        files = {cursor.key: self._open(at, cursor) for at, cursor in self.start.items()}
        moved: dict[int, Cursor] = {}
        if position and position[0] == _ADDED:
            yield from self._resume(position, files, moved, prepare)
        else:
            for segment in self.first.segments(position[1:], prepare):
                yield replace(segment, origin=(_FIRST, *segment.origin), last=False)
        while True:
            began, idle = time.monotonic(), True
            self._discover(files)
            for file in files.values():
                for segment in self._read(file, moved, prepare):
                    idle = False
                    yield segment
            if idle:
                pause = max(_POLL_SECONDS, 9 * (time.monotonic() - began))
                yield None
                if abandoned().wait(min(pause, 25 * _POLL_SECONDS)):
                    return

    def _open(self, location: Location, cursor: Cursor | None = None) -> FollowedFile:
        return FollowedFile(location, cursor, self.encoding.reading, [self.encoding.target])

    def _resume(
        self,
        position: Position,
        files: dict[int, FollowedFile],
        moved: dict[int, Cursor],
        prepare: Prepare,
    ) -> Iterator[Segment]:
        """Put the cursors back, and finish the piece that ``position`` lies in."""
        numbers, width = position[1:-1], len(Cursor._fields)
        *cursors, before = (Cursor(*numbers[i : i + width]) for i in range(0, len(numbers), width))
        self._discover(files)
        for cursor in cursors:
            if cursor.key not in files:
                raise changed_error(
                    f"a file that was trained on is no longer in {listed(self.paths)}"
                )
            files[cursor.key].cursor = moved[cursor.key] = cursor
        file = files[before.key]
        file.verify()
        size, file.cursor = file.cursor.size, before
        yield from self._read(file, moved, prepare, size, position[-1])

    def _discover(self, files: dict[int, FollowedFile]) -> None:
        for path in self.paths:
            fsspec.url_to_fs(path)[0].invalidate_cache()
            try:
                found = expand(path, [])
            except InputError:
                for file in files.values():
                    file.verify()  # which says more about a file that has gone
                raise
            for location in found:
                if (key := file_key(location)) not in files:
                    files[key] = self._open(location)

    def _read(
        self,
        file: FollowedFile,
        moved: dict[int, Cursor],
        prepare: Prepare,
        size: int | None = None,
        step: int = 0,
    ) -> Iterator[Segment]:
        """Segments of the rows after the file's cursor. With ``size``, one piece from ``step``."""
        encoding, batch, spool = self.encoding, self.batch_size, Spool()
        target = encoding.outcome
        fields = [*encoding.fields, target.field, *filter(None, [self.router.site_by])]
        pieces = file.read(encoding, fields, spool, size)
        for before, piece, cells in islice(pieces, None if size is None else 1):
            moved[before.key] = file.cursor
            origin = (_ADDED, *chain.from_iterable(moved.values()), *before)
            is_mine = self.router.sites(cells, before) == self.first.site
            rows = np.flatnonzero(is_mine & ~cells.missing(target.field))
            rows = self._with_known_labels(piece, cells, rows, spool)
            if self.first.site == 0 and not step:
                for notice in cells.remarks.notices():
                    _warn(notice)
            length = max(1, encoding.block_rows // batch) * batch
            for start in range(step * batch, len(rows), length):
                mine = cells.take(rows[start : start + length])
                y = target.encode(mine.columns[target.field])
                data, n_rows = prepare(Rows(encoding.encode(mine), y))
                bounds = np.append(np.arange(0, n_rows, batch), n_rows)
                dealt = self.router.site_by is None
                yield Segment(Block(data, bounds), (*origin, start // batch), dealt=dealt)

    def _with_known_labels(
        self, piece: Piece, cells: Cells, rows: np.ndarray, spool: Spool
    ) -> np.ndarray:
        target = self.encoding.outcome
        if (labels := target.labels) is None:
            return rows
        values = cells.columns[target.field]
        if target.field.kind == "text":
            values = values.map(str, "")
            labels = [str(label).lower() if isinstance(label, bool) else label for label in labels]
        if len(unknown := rows[~(is_known := np.isin(values[rows], labels))]):
            label = values[unknown[0]].item()
            label = int(label) if isinstance(label, float) and label.is_integer() else label
            problem = (
                f"{listed([label])} is a new class, and the model has only {listed(labels)}; "
                f"name every class with {parameter('classes')}"
            )
            bad = BadCell(cells.source_rows[unknown[0]], target.field.name, problem)
            if not self.encoding.reading.skips:
                raise piece.locate(bad, spool, MAY_SKIP)
            _warn(Remark.BAD_ROW.notice(len(unknown), [piece.locate(bad, spool).marked_message]))
        return rows[is_known]


def _warn(notice: str) -> None:
    """Warn the cluster's clients."""
    from distributed import warn

    warnings.filterwarnings("ignore", module=__name__)  # or the worker would print it too
    warn(notice)
