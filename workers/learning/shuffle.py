"""The order of a share's rows in one pass, cut into pieces that the cache can hold."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from .rows import Part, Rows, Share

Prepare = Callable[[Any], tuple[Any, int]]
#: A number of rows, and what loads them with the order to visit them in (None: as they are).
Piece = tuple[int, Callable[[], tuple[Rows, np.ndarray | None]]]

_PIECE_ROWS = 16_384
#: Neighbouring rows are copied in runs of this many, which memory serves nearly at full speed.
_RUN = 16


def pieces(share: Share, entropy: tuple[int, ...] | None, prepare: Prepare) -> Iterator[Piece]:
    """One pass, in order if ``entropy`` is None. A piece that is skipped reads nothing."""

    def load(part: Part) -> Rows:
        rows, n_rows = prepare(part.load())
        if n_rows != part.n_rows:
            raise ValueError(
                f"the data changed during the run: {part.n_rows} rows became {n_rows} in {part}"
            )
        return rows

    parts = [part for part in share.parts if part.n_rows]
    if entropy is None:
        for part in parts:
            yield part.n_rows, partial(lambda part: (load(part), None), part)
        return
    parts = [parts[i] for i in np.random.default_rng(entropy).permutation(len(parts))]
    for first in range(0, len(parts), share.window):
        group = parts[first : first + share.window]
        loaders = [cache(partial(load, part)) for part in group]
        yield from _mixed([part.n_rows for part in group], loaders, (*entropy, first + 1))


def _mixed(
    sizes: Sequence[int], loaders: Sequence[Callable[[], Rows]], entropy: tuple[int, ...]
) -> Iterator[Piece]:
    """Pieces that each draw evenly on the whole length of every part.

    A part is read as stripes of ``count`` runs, and each stripe deals one run to each piece.
    """

    def load(number: int, indices: Sequence[np.ndarray] | None) -> tuple[Rows, np.ndarray]:
        loaded = [loader() for loader in loaders]
        if indices is not None:
            loaded = [rows[index] for rows, index in zip(loaded, indices, strict=True)]
        rows = Rows.join(loaded)
        return rows, np.random.default_rng((*entropy, number + 1)).permutation(len(rows))

    count = sum(sizes) // _PIECE_ROWS
    if len(sizes) == 1 or count < 2:
        yield sum(sizes), partial(load, 0, None)
        return
    rng = np.random.default_rng(entropy)
    stripe = count * _RUN
    turns = [rng.integers(count, size=-(-size // stripe)) for size in sizes]
    for number, piece in enumerate(rng.permutation(count)):
        indices = []
        for size, turn in zip(sizes, turns, strict=True):
            starts = np.arange(0, size, stripe) + (turn + piece) % count * _RUN
            index = (starts[:, None] + np.arange(_RUN)).ravel()
            indices.append(index[index < size])
        yield sum(map(len, indices)), partial(load, number, indices)
