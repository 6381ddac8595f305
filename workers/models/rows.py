"""Rows, the parts that hold them, and the blocks of minibatches that a site trains on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from scipy import sparse

#: To a kernel, the order of rows that aren't shuffled.
IN_ORDER = np.empty(0, np.int64)


@dataclass(frozen=True)
class Rows:
    """Features (a 2-D array or a CSR matrix), with their targets and weights if they have any."""

    X: Any
    y: np.ndarray | None = None
    weight: np.ndarray | None = None
    #: For a model that cross-validates as it trains, each row's fold.
    fold: np.ndarray | None = None

    def __len__(self) -> int:
        return int(self.X.shape[0])

    @property
    def nbytes(self) -> int:
        """About how much memory they take."""
        return int(12 * self.X.nnz if sparse.issparse(self.X) else self.X.nbytes) + 8 * len(self)

    def __getitem__(self, index: slice | np.ndarray) -> Rows:
        columns = self.y, self.weight, self.fold
        return Rows(self.X[index], *(None if c is None else c[index] for c in columns))

    def between(self, start: int, stop: int, order: np.ndarray | None) -> Rows:
        """The rows from ``start`` to ``stop``, as visited in ``order`` if there is one."""
        return self[slice(start, stop) if order is None else order[start:stop]]

    @staticmethod
    def join(pieces: Sequence[Rows], empty: Callable[..., np.ndarray] = np.empty) -> Rows:
        """Concatenate rows. ``empty(shape, dtype)`` allocates the memory for dense features."""
        if len(pieces) == 1:
            return pieces[0]
        features = [piece.X for piece in pieces]
        if all(isinstance(X, np.ndarray) for X in features):
            X = _concatenate(features, empty)
        else:
            X = sparse.vstack(features, format="csr")
        return Rows(X, *_join_columns(pieces, X.dtype))

    @staticmethod
    def join_runs(runs: Sequence[tuple[Rows, int, int]], empty: Callable[..., np.ndarray]) -> Rows:
        """`join` of each ``rows[start:stop]``, without SciPy's cost and copy for every slice.

        For 64 runs of 256 rows, that is 7 times as fast if they are sparse, and 1.5 if dense.
        """
        if len(runs) == 1 and runs[0][1:] == (0, len(runs[0][0])):
            return runs[0][0]
        if all(
            type(r.X) is np.ndarray and r.weight is None and r.y is not None for r, _, _ in runs
        ):
            # The usual case. It holds the GIL, which the site's thread needs, so it is kept short.
            X = _concatenate([rows.X[start:stop] for rows, start, stop in runs], empty)
            given: Any = runs
            return Rows(X, np.concatenate([rows.y[start:stop] for rows, start, stop in given]))
        if not all(sparse.issparse(rows.X) for rows, _, _ in runs):
            return Rows.join([rows[start:stop] for rows, start, stop in runs], empty)
        spans = [(rows.X, rows.X.indptr[start : stop + 1]) for rows, start, stop in runs]
        values = _concatenate([X.data[at[0] : at[-1]] for X, at in spans], empty)
        indices = _concatenate([X.indices[at[0] : at[-1]] for X, at in spans], empty)
        starts = np.cumsum(np.concatenate([[0], *(at[1:] - at[:-1] for _, at in spans)]))
        if starts[-1] <= np.iinfo(indices.dtype).max:  # or SciPy widens the indices
            starts = starts.astype(indices.dtype)
        X = sparse.csr_array((values, indices, starts), (len(starts) - 1, spans[0][0].shape[1]))
        columns = [replace(r, X=np.empty((len(r), 0)))[start:stop] for r, start, stop in runs]
        return Rows(X, *_join_columns(columns, X.dtype))


def _concatenate(arrays: Sequence[np.ndarray], empty: Callable[..., np.ndarray]) -> np.ndarray:
    shape = (sum(map(len, arrays)), *arrays[0].shape[1:])
    return np.concatenate(arrays, out=empty(shape, np.result_type(*{a.dtype for a in arrays})))


def _join_columns(pieces: Sequence[Rows], dtype: np.dtype) -> tuple[Any, ...]:
    """The targets, the weights and the folds of all the pieces."""
    folds = [piece.fold for piece in pieces if piece.fold is not None]
    targets = [piece.y for piece in pieces if piece.y is not None]
    weight = None
    if any(piece.weight is not None for piece in pieces):
        weight = np.concatenate(
            [np.ones(len(p), dtype) if p.weight is None else p.weight for p in pieces]
        )
    y, fold = (np.concatenate(column) if column else None for column in (targets, folds))
    return y, weight, fold


class Part(Protocol):
    """A known number of rows, which a site loads when it needs them. It must pickle."""

    @property
    def n_rows(self) -> int: ...

    def load(self) -> Rows:
        """Exactly ``n_rows`` rows, the same ones every time. Called on the site's worker."""


@dataclass(frozen=True)
class ArrayPart:
    """Rows that the client holds: ``rows[index]``, or all of them. A run sends them to the site."""

    rows: Rows
    index: np.ndarray | None = None

    @property
    def n_rows(self) -> int:
        return len(self.rows if self.index is None else self.index)

    def load(self) -> Rows:
        return self.rows if self.index is None else self.rows[self.index]


@dataclass(frozen=True)
class MappedPart:
    """Another part, with ``function`` applied to its X where it is loaded."""

    part: Part
    function: Callable[[Any], Any]

    @property
    def n_rows(self) -> int:
        return self.part.n_rows

    def __str__(self) -> str:
        return str(self.part)

    def load(self) -> Rows:
        rows = self.part.load()
        return Rows(self.function(rows.X), rows.y, rows.weight)


@dataclass(frozen=True)
class Share:
    """The rows of one site."""

    parts: Sequence[Part]
    #: What messages call the site, beside its number.
    name: str | None = None
    #: The worker on which the parts lie, if that matters.
    worker: str | None = None
    #: How many parts a shuffle mixes at once. They are in memory, unless it ``spills`` them.
    window: int = 4
    spills: bool = False
    #: How many bytes of loaded parts the site may keep for later passes.
    cache_bytes: int = 0

    @property
    def n_rows(self) -> int:
        return sum(part.n_rows for part in self.parts)


@dataclass(frozen=True)
class Block:
    """Consecutive minibatches. Minibatch i is ``data[order[bounds[i]:bounds[i + 1]]]``.

    With no ``order`` it is ``data[bounds[i]:bounds[i + 1]]``. Both are int64, and a minibatch may
    be empty. ``data`` is what `Trainer.prepare` returned. For a user's own learner it is one
    opaque batch, and ``bounds`` is ``[0, rows]``.
    """

    data: Any
    bounds: np.ndarray
    order: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def kernel_order(self) -> np.ndarray:
        return IN_ORDER if self.order is None else np.ascontiguousarray(self.order, np.int64)

    def rows_between(self, start: int, stop: int) -> int:
        return int(self.bounds[stop] - self.bounds[start])

    def index_after(self, start: int, rows: int) -> int:
        """The end of the fewest minibatches from ``start`` that hold so many rows: one at least."""
        return min(
            len(self), max(start + 1, int(self.bounds.searchsorted(self.bounds[start] + rows)))
        )

    def minibatch(self, index: int, count: int = 1) -> Any:
        """One minibatch, or so many as one."""
        if not isinstance(self.data, Rows):
            return self.data
        return self.data.between(self.bounds[index], self.bounds[index + count], self.order)
