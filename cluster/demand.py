"""How many workers an adaptive cluster is asked for.

Dask goes by the expected duration of the tasks that are queued. A long-lived task has none, and
doesn't queue, so by Dask's count any number of them need one worker.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from time import monotonic
from typing import Any, NamedTuple

import dask.config
from dask.utils import parse_timedelta

from .task import Task

#: A cluster counts as adaptive for this long after it last asked how many workers it should have.
_ADAPTIVE_SECONDS = 60.0
#: A client's request stands for this long after it was last made.
_REQUEST_SECONDS = 15.0
#: Once some of the wanted workers are there, how long the next is waited for.
STRAGGLER_SECONDS = 10.0
#: After such a wait in vain, the cluster is taken to be at its maximum for this long.
_FULL_SECONDS = 300.0


def worker_patience() -> float:
    """How many seconds a worker is waited for, where one is to be expected."""
    limit = dask.config.get("distributed.scheduler.no-workers-timeout", None)
    return float(parse_timedelta(limit or "1h"))


class _WorkerRequest(NamedTuple):
    workers: int
    since: float
    until: float


class Demand:
    """The workers that the groups' tasks can use, and that clients have asked for beforehand."""

    def __init__(self, tasks: Mapping[str, Task]) -> None:
        self._tasks = tasks
        self._requests: dict[str, _WorkerRequest] = {}
        self._asked_at = self._joined_at = -math.inf
        #: How many workers it had when it last gave no more, and until when that is gone by.
        self._full = 0, -math.inf

    @property
    def is_adaptive(self) -> bool:
        return monotonic() < self._asked_at + _ADAPTIVE_SECONDS

    def target(self, dasks_target: Callable[..., int], *arguments: Any, **keywords: Any) -> int:
        """Stands in for the scheduler's ``adaptive_target``."""
        self._asked_at = monotonic()
        requested = (request.workers for request in self._standing().values())
        return max(dasks_target(*arguments, **keywords), self._usable(), *requested)

    def request(self, client: str, count: int, running: int) -> float:
        """Ask for workers. Returns the seconds since that was first asked, or one last joined."""
        now, earlier = monotonic(), self._standing().get(client)
        if earlier and earlier.workers >= count:
            count, since = earlier.workers, earlier.since
        else:
            since = now
        self._requests[client] = _WorkerRequest(count, since, now + _REQUEST_SECONDS)
        quiet, (most, until) = now - max(since, self._joined_at), self._full
        if 0 < running < count and quiet >= STRAGGLER_SECONDS and self.is_adaptive:
            self._full = running, now + _FULL_SECONDS
        return max(quiet, STRAGGLER_SECONDS) if running == most and now < until else quiet

    def withdraw(self, client: str) -> None:
        self._requests.pop(client, None)

    def note_worker(self) -> None:
        self._joined_at = monotonic()

    def _standing(self) -> dict[str, _WorkerRequest]:
        now = monotonic()
        self._requests = {k: one for k, one in self._requests.items() if one.until > now}
        return self._requests

    def _usable(self) -> int:
        """A worker for each task that is at work and could go to a new one, and those in use."""
        fixed, free = set(), 0
        for task in self._tasks.values():
            if task.is_working and (task.worker is None or task.may_move(is_adaptive=True)):
                free += task.placement.workers is None and not task.pinned
            elif task.is_working:
                fixed.add(task.worker)
        return max(len(fixed) + free, bool(self._tasks))
