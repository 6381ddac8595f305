"""Plans a run on Dask collections, so that rows are trained on where they lie."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...common.sklearn_config import SklearnConfig
from ...workers.models.rows import Share
from ...workers.sites import dask_parts
from ...workers.sites.columns import sparse_as_csr
from ...workers.sites.dask_parts import ChunkPart, Lookup, Span
from ...workers.sites.steps import fit_copy
from ..runs import fingerprint
from . import division, scalers
from .chunks import Column, Store, by_worker, keys_of
from .inputs import SITES, WEIGHT, Inputs, Y, check_not_empty, check_rows, is_lazy
from .table import HEAD_ROWS

#: From a chunk's number and some sites, the task that picks their rows from it, site by site.
_Picker = Callable[[int, list[int]], Callable[[Lookup], Any]]


class DaskTable:
    """A `FeatureTable` of chunks. Sites run on ``workers``, and fetch chunks that lie elsewhere.

    If it is ``repeatable``, which rows a site gets doesn't depend on where the chunks lie.
    """

    def __init__(
        self, inputs: Inputs, store: Store, workers: Sequence[str], repeatable: bool = False
    ) -> None:
        self._repeatable = repeatable
        self._inputs, self._store, self._workers = inputs, store, workers
        lazy = {name: values for name, values in inputs.columns.items() if is_lazy(values)}
        self._X, *columns = store.persist([inputs.X, *lazy.values()])
        self._columns = dict(zip(lazy, columns, strict=True))
        for name, values in inputs.columns.items():
            check_rows(name, len(self._columns.get(name, values)), len(self._X))
        check_not_empty(len(self._X))
        self._sizes = [chunk.stop for chunk in self._X.chunks]
        self._homes = self._find_homes(workers)
        for name in inputs.columns.keys() - lazy.keys():
            self._columns[name] = store.send(inputs.columns[name], self._X, self._homes)

    def head(self, rows: int = HEAD_ROWS) -> Any:
        span = self._X.spans(0, min(rows, len(self._X)))[0]
        return self._store.map(dask_parts.keep, [[span]], self._homes[:1])[0]

    def empty(self) -> Any:
        X = self._inputs.X
        if hasattr(X, "columns"):
            return X._meta
        return (
            sparse_as_csr(X._meta.reshape((0, X.shape[1]))) if X.shape[1] >= 0 else self.head()[:0]
        )

    def count_targets(self) -> Counter[Any]:
        return _total(self._count(Y))

    def fingerprint(self) -> str:
        inputs = [self._all_spans(chunk) for chunk in range(len(self._sizes))]
        hashes = self._store.map(fingerprint, inputs, self._homes, batched=False)
        return fingerprint(np.array(hashes))

    def fit_step(self, step: Any, before: Sequence[Any]) -> None:
        scalers.check_mergeable(step)
        inputs = [[chunk] for chunk in self._X.chunks]
        fit = SklearnConfig().around(partial(fit_copy, step, before))
        scalers.merge(step, self._store.map(fit, inputs, self._homes))

    def parts(self, most: int) -> list[ChunkPart]:
        """All rows in their order, in parts of at most so many."""
        return [
            self._part(chunk, start, min(start + most, size))
            for chunk, size in enumerate(self._sizes)
            for start in range(0, size, most)
        ]

    def shares(self, n_sites: int | None, interleave: bool = False) -> list[Share]:
        if SITES in self._columns:
            shares = self._grouped(n_sites)
        else:
            count = division.limit_sites(n_sites, len(self._workers), len(self._X), "rows")
            divide = self._contiguous if self._repeatable else self._in_place
            interleave |= self._inputs.interleave
            shares = self._interleaved(count) if interleave else divide(count)
        self._store.finish()
        return shares

    def _in_place(self, n_sites: int) -> list[Share]:
        """Each worker's rows, cut evenly among its sites."""
        homes = self._homes
        if len(held := self._rows_held(homes)) > n_sites:
            homes = self._find_homes([worker for worker, _ in held.most_common(n_sites)])
        sites = division.apportion(self._rows_held(homes), n_sites)
        return [
            Share(self._parts(spans), worker=worker)
            for worker, chunks in by_worker(homes).items()
            for spans in self._cut(chunks, sites[worker])
        ]

    def _contiguous(self, n_sites: int) -> list[Share]:
        """The i-th share of all rows for site i."""
        shares = self._cut(range(len(self._sizes)), n_sites)
        counts: dict[Any, Counter[int]] = {chunk: Counter() for chunk in range(len(self._sizes))}
        for site, spans in enumerate(shares):
            for span in spans:
                counts[span.key][site] = span.stop - span.start
        workers = self._place_sites(list(counts.values()), n_sites)
        return [Share(self._parts(spans), worker=workers[i]) for i, spans in enumerate(shares)]

    def _cut(self, chunks: Sequence[int], count: int) -> list[tuple[Span, ...]]:
        """Cut these chunks' rows into ``count`` even shares. A span's key is its chunk's number."""
        rows = Column(chunks, [self._sizes[chunk] for chunk in chunks])
        return [rows.spans(*ends) for ends in division.even_ranges(len(rows), count)]

    def _parts(self, spans: Sequence[Span]) -> list[ChunkPart]:
        return [self._part(span.key, span.start, span.stop) for span in spans]

    def _interleaved(self, n_sites: int) -> list[Share]:
        def first(chunk: int, site: int) -> int:
            return (site - self._X.starts[chunk]) % n_sites

        def picker(chunk: int, sites: list[int]) -> Callable[[Lookup], Any]:
            firsts = [first(chunk, site) for site in sites]
            return partial(dask_parts.pick_interleaved, self._part(chunk), firsts, n_sites)

        counts = [
            +Counter({s: len(range(first(chunk, s), size, n_sites)) for s in range(n_sites)})
            for chunk, size in enumerate(self._sizes)
        ]
        return self._regroup(counts, picker, [None] * n_sites)

    def _grouped(self, n_sites: int | None) -> list[Share]:
        def picker(chunk: int, sites: list[int]) -> Callable[[Lookup], Any]:
            present = {label: site_of[label] for label in labels[chunk]}
            spans = self._beside(SITES, chunk)
            return partial(dask_parts.pick_groups, self._part(chunk), spans, present, sites)

        labels = self._count(SITES)
        site_of, names = division.group(_total(labels), n_sites)
        counts: list[Counter[int]] = [Counter() for _ in labels]
        for by_site, by_label in zip(counts, labels, strict=True):
            for label, rows in by_label.items():
                by_site[site_of[label]] += rows
        return self._regroup(counts, picker, names)

    def _regroup(
        self, counts: list[Counter[int]], picker: _Picker, names: list[str | None]
    ) -> list[Share]:
        """Bring each site's rows to its worker. ``counts`` has each chunk's rows by site.

        Rows are picked where their chunk lies, once for each worker that needs some, so a row
        crosses the network at most once. A chunk that is all one site's, and is there, stays.
        """
        workers = self._place_sites(counts, len(names))
        parts: list[list[ChunkPart]] = [[] for _ in names]
        for chunk, (home, rows) in enumerate(zip(self._homes, counts, strict=True)):
            if len(rows) == 1 and workers[site := next(iter(rows))] == home:
                parts[site].append(self._part(chunk))
                continue
            needs = keys_of(self._all_spans(chunk))
            for worker in {workers[site] for site in rows}:
                sites = [site for site in rows if workers[site] == worker]
                key = self._store.derive(picker(chunk, sites), needs, home)
                if worker != home:
                    key = self._store.move(key, worker)
                start = 0
                for site in sites:
                    parts[site].append(self._picked_part(key, start, start := start + rows[site]))
        return [Share(*fields) for fields in zip(parts, names, workers, strict=True)]

    def _place_sites(self, counts: list[Counter[int]], n_sites: int) -> list[str]:
        """A site goes to the worker that has nearly all of its rows, or else to the emptiest."""
        held: list[Counter[str]] = [Counter() for _ in range(n_sites)]
        for home, by_site in zip(self._homes, counts, strict=True):
            for site, rows in by_site.items():
                held[site][home] += rows
        choices = [
            [worker for worker in rows if rows[worker] > 0.9 * rows.total()] or self._workers
            for rows in held
        ]
        return division.place([rows.total() for rows in held], choices)

    def _find_homes(self, workers: Sequence[str]) -> list[str]:
        """For each chunk of X, which of ``workers`` is to read it."""
        holders = [self._store.holders[chunk.key] for chunk in self._X.chunks]
        choices = [[worker for worker in workers if worker in held] or workers for held in holders]
        return division.place(self._sizes, choices)

    def _rows_held(self, homes: Sequence[str]) -> Counter[str]:
        held = by_worker(homes)
        return Counter({w: sum(self._sizes[chunk] for chunk in held[w]) for w in held})

    def _count(self, name: str) -> list[Counter[Any]]:
        """Count a column's labels beside each chunk of X."""
        inputs = [self._beside(name, chunk) for chunk in range(len(self._sizes))]
        return self._store.map(partial(dask_parts.count, name), inputs, self._homes)

    def _all_spans(self, chunk: int) -> list[Span]:
        """A chunk of X, and the spans of every column that have the same rows."""
        beside = (span for name in self._inputs.columns for span in self._beside(name, chunk))
        return [self._X.chunks[chunk], *beside]

    def _beside(self, name: str, chunk: int) -> tuple[Span, ...]:
        """The spans of a column that have the same rows as a chunk of X."""
        return self._columns[name].spans(*self._X.starts[chunk : chunk + 2])

    def _part(self, chunk: Any, start: int = 0, stop: int | None = None) -> ChunkPart:
        whole = self._X.chunks[chunk]
        X = Span(whole.key, start, stop or whole.stop, whole.length)
        ends = self._X.starts[chunk] + X.start, self._X.starts[chunk] + X.stop
        weight = self._columns[WEIGHT].spans(*ends) if WEIGHT in self._columns else ()
        return ChunkPart(X, self._columns[Y].spans(*ends), weight)

    def _picked_part(self, key: Hashable, start: int, stop: int) -> ChunkPart:
        X, y, weight = (Span(key, start, stop, field=field) for field in ("X", "y", "weight"))
        return ChunkPart(X, (y,), (weight,) if WEIGHT in self._columns else ())


def _total(counts: Sequence[Counter[Any]]) -> Counter[Any]:
    total: Counter[Any] = Counter()
    for count in counts:
        total.update(count)
    return total
