"""A random sample of a table's rows, of bounded size, that merges across pieces."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .cells import Cells

MOST_ROWS = 50_000
_MOST_BYTES = 40 * 2**20
#: A piece offers up to this many times its even share of the sample, in case the others are small.
_SPARE = 4


def rows_per_piece(n_pieces: int) -> int:
    return min(MOST_ROWS, -(-_SPARE * MOST_ROWS // n_pieces))


@dataclass
class RowSample:
    """Each row draws a random key, and those with the smallest are kept."""

    cells: Cells
    keys: np.ndarray

    @classmethod
    def of(cls, cells: Cells, most: int, seed: int) -> RowSample:
        sample = cls(cells, np.random.default_rng(seed).random(cells.n_rows))
        sample._keep(most)
        return sample

    def merge(self, other: RowSample) -> None:
        self.cells = Cells.join([self.cells, other.cells])
        self.keys = np.concatenate([self.keys, other.keys])
        self._keep(MOST_ROWS)

    def _keep(self, most: int) -> None:
        most = min(most, len(self.keys) * _MOST_BYTES // max(self.cells.nbytes, 1) + 1)
        if most < len(self.keys):
            kept = np.sort(np.argpartition(self.keys, most)[:most])
            self.cells, self.keys = self.cells.take(kept).compact(), self.keys[kept]
