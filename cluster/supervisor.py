"""The scheduler plugin that holds every `TaskGroup`, and passes on calls and Dask's events."""

from __future__ import annotations

import asyncio
import inspect
import math
import pickle
from collections.abc import Awaitable, Callable, Mapping
from functools import partial, update_wrapper
from typing import Any

from distributed.diagnostics.plugin import SchedulerPlugin

from .demand import Demand
from .group import TaskGroup
from .member import HANDLER
from .task import STAYS, Task
from .versions import ProcessFacts
from .worker_pool import WorkerPool

#: How many detached groups are remembered after their end.
_KEPT_GROUPS = 10
#: How long tasks get to hand over when their whole cluster is scaled to nothing.
_CLOSING_SECONDS = 1.0


class Supervisor(SchedulerPlugin):
    """The plugin that holds all groups. Every method runs on the scheduler's event loop."""

    name = "driftsync-groups"

    @classmethod
    def of(cls, scheduler: Any) -> Supervisor:
        """The scheduler's supervisor, added if it has none."""
        if cls.name not in scheduler.plugins:
            scheduler.add_plugin(cls(scheduler), name=cls.name)
        supervisor: Supervisor = scheduler.plugins[cls.name]
        return supervisor

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._groups: dict[str, TaskGroup] = {}
        self._tasks: dict[str, Task] = {}
        self.pool = WorkerPool(scheduler, on_checked=self._place_waiting)
        self.demand = Demand(self._tasks)
        scheduler.handlers[HANDLER] = self._handle
        # A plugin has no hook for either. Deployments call them remotely, or as methods.
        wrappers: dict[str, Callable[..., Any]] = {
            "adaptive_target": self.demand.target,
            "retire_workers": self._retire_workers,
        }
        for name, wrapper in wrappers.items():
            dasks = getattr(scheduler, name)
            scheduler.handlers[name] = update_wrapper(partial(wrapper, dasks), dasks)
            setattr(scheduler, name, scheduler.handlers[name])

    async def _handle(self, request: bytes) -> bytes:
        """Answer `member.ask`. A group that has been forgotten answers None."""
        group_id, method, arguments, keywords = pickle.loads(request)
        target = self if group_id is None else self._groups.get(group_id)
        answer = target and getattr(target, method)(*arguments, **keywords)
        return pickle.dumps(await answer if inspect.isawaitable(answer) else answer)

    def open_group(self, group: TaskGroup, owner: str, facts: Mapping[str, ProcessFacts]) -> None:
        for other in self._groups.values():
            group.check_beside(other)
        self.pool.vouch_for(facts)
        self._groups[group.id] = group
        group.open(self.pool, self.demand, owner, self._tasks, self._tidy)

    def ask_each(self, kind: type[TaskGroup], method: str) -> list[Any]:
        groups = self._groups.values()
        return [getattr(group, method)() for group in groups if isinstance(group, kind)]

    def why_lost(self, key: Any) -> str | None:
        """Why the result of one of Dask's tasks will never come, or None if it may."""
        state = self._scheduler.tasks.get(key)
        if state is None or (state.run_spec is None and not state.who_has):
            return "Dask has no task for it"
        if state.state == "released" and not state.who_wants:
            return "nothing holds it any more"
        return (state.exception_blame or state).exception_text if state.state == "erred" else None

    def _tidy(self) -> None:
        """Forget the ended groups that nobody waits for, except the latest detached ones."""
        over = [group for group in self._groups.values() if group.ended and not group.holders]
        kept = [group for group in over if group.detached][-_KEPT_GROUPS:]
        for group in over:
            if group not in kept:
                del self._groups[group.id]

    def _place_waiting(self) -> None:
        for group in list(self._groups.values()):
            group.place_waiting()

    async def _retire_workers(
        self, retire: Callable[..., Awaitable[Any]], workers: Any = None, **keywords: Any
    ) -> Any:
        """Let the workers' tasks hand over, and only then have Dask retire them."""
        given, names = set(map(str, workers or ())), set(map(str, keywords.get("names") or ()))
        every = self._scheduler.workers.values()
        retired = {one.server_id for one in every if one.address in given or str(one.name) in names}
        # `SpecCluster` gives names in place of addresses. Dask ignores them, and it then closes
        # those workers itself. If that is all of them, the cluster is most likely being closed.
        closed = {one.server_id for one in every if str(one.name) in given} - retired
        seconds = _CLOSING_SECONDS if len(closed) == len(every) else math.inf
        with self.pool.retiring(retired, lingering=closed):
            groups = self._groups.values()
            await asyncio.gather(*(g.handovers.vacate(retired | closed, seconds) for g in groups))
            return await retire(workers, **keywords)

    # Dask's events

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        if task := self._tasks.get(key):
            self._groups[task.group].task_changed(task, finish)
        elif finish == "processing" and (stealing := self._scheduler.extensions.get("stealing")):
            state = self._scheduler.tasks[key]
            if STAYS in (state.annotations or ()):
                stealing.remove_key_from_stealable(state)

    def valid_workers_downscaling(self, scheduler: Any, workers: list[Any]) -> list[Any]:
        used = {task.worker_id for task in self._tasks.values()}
        return [worker for worker in workers if worker.server_id not in used]

    def add_worker(self, scheduler: Any, worker: str) -> None:
        self.pool.add(worker)
        self.demand.note_worker()

    def log_event(self, topic: str, msg: Any) -> None:
        if not isinstance(msg, dict):
            return
        call_soon, groups = asyncio.get_running_loop().call_soon, list(self._groups.values())
        if topic == "worker-restart-memory":
            if departure := self.pool.note_memory_kill(msg["worker"]):
                for group in groups:
                    group.on_explained(departure)
        elif msg.get("action") == "worker-status-change":
            # At `add_worker` a worker isn't running yet, and this event comes just before it is.
            call_soon(self._place_waiting)
            if self._tasks and msg["status"] == "running":  # it may be needed in a hurry
                self.pool.is_checked(self._scheduler.workers[topic])
            if departure := self.pool.note_status(topic, msg["status"]):
                for group in groups:
                    call_soon(group.worker_leaving, departure)

    def remove_worker(self, scheduler: Any, worker: str, **more: Any) -> None:
        departure = self.pool.remove(worker)
        for group in list(self._groups.values()):
            group.worker_left(departure)

    def remove_client(self, scheduler: Any, client: str) -> None:
        self.demand.withdraw(client)
        for group in list(self._groups.values()):
            group.client_left(client)
        self._tidy()
