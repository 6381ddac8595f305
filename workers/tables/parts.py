"""Which rows of a piece are held out, which go to which site, and the part that loads them."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...common.errors import InputError
from ..models import Rows
from ..sites import Spool
from .cells import Cells, Field, Labels
from .encoding import Encoding
from .files import Piece

#: With more groups than this, they are hashed into this many buckets.
GROUP_LIMIT = 1024
#: The holdout takes its share of each run of this many rows.
_STRATUM = 2**13


@dataclass(frozen=True)
class Split:
    """A piece's rows that have a target, divided into training rows and held-out rows."""

    piece: Piece
    holdout: float = 0.0
    seed: int = 0
    #: In place of a random share, hold out the rows from this one on.
    held_from: int | None = None
    #: Rows with a target before this piece, and in all pieces. A row's number decides whether it
    #: is in the random share, so it doesn't matter how the rows are stored or cut up.
    before: int = 0
    total: int = 0

    def held(self, n_rows: int) -> np.ndarray:
        if self.held_from is not None:
            return np.arange(n_rows) >= self.held_from
        if not (self.holdout and n_rows):
            return np.zeros(n_rows, bool)
        first, offset = divmod(self.before, _STRATUM)
        strata = range(first, (self.before + n_rows - 1) // _STRATUM + 1)
        return np.concatenate([self._held_in(stratum) for stratum in strata])[offset:][:n_rows]

    def _held_in(self, stratum: int) -> np.ndarray:
        start, stop = (min(at * _STRATUM, self.total) for at in (stratum, stratum + 1))
        count = int(self.holdout * stop + 0.5) - int(self.holdout * start + 0.5)
        random = np.random.default_rng([self.seed, stratum])
        held = np.zeros(_STRATUM, bool)
        held[random.choice(stop - start, count, replace=False, shuffle=False)] = True
        return held


def bucket(group: str | int) -> int:
    return group if isinstance(group, int) else zlib.crc32(group.encode()) % GROUP_LIMIT


@dataclass(frozen=True)
class Groups:
    """The rows whose ``field`` has one of these values, or hashes to one of these buckets."""

    field: Field
    members: frozenset[str | int]

    def contain(self, labels: Labels) -> np.ndarray:
        def is_member(value: str) -> bool:
            return value in self.members or bucket(value) in self.members

        return labels.map(is_member, is_member(""))


@dataclass(frozen=True)
class TablePart:
    """Some rows of a piece, chosen in turn by ``held``, by ``groups`` and by ``rows``."""

    split: Split
    held: bool
    groups: Groups | None
    rows: range
    encoding: Encoding
    spool: Spool

    @property
    def n_rows(self) -> int:
        return len(self.rows)

    def load(self) -> Rows:
        target = self.encoding.outcome
        fields = [*self.encoding.fields, target.field]
        if self.groups:
            fields.append(self.groups.field)
        cells = self.split.piece.read(fields, self.spool)
        rows = rows_with(cells, [target.field])
        rows = rows[self.split.held(len(rows)) == self.held]
        if self.groups:
            rows = rows[self.groups.contain(cells.columns[self.groups.field][rows])]
        rows = rows[self.rows.start : self.rows.stop : self.rows.step]
        if len(rows) != self.n_rows:
            raise InputError(f"{self.split.piece.table.name} changed while it was being read")
        if len(rows) < cells.n_rows:
            cells = cells.take(rows)
        return Rows(self.encoding.encode(cells), target.encode(cells.columns[target.field]))


def rows_with(cells: Cells, fields: Sequence[Field]) -> np.ndarray:
    """The numbers of the rows in which none of ``fields`` is missing."""
    return np.flatnonzero(~np.any([cells.missing(field) for field in fields], axis=0))
