"""Reading a feed on a thread of its own, so that a blocked source never silences its site."""

from __future__ import annotations

import contextvars
import threading
from collections import deque
from collections.abc import Callable, Iterator

from ...common.sklearn_config import SklearnConfig
from .feeds import Segment

_AHEAD_BLOCKS = 2
#: A feed of single minibatches gets this many ahead instead.
_AHEAD_STEPS = 32

_closed: contextvars.ContextVar[threading.Event] = contextvars.ContextVar("driftsync_reader_closed")


def abandoned() -> threading.Event:
    """An event that is set when this thread's `ReadAhead` closes. A feed then stops waiting."""
    return _closed.get(threading.Event())


class ReadAhead:
    """An iterator over a feed that never blocks: it gives None when it has nothing ready.

    ``wake`` is then called, from the reading thread, as soon as it has.
    """

    def __init__(self, segments: Iterator[Segment | None], wake: Callable[[], None]) -> None:
        self._wake = wake
        self._ready: deque[Segment | BaseException] = deque()
        self._steps = 0
        self._starved = False
        self._room = threading.Condition()
        self._closed = threading.Event()
        # The context carries Dask's current worker, which sources and parts may ask for.
        self._thread = threading.Thread(
            target=contextvars.copy_context().run,
            args=(SklearnConfig().around(self._read), segments),
            name="driftsync-read-ahead",
            daemon=True,
        )
        self._thread.start()

    def __iter__(self) -> ReadAhead:
        return self

    def __next__(self) -> Segment | None:
        with self._room:
            self._starved = not self._ready
            if self._starved:
                return None
            item = self._ready.popleft()
            if isinstance(item, BaseException):
                raise item
            self._steps -= len(item.block)
            if len(self._ready) < _AHEAD_BLOCKS or self._steps <= _AHEAD_STEPS // 2:
                self._room.notify()
            return item

    def close(self) -> list[Segment]:
        """Stop reading, and return what was read and not taken.

        A thread that is blocked inside a user's source ends when that source next yields.
        """
        with self._room:
            self._closed.set()
            self._room.notify()
        self._thread.join(0.25)
        with self._room:
            ready, self._ready = self._ready, deque()
        return [item for item in ready if isinstance(item, Segment)]

    def _read(self, segments: Iterator[Segment | None]) -> None:
        _closed.set(self._closed)
        try:
            for segment in segments:
                if segment is not None:
                    self._put(segment)
                if self._closed.is_set():
                    return
        except BaseException as error:
            self._put(error)
        else:
            self._put(StopIteration())

    def _put(self, item: Segment | BaseException) -> None:
        with self._room:
            self._ready.append(item)
            self._steps += len(item.block) if isinstance(item, Segment) else 0
            if self._starved:
                self._starved = False
                self._wake()
            if isinstance(item, Segment) and not item.last:
                self._room.wait_for(self._has_room)

    def _has_room(self) -> bool:
        return (
            self._closed.is_set() or len(self._ready) < _AHEAD_BLOCKS or self._steps < _AHEAD_STEPS
        )
