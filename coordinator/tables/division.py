"""Dividing rows among sites, from the scan's counts and without reading the files."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

from ...workers.models.rows import Part, Share
from ...workers.sites.columns import pack_groups
from ...workers.sites.spool import Spool
from ...workers.tables.cells import Field
from ...workers.tables.encoding import Encoding
from ...workers.tables.parts import GROUP_LIMIT, Groups, Split, TablePart
from ...workers.tables.scan import PieceCounts, by_bucket

#: With more groups than this, and no number of sites asked for, groups share sites.
_SITE_LIMIT = 64


@dataclass(frozen=True)
class Division:
    splits: Sequence[Split]
    counts: Sequence[PieceCounts]
    encoding: Encoding
    spool: Spool

    def held_out(self) -> list[Part]:
        return self._parts([range(piece.held) for piece in self.counts], held=True)

    def contiguous(self, n_sites: int) -> list[Share]:
        starts, total = self._starts(), sum(piece.train for piece in self.counts)
        bounds = [total * site // n_sites for site in range(n_sites + 1)]
        return [
            Share(self._parts([range(n)[max(a - at, 0) : max(b - at, 0)] for at, n in starts]))
            for a, b in pairwise(bounds)
        ]

    def interleaved(self, n_sites: int) -> list[Share]:
        starts = self._starts()
        return [
            Share(self._parts([range((site - at) % n_sites, n, n_sites) for at, n in starts]))
            for site in range(n_sites)
        ]

    def grouped(
        self, field: Field, sites: int | None, workers: int, notices: list[str]
    ) -> list[Share]:
        pieces = [piece.groups for piece in self.counts]
        groups = {group for piece in pieces for group in piece}
        is_many = len(groups) > GROUP_LIMIT or any(isinstance(group, int) for group in groups)
        if is_many:
            pieces = [by_bucket(piece) for piece in pieces]
        sizes: Counter[Any] = Counter()
        for piece in pieces:
            sizes.update(piece)
        found = f"over {GROUP_LIMIT:,}" if is_many else f"{len(sizes):,}"
        if sites is None and len(sizes) > _SITE_LIMIT:
            sites = workers
            notices.append(
                f"Column {field.name!r} has {found} values, so whole groups share {sites} sites."
            )
        elif sites is not None and sites > len(sizes):
            notices.append(
                f"Column {field.name!r} has {found} values: {len(sizes)} sites, not {sites}."
            )
        shares = []
        n_sites = min(sites or len(sizes), len(sizes))
        for members in sorted(map(sorted, pack_groups(sizes, n_sites))):
            rows = [range(sum(piece.get(group, 0) for group in members)) for piece in pieces]
            parts = self._parts(rows, groups=Groups(field, frozenset(members)))
            shares.append(Share(parts, None if is_many else _name(members)))
        return shares

    def _starts(self) -> list[tuple[int, int]]:
        """For each piece, the training rows before it and in it."""
        sizes = [piece.train for piece in self.counts]
        return list(zip(accumulate(sizes, initial=0), sizes, strict=False))

    def _parts(
        self, rows: list[range], held: bool = False, groups: Groups | None = None
    ) -> list[Part]:
        """Parts for these rows of each piece, none too large once encoded."""
        parts: list[Part] = []
        for split, chosen in zip(self.splits, rows, strict=True):
            n = -(-len(chosen) // self.encoding.block_rows)
            spans = [chosen[len(chosen) * i // n : len(chosen) * (i + 1) // n] for i in range(n)]
            parts += [TablePart(split, held, groups, s, self.encoding, self.spool) for s in spans]
        return parts


def _name(groups: list[str]) -> str:
    first = groups[0] or "(missing)"
    return first if len(groups) == 1 else f"{first} and {len(groups) - 1:,} more"
