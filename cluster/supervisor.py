"""The scheduler plugin that holds every `TaskGroup`, and passes on calls and Dask's events."""

from __future__ import annotations

import asyncio
import inspect
import pickle
from typing import Any

from distributed.diagnostics.plugin import SchedulerPlugin

from .group import TaskGroup
from .member import HANDLER
from .task import Task

#: How many detached groups are remembered after their end.
_KEPT_GROUPS = 10


class Supervisor(SchedulerPlugin):
    """The plugin that holds all groups. Every method runs on the scheduler's event loop."""

    name = "driftsync-groups"
    idempotent = True

    def start(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._groups: dict[str, TaskGroup] = {}
        self._tasks: dict[str, Task] = {}
        scheduler.handlers[HANDLER] = self._handle

    async def _handle(self, request: bytes) -> bytes:
        """Answer `member.ask`. A group that has been forgotten answers None."""
        group_id, method, arguments, keywords = pickle.loads(request)
        target = self if group_id is None else self._groups.get(group_id)
        answer = target and getattr(target, method)(*arguments, **keywords)
        return pickle.dumps(await answer if inspect.isawaitable(answer) else answer)

    def open_group(self, group: TaskGroup, owner: str, verified: set[str]) -> None:
        self._groups[group.id] = group
        group.open(self._scheduler, owner, verified, self._tasks, self._tidy)

    def ask_each(self, kind: type[TaskGroup], method: str) -> list[Any]:
        groups = self._groups.values()
        return [getattr(group, method)() for group in groups if isinstance(group, kind)]

    def _tidy(self) -> None:
        """Forget the ended groups that nobody waits for, except the latest detached ones."""
        over = [group for group in self._groups.values() if group.ended and not group.holders]
        kept = [group for group in over if group.detached][-_KEPT_GROUPS:]
        for group in over:
            if group not in kept:
                del self._groups[group.id]

    # Dask's events

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        if task := self._tasks.get(key):
            self._groups[task.group].task_changed(task, finish)

    def log_event(self, topic: str, msg: Any) -> None:
        # At `add_worker` a worker isn't running yet, and this event comes just before it is.
        if isinstance(msg, dict) and msg.get("action") == "worker-status-change":
            for group in self._groups.values():
                asyncio.get_running_loop().call_soon(group.place_waiting)

    def remove_worker(self, scheduler: Any, worker: str, *, stimulus_id: str, **more: Any) -> None:
        for group in list(self._groups.values()):
            group.worker_left(worker, retired=stimulus_id.startswith("retire"))

    def remove_client(self, scheduler: Any, client: str) -> None:
        for group in list(self._groups.values()):
            group.client_left(client)
        self._tidy()
