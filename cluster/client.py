"""A client's side of a `TaskGroup`: submitting its tasks, and hearing what becomes of them."""

from __future__ import annotations

import pickle
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from typing import Any, Self

import dask
from distributed import Client, Future

from ..common.signals import Interrupts
from ..pubsub import Pub, Sub
from . import parcels
from .checks import check_cluster, check_scheduler, is_at_maximum, verified_workers
from .group import TaskGroup
from .member import CHANGES, STOP, ask, run_member, topic
from .task import NOWHERE, Task

_POLL_SECONDS = 0.1


class GroupClient:
    """A handle on the group with this id. Closing the one from `open` ends it, unless detached."""

    def __init__(self, client: Client, group_id: str) -> None:
        self.client, self.id = client, group_id
        self._tasks: dict[str, Task] = {}
        self._futures: dict[str, Future] = {}
        self._changes: Sub | None = None
        self._is_owner = False

    @classmethod
    def open(cls, client: Client, group: TaskGroup, listen: bool = True) -> Self:
        """Send the group to the scheduler. `latest` and `await_start` need ``listen``."""
        check_scheduler(client)
        self = cls(client, group.id)
        self._is_owner = True
        with ExitStack() as on_failure:
            if listen:
                changes = Sub(topic(group.id, CHANGES), client=client)
                self._changes = on_failure.enter_context(changes)
            ask(None, "open_group", group, client.id, verified_workers(client), client=client)
            on_failure.pop_all()
        return self

    def ask(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        return ask(self.id, method, *arguments, client=self.client, **keywords)

    def add(self, tasks: list[Task], replacing: bool = False) -> list[Task]:
        """The tasks as `TaskGroup.add` has placed them, ready for `submit`."""
        if (placed := self.ask("add", tasks, replacing, is_at_maximum(self.client))) is None:
            raise ConnectionError("the scheduler has forgotten these tasks")
        return list(placed)

    def submit(
        self,
        task: Task,
        work: Callable[..., None],
        *arguments: Any,
        topics: Iterable[str] = (STOP,),
    ) -> None:
        """Have each incarnation call ``work(member, *arguments)``, listening to ``topics``."""
        self._tasks.setdefault(task.key, task)
        # Its placement has taken the user's own annotations into account.
        with dask.annotate(resources=dict(task.placement.resources), allow_other_workers=False):
            self._futures[task.key] = self.client.submit(
                run_member,
                self.id,
                tuple(topics),
                work,
                *arguments,
                key=task.key,
                workers=[task.worker or NOWHERE],
            )

    def latest(self, task: Task) -> Task:
        """The task as the group last told of it. Raises ConnectionError if the cluster is gone."""
        with suppress(TimeoutError):
            while self._changes:
                changed: Task = pickle.loads(self._changes.get(0))
                self._tasks[changed.key] = changed
        return self._tasks[task.key]

    def await_start(
        self, task: Task, pub: Pub, deadline: float, interrupts: Interrupts
    ) -> Task | None:
        """The task, once it has subscribed to ``pub`` or is gone; or None at the deadline.

        The time until an adaptive cluster has a worker for it doesn't count.
        """
        seconds = max(deadline - time.monotonic(), _POLL_SECONDS)
        while not (self.latest(task).loss or pub.subscribers):
            if self.latest(task).worker is None and self.ask("expects_workers"):
                deadline = time.monotonic() + seconds
            if time.monotonic() >= deadline:
                check_cluster(self.client, task.placement.workers, task.placement.resources)
                return None
            with suppress(TimeoutError):
                pub.wait_for_subscribers(1, _POLL_SECONDS)
            interrupts.deliver()
        return self.latest(task)

    def state_left_by(self, task: Task) -> Any:
        """What a task that has moved gave to `Member.hand_over`, or None."""
        parcel = self.ask("take_state", task.key)
        return None if parcel is None else parcels.unpack(parcel, self.ask)

    def dismiss(self, task: Task, hung: bool = False) -> None:
        """Give a task up. Its worker is avoided from now on if its thread is ``hung`` there."""
        with suppress(ConnectionError):
            self.ask("dismiss", task.key, hung)
        self._tasks.pop(task.key, None)
        if future := self._futures.pop(task.key, None):
            future.release()

    def close(self) -> None:
        with suppress(ConnectionError):  # then the group ends by itself, or is gone
            if self._is_owner:
                self.ask("abandon")
            self.ask("release", self.client.id)
        while self._futures:
            self._futures.popitem()[1].release()
        if self._changes:
            self._changes.close()
