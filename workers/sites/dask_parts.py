"""Parts whose rows lie in the chunks of Dask collections, and the tasks that plan them.

A part names its chunks by key. Were they futures, Dask would make the site depend on them: it
would move them all before the site starts, and cancel the site when one is lost.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from distributed import Worker, get_worker
from distributed.utils import sync
from distributed.utils_comm import gather_from_workers

from ...cluster.member import ask, over_link
from ..models import Rows
from .columns import count_labels, rows_by_site, sparse_as_csr, take
from .read_ahead import abandoned

#: How often a lost chunk is looked for. Only a Dask client would be told when it is ready.
_POLL_SECONDS = 0.1

#: Gives the chunk that has this key.
Lookup = Callable[[Hashable], Any]


@dataclass(frozen=True)
class Span:
    """Rows ``start`` to ``stop`` of a chunk, or of one field of a chunk that holds `Rows`."""

    key: Hashable
    start: int
    stop: int
    #: How many rows the collection says that the whole chunk has.
    length: int | None = None
    field: str | None = None

    def read(self, lookup: Lookup) -> Any:
        chunk = lookup(self.key)
        values = sparse_as_csr(chunk if self.field is None else getattr(chunk, self.field))
        if self.length not in (None, values.shape[0]):
            raise ValueError(
                f"the Dask chunk {self.key!r} has {values.shape[0]} rows, but its array says "
                f"{self.length}: call compute_chunk_sizes() on the array"
            )
        return take(values, slice(self.start, min(self.stop, values.shape[0])))


@dataclass(frozen=True)
class ChunkPart:
    """Rows of one chunk of X. Their targets and weights may lie in several chunks."""

    X: Span
    y: tuple[Span, ...]
    weight: tuple[Span, ...] = ()

    @property
    def n_rows(self) -> int:
        return self.X.stop - self.X.start

    def __str__(self) -> str:
        return f"the Dask chunk {self.X.key!r}"

    def load(self) -> Rows:
        return self.read(fetch)

    def read(self, lookup: Lookup) -> Rows:
        weight = _read_column(lookup, self.weight) if self.weight else None
        return Rows(self.X.read(lookup), _read_column(lookup, self.y), weight)


def _read_column(lookup: Lookup, spans: Sequence[Span]) -> np.ndarray:
    return _join_column([span.read(lookup) for span in spans])


def _join_column(pieces: Sequence[Any]) -> np.ndarray:
    flat = [np.asarray(piece).reshape(-1) for piece in pieces]
    return flat[0] if len(flat) == 1 else np.concatenate(flat)


def fetch(key: Hashable) -> Any:
    """The chunk with this key: from this worker's memory, from another's, or computed again."""
    worker = get_worker()
    while True:
        with suppress(KeyError):
            return worker.data[key]
        if key in (found := sync(worker.loop, _ask_holders, worker, key)):
            return found[key]
        if cause := over_link(ask, None, "why_lost", key, worker=worker):
            raise RuntimeError(
                f"the Dask chunk {key!r} was lost, and can't be computed again ({cause}). "
                "Build the collection from files or functions rather than from scattered data"
            )
        if abandoned().wait(_POLL_SECONDS):
            raise ConnectionError(f"the site ended while it waited for the chunk {key!r}")


async def _ask_holders(worker: Worker, key: Hashable) -> dict[Hashable, Any]:
    holders = await worker.scheduler.who_has(keys=[key])
    found, *_ = await gather_from_workers(holders, rpc=worker.rpc, who=worker.address)
    return found


# Tasks that plan a run. Those that take a ``lookup`` run through `with_chunks`.


def keep(value: Any) -> Any:
    return value


def with_chunks(task: Callable[[Lookup], Any], keys: Sequence[Hashable], *chunks: Any) -> Any:
    return task(dict(zip(keys, chunks, strict=True)).__getitem__)


def apply_to_each(
    function: Callable[..., Any], inputs: Sequence[Sequence[Span]], lookup: Lookup
) -> list[Any]:
    return [function(*(span.read(lookup) for span in spans)) for spans in inputs]


def count(name: str, *pieces: Any) -> Counter[Any]:
    return count_labels(_join_column(pieces), name)


def pick_interleaved(part: ChunkPart, firsts: Sequence[int], step: int, lookup: Lookup) -> Rows:
    """Every ``step``-th row from the first of ``firsts``, then from the second, and so on."""
    return _pick(part.read(lookup), [np.arange(first, part.n_rows, step) for first in firsts])


def pick_groups(
    part: ChunkPart,
    labels: Sequence[Span],
    site_of: Mapping[Any, int],
    sites: Sequence[int],
    lookup: Lookup,
) -> Rows:
    """The rows of the first of ``sites``, then those of the second, and so on."""
    rows = rows_by_site(_read_column(lookup, labels), site_of, max(site_of.values()) + 1)
    return _pick(part.read(lookup), [rows[site] for site in sites])


def _pick(rows: Rows, indices: Sequence[np.ndarray]) -> Rows:
    index = np.concatenate(indices)
    return Rows(*(None if a is None else take(a, index) for a in (rows.X, rows.y, rows.weight)))
