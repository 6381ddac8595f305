"""The order of a share's rows in one pass, cut into pieces that the cache can hold."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np

from ..models import Part, Rows, Share
from .spool import Spool

Prepare = Callable[[Any], tuple[Any, int]]
#: A number of rows, and what loads them with the order to visit them in (None: as they are).
Piece = tuple[int, Callable[[], tuple[Rows, np.ndarray | None]]]

#: Neighbouring rows are copied in runs of this many, which memory serves nearly at full speed.
_RUN = 256
_RUNS_PER_PIECE = 64


class PartLoader:
    """Loads and prepares parts. It keeps those that it loads first, up to ``room`` bytes."""

    def __init__(self, prepare: Prepare, room: int) -> None:
        self._prepare, self._room = prepare, room
        self._kept: dict[int, Rows] = {}

    def keeps(self, part: Part) -> bool:
        return id(part) in self._kept

    def __call__(self, part: Part) -> Rows:
        if self.keeps(part):
            return self._kept[id(part)]
        rows: Rows
        rows, n_rows = self._prepare(part.load())
        if n_rows != part.n_rows:
            raise ValueError(
                f"the data changed during the run: {part.n_rows} rows became {n_rows} in {part}"
            )
        if self._room and rows.nbytes <= self._room:
            self._kept[id(part)], self._room = rows, self._room - rows.nbytes
        return rows


def pieces(share: Share, entropy: tuple[int, ...] | None, load: PartLoader) -> Iterator[Piece]:
    """The pieces of one pass, in order if ``entropy`` is None. Only loading one reads rows."""
    parts = [part for part in share.parts if part.n_rows]
    if entropy is None:
        for part in parts:
            yield part.n_rows, partial(lambda part: (load(part), None), part)
        return
    parts = [parts[i] for i in np.random.default_rng(entropy).permutation(len(parts))]
    for first in range(0, len(parts), share.window):
        group = parts[first : first + share.window]
        if share.spills and len(group) > 1:
            yield from _dealt(group, load, (*entropy, first + 1))
        else:
            loaders = [cache(partial(load, part)) for part in group]
            yield from _mixed([part.n_rows for part in group], loaders, (*entropy, first + 1))


def _dealt(parts: Sequence[Part], load: PartLoader, entropy: tuple[int, ...]) -> Iterator[Piece]:
    """As many pieces as there are parts, each with an equal, random share of every part's rows.

    The first that is loaded deals all the parts out. Those that ``load`` doesn't keep wait on disk.
    """
    count, spool = len(parts), Spool()
    cuts = [(np.arange(count + 1) * part.n_rows) // count for part in parts]

    @cache
    def deal() -> list[Sequence[Callable[[], Rows]]]:
        random = np.random.default_rng(entropy)
        hands: list[Sequence[Callable[[], Rows]]] = []
        for part, cut in zip(parts, cuts, strict=True):
            rows, order = load(part), random.permutation(part.n_rows)
            hand = [partial(rows.between, *ends, order) for ends in pairwise(cut.tolist())]
            if not load.keeps(part):
                hand = [partial(spool.load, spool.dump(fragment())) for fragment in hand]
            hands.append(hand)
        return hands

    def load_piece(number: int) -> tuple[Rows, np.ndarray]:
        rows = Rows.join([hand[number]() for hand in deal()])
        return rows, np.random.default_rng((*entropy, number + 1)).permutation(len(rows))

    for number, size in enumerate(np.diff(cuts).sum(axis=0).tolist()):
        if size:
            yield size, partial(load_piece, number)


def _mixed(
    sizes: Sequence[int], loaders: Sequence[Callable[[], Rows]], entropy: tuple[int, ...]
) -> Iterator[Piece]:
    """Pieces that each draw evenly on the whole length of the parts, however those are sorted.

    The parts are cut into runs of rows. Each stretch of ``count`` runs deals one to each piece.
    """
    count = -(-sum(sizes) // (_RUN * _RUNS_PER_PIECE)) if len(sizes) > 1 else 1
    length = _RUN if count > 1 else max(sizes)
    runs = [
        (part, start, min(start + length, size))
        for part, size in enumerate(sizes)
        for start in range(0, size, length)
    ]
    turns = np.random.default_rng(entropy).integers(count, size=-(-len(runs) // count))
    memory = _BufferPool()

    def load(number: int, chosen: list[tuple[int, int, int]]) -> tuple[Rows, np.ndarray]:
        loaded = [(loaders[part](), start, stop) for part, start, stop in chosen]
        rows = Rows.join_runs(loaded, memory.empty)
        return rows, np.random.default_rng((*entropy, number + 1)).permutation(len(rows))

    for number in range(count):
        dealt = np.arange(0, len(runs), count) + (turns + number) % count
        chosen = [runs[i] for i in dealt.tolist() if i < len(runs)]
        yield sum(stop - start for _, start, stop in chosen), partial(load, number, chosen)


class _BufferPool:
    """Allocates arrays, and reuses the memory of those that have been freed.

    A Dask worker's allocator hands freed memory straight back, and faulting it in again for every
    piece costs several times as much as filling it.
    """

    def __init__(self) -> None:
        self._spare: list[bytearray] = []

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        size = math.prod(shape)
        memory = self._spare.pop() if self._spare else bytearray()
        if len(memory) < size * dtype.itemsize:
            memory = bytearray((size + size // _RUNS_PER_PIECE) * dtype.itemsize)
        flat = np.frombuffer(memory, dtype, size)  # every view keeps this one alive
        weakref.finalize(flat, self._spare.append, memory)
        return flat.reshape(shape)
