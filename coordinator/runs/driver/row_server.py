"""Serving the client's rows to the sites that ask for them."""

from __future__ import annotations

import io
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from distributed import Client

from ....cluster.checks import has_lost_scheduler
from ....cluster.member import topic
from ....common.pickling import TraceablePickler
from ....pubsub import Pub, Sub
from ....workers.models.rows import ArrayPart, Rows
from ....workers.sites.client_rows import ClientPart, fetch
from ....workers.sites.topics import ROWS
from ..base.feeder import Backlog

#: A part up to this size travels with its task.
_INLINE_BYTES = 256 << 10
_SLICE_BYTES = 16 << 20

Items = Callable[[int], Iterator[Any]]


class RowServer:
    """Sites pull their rows, so the scheduler holds none, and a restarted site can pull again."""

    def __init__(self, run_id: str, client: Client) -> None:
        self._run_id = run_id
        self._client = client
        self._offers: list[Items] = []
        self._lock = threading.Lock()
        self._closed = False
        self._ends: set[Pub | Sub] = set()
        self._threads: list[threading.Thread] = []

    def _offer(self, items: Items) -> int:
        """Serve ``items(start)``. Returns the key to fetch it by."""
        if not self._offers:
            self._listen()
        self._offers.append(items)
        return len(self._offers) - 1

    def dumps(self, value: Any) -> bytes:
        """Pickle a value, with its backlogs and large `ArrayPart`s left here to be fetched."""
        server = self

        class Pickler(TraceablePickler):
            def reducer_override(self, obj: Any) -> Any:
                if isinstance(obj, ArrayPart):
                    return server._stand_in(obj)
                if isinstance(obj, Backlog):
                    return partial, (fetch, server._run_id, server._offer(partial(obj, wait=True)))
                return super().reducer_override(obj)

        Pickler(file := io.BytesIO()).dump(value)
        return file.getvalue()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for end in list(self._ends):
            end.close()
        for thread in self._threads:
            thread.join()
        self._offers.clear()

    def _stand_in(self, part: ArrayPart) -> tuple[Any, ...]:
        size = part.rows.nbytes * part.n_rows / max(1, len(part.rows))
        if size <= _INLINE_BYTES:
            return ArrayPart, (part.load(),)
        step = math.ceil(part.n_rows * _SLICE_BYTES / size)

        def slices(start: int) -> Iterator[Rows]:
            for first in range(0, part.n_rows, step):
                yield part.rows.between(first, first + step, part.index)

        return ClientPart, (self._run_id, self._offer(slices), part.n_rows)

    def _take_requests(self, sub: Sub) -> None:
        try:
            for reply, key, start in sub:
                pub = Pub(reply, client=self._client)
                self._spawn(pub, partial(_send, pub, self._offers[key](start)))
        except ConnectionError:
            if not (self._closed or has_lost_scheduler(self._client)):
                self._listen()

    def _listen(self) -> None:
        sub = Sub(topic(self._run_id, ROWS), client=self._client)
        self._spawn(sub, partial(self._take_requests, sub))

    def _spawn(self, end: Pub | Sub, job: Callable[[], None]) -> None:
        def run() -> None:
            with suppress(ConnectionError):  # the run has ended, and reports why itself
                job()
            end.close()
            self._ends.discard(end)

        with self._lock:
            if self._closed:
                end.close()
                return
            self._ends.add(end)
            self._threads = [thread for thread in self._threads if thread.is_alive()]
            self._threads.append(threading.Thread(target=run, name="driftsync-rows", daemon=True))
            self._threads[-1].start()


def _send(pub: Pub, items: Iterator[Any]) -> None:
    try:
        for item in items:
            if not pub.subscribers:
                return
            pub.put(item)
    except Exception as error:
        pub.put(RuntimeError(f"the client couldn't send its rows: {error!r}"))
    else:
        pub.put(None)
