"""Short tasks that go through a list on a cluster's workers, or in this process."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

from ...cluster.task import STAYS, task_key
from ...common.errors import InputError
from ...workers.sites.spool import Spool

#: Items in a task. Tasks can't be interrupted, so they are short. The number is fixed, since it
#: sets the order in which floats are added up, and results must not depend on the cluster.
_BATCH = 4
_THREADS = 2

#: Takes what is being done, and the share of it that is.
ShowProgress = Callable[[str, float], None]


class TaskPool(ExitStack):
    """Maps functions over batches. Leaving the context cancels its tasks and frees their data."""

    def __init__(
        self,
        client: Any,
        workers: Sequence[str],
        spool: Spool | None = None,
        show: ShowProgress | None = None,
    ) -> None:
        super().__init__()
        self._client, self._workers, self._show = client, list(workers), show
        self._spool = spool or Spool()
        self._futures: list[Any] = []
        if client is not None:
            self._is_restricted = 0 < len(workers) < len(client.nthreads())
            self.callback(self._cancel)
            # As long as a worker holds this result, its tasks share what they have unpacked.
            self._futures += [self._submit(worker, _same, self._spool) for worker in workers]

    def map(
        self, function: Callable[..., Any], items: Sequence[Any], *args: Any, doing: str = ""
    ) -> Iterator[Any]:
        """``function(batch, spool, *args)`` for each batch of the items, in order.

        Each worker takes a contiguous run of them, and so unpacks little that another does.
        """
        batches = [items[start : start + _BATCH] for start in range(0, len(items), _BATCH)]
        show = partial(self._show, doing) if self._show and doing and items else lambda share: None
        show(0.0)
        if self._client is None:
            results = _on_threads(lambda batch: function(batch, self._spool, *args), batches)
            for done, result in enumerate(results, 1):
                show(done / len(batches))
                yield result
            return
        workers: Sequence[str | None] = self._workers or [None]
        first = len(self._futures)
        for number, batch in enumerate(batches):
            worker = workers[number * len(workers) // len(batches)]
            call = _OpaqueCall(function, (batch, self._spool, *args))
            self._futures.append(self._submit(worker, call, priority=-number))
        while len(self._futures) > first:
            result = self._futures[first].result()
            self._futures.pop(first).release()
            if isinstance(result, InputError):
                raise result
            show(1 - sum(not future.done() for future in self._futures[first:]) / len(batches))
            yield result

    def _submit(self, worker: str | None, function: Any, *args: Any, priority: int = 0) -> Any:
        import dask

        # A task that is pinned strictly would wait for ever if its worker died.
        place = {"workers": [worker], "allow_other_workers": True} if worker else {}
        key = task_key("scan")
        with dask.annotate(**{STAYS: True} if self._is_restricted else {}):
            return self._client.submit(function, *args, key=key, priority=priority, **place)

    def _cancel(self) -> None:
        if self._futures and self._client.status == "running":
            self._client.cancel(self._futures)
        self._futures.clear()


def _on_threads(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """``map``, with a few calls under way at once: parsing and the kernels release the GIL."""
    if len(items) < 2:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(_THREADS, "driftsync-scan") as pool:
        calls: deque[Future[Any]] = deque()
        for item in items:
            calls.append(pool.submit(function, item))
            if len(calls) > _THREADS:
                yield calls.popleft().result()
        while calls:
            yield calls.popleft().result()


class _OpaqueCall:
    """Keeps Dask from looking into the arguments, and from logging a user's mistake as a crash."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self._function, self._args = function, args

    def __call__(self) -> Any:
        try:
            return self._function(*self._args)
        except InputError as error:
            vars(bare := type(error)(error.marked_message)).update(vars(error))
            return bare


def _same(spool: Spool) -> Spool:
    return spool
