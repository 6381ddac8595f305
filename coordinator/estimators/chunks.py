"""Dask collections as chunks in the workers' memory, addressed by row."""

from __future__ import annotations

import sys
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from itertools import accumulate, chain
from typing import Any, Self

import numpy as np
from dask.core import flatten
from distributed import Client, Future

from ...cluster.task import task_key
from ...workers.sites import dask_parts
from ...workers.sites.dask_parts import Lookup, Span
from .inputs import by_kind, known_rows

#: Dask warns of a task over 10 MB, and each one keeps its scheduler from other work.
_TASK_BYTES = 4 * 2**20


class Column:
    """The rows of one collection, in chunks of known lengths."""

    def __init__(self, keys: Sequence[Hashable], lengths: Sequence[int]) -> None:
        self.chunks = [Span(key, 0, n, n) for key, n in zip(keys, lengths, strict=True) if n]
        self.starts = [0, *accumulate(chunk.stop for chunk in self.chunks)]

    def __len__(self) -> int:
        return self.starts[-1]

    def spans(self, start: int, stop: int) -> tuple[Span, ...]:
        spans = []
        index = bisect_right(self.starts, start) - 1
        while (first := self.starts[index]) < stop:
            chunk = self.chunks[index]
            ends = max(start - first, 0), min(stop - first, chunk.stop)
            spans.append(Span(chunk.key, *ends, chunk.length))
            index += 1
        return tuple(spans)


class Store:
    """Holds a future for every chunk of a run, so that Dask keeps it, or computes it again."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._futures: dict[Hashable, Future] = {}
        self._made: list[Future] = []
        #: The workers that held each persisted chunk.
        self.holders: dict[Hashable, Sequence[str]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Release every future that was made here, even if a traceback still refers to it."""
        for future in self._made:
            future.release()
        self._futures.clear()

    def persist(self, collections: Sequence[Any]) -> list[Column]:
        """Compute the collections that aren't in memory yet, and find each chunk and its length."""
        futures = list(map(_futures_of, collections))
        for places in by_kind(collections):
            if places := [place for place in places if not futures[place]]:
                persisted = self.client.persist([collections[place] for place in places])
                for place, collection in zip(places, persisted, strict=True):
                    futures[place] = _futures_of(collection)
                    self._made += futures[place]
        every = list(chain.from_iterable(futures))
        if any(future.client is not self.client for future in every):
            raise ValueError("the data was persisted by another Dask client: pass that as client=")
        self._futures |= {future.key: future for future in every}
        self.finish()
        self.holders |= self.client.who_has(every)
        columns = [
            ([future.key for future in own], _known_lengths(collection))
            for own, collection in zip(futures, collections, strict=True)
        ]
        measured = self._measure([key for keys, known in columns if not known for key in keys])
        return [Column(keys, known or [measured[key] for key in keys]) for keys, known in columns]

    def send(self, values: Any, like: Column, workers: Sequence[str]) -> Column:
        """Put an array beside the chunks of ``like``, by tasks: scatter can't survive a death."""
        most = max(1, _TASK_BYTES // values.itemsize)
        keys, lengths = [], []
        for index, worker in enumerate(workers):
            stop = like.starts[index + 1]
            for start in range(like.starts[index], stop, most):
                piece = values[start : min(start + most, stop)]
                keys.append(self._submit(dask_parts.keep, [piece], worker))
                lengths.append(len(piece))
        return Column(keys, lengths)

    def derive(self, task: Callable[[Lookup], Any], keys: Iterable[Any], worker: str) -> Hashable:
        """Make a new chunk from those with these keys, on ``worker`` while that lives."""
        keys = list(dict.fromkeys(keys))
        call = partial(dask_parts.with_chunks, task, keys)
        return self._submit(call, [self._futures[key] for key in keys], worker)

    def move(self, key: Hashable, worker: str) -> Hashable:
        """The key of a copy of a derived chunk on ``worker``. The first is then let go."""
        first = self._futures.pop(key)
        moved = self._submit(dask_parts.keep, [first], worker)
        first.release()
        return moved

    def map(
        self,
        function: Callable[..., Any],
        inputs: Sequence[Sequence[Span]],
        workers: Sequence[str],
        *,
        batched: bool = True,
    ) -> list[Any]:
        """``function(*values)`` for the spans of each input, computed on that input's worker.

        If it is ``batched``, a worker gets one task for all of its inputs.
        """
        groups = by_worker(workers).values() if batched else [[i] for i in range(len(inputs))]
        tasks = []
        for group in groups:
            own = [inputs[i] for i in group]
            task = partial(dask_parts.apply_to_each, function, own)
            tasks.append(self.derive(task, keys_of(*own), workers[group[0]]))
        futures = [self._futures.pop(key) for key in tasks]  # they are let go once gathered
        values = chain.from_iterable(self.client.gather(futures) if futures else ())
        results = dict(zip(chain.from_iterable(groups), values, strict=True))
        return [results[i] for i in range(len(inputs))]

    def finish(self) -> None:
        """Wait for every chunk, and raise the error of one that can't be computed."""
        for future in self._futures.values():  # distributed.wait needs a default client
            if future.status != "finished" and (future.exception() or future.cancelled()):
                future.result()

    def _submit(self, task: Callable[..., Any], arguments: list[Any], worker: str) -> Hashable:
        future = self.client.submit(
            task, *arguments, key=task_key("chunk"), workers=[worker], allow_other_workers=True
        )
        self._futures[future.key] = future
        self._made.append(future)
        return future.key

    def _measure(self, keys: Sequence[Hashable]) -> dict[Hashable, int]:
        holders = [next(iter(self.holders[key]), "") for key in keys]
        shapes = self.map(np.shape, [[Span(key, 0, sys.maxsize)] for key in keys], holders)
        return {key: shape[0] for key, shape in zip(keys, shapes, strict=True)}


def by_worker(workers: Sequence[str]) -> dict[str, list[int]]:
    """For each worker, the places at which it occurs."""
    places = defaultdict(list)
    for place, worker in enumerate(workers):
        places[worker].append(place)
    return places


def keys_of(*columns: Sequence[Span]) -> list[Hashable]:
    return [span.key for spans in columns for span in spans]


def _futures_of(collection: Any) -> list[Future]:
    """The future of each chunk, in order; none unless the collection has been persisted."""
    graph, futures = collection.__dask_graph__(), []
    for key in flatten(collection.__dask_keys__()):
        node = graph[key]
        if type(node).__name__ == "Alias":  # a renamed partition; older Dask has it in private
            node = graph.get(node.target)
        if not isinstance(node, Future):
            return []
        futures.append(node)
    return futures


def _known_lengths(collection: Any) -> Sequence[int] | None:
    return None if known_rows(collection) is None else collection.chunks[0]
