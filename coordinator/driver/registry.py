"""The scheduler plugin that knows every run: its tasks, its last commit, and how it ended.

It outlives any worker and any client, so it is where they meet. It never unpickles what it keeps.
"""

from __future__ import annotations

import asyncio
import inspect
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from distributed.diagnostics.plugin import SchedulerPlugin

from ...protocol import messages as m
from ...protocol import wire
from ...pubsub import directory
from ...workers.learning.contact import HANDLER, NEWS, ORDERS, topic
from ..learning.report import HISTORY
from .placement import is_named, place

#: News for a run's clients: it is over, or whoever feeds it should stop.
ENDED, STOP_FEEDING = b"ended", b"stop feeding"
#: How long the end of a run waits for a task that is stuck in a user's code.
_GRACE_SECONDS = 2.0
_KEPT_RUNS = 10


def task_key(run_id: str, site: int | None) -> str:
    return f"driftsync-coordinator-{run_id}" if site is None else f"driftsync-site-{run_id}-{site}"


@dataclass
class Task:
    run: Record
    #: None for the coordinator.
    site: int | None
    name: str
    worker: str
    incarnation: int = 0


@dataclass(eq=False)
class Record:
    id: str
    owner: str
    detached: bool
    fed: bool
    blueprint: bytes
    snapshot: bytes
    workers: list[str] | None
    resources: dict[str, float]
    #: The tasks that haven't returned.
    tasks: dict[int | None, Task] = field(default_factory=dict)
    sites: list[int] = field(default_factory=list)
    history: deque[bytes] = field(default_factory=lambda: deque(maxlen=HISTORY))
    paths: set[str] = field(default_factory=set)
    #: Tickets by kind ("sync", "save", "stop"): those handed out, and those served.
    asked: Counter[str] = field(default_factory=Counter)
    served: dict[str, int] = field(default_factory=dict)
    #: What the latest "sync" waits for: each site's steps.
    steps: list[int] = field(default_factory=list)
    figures: dict[str, float] = field(default_factory=dict)
    #: The clients that listen, and will want the result.
    holders: Counter[str] = field(default_factory=Counter)
    #: Set once the run is ending: its error message and pickled cause, or two Nones.
    outcome: tuple[str | None, bytes | None] | None = None
    #: The outcome to come, while a failed run closes its last round.
    failure: tuple[str, bytes] | None = None
    submitted: bool = False
    ended: bool = False
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    def status(self) -> dict[str, Any]:
        state = "running" if self.outcome is None else "failed" if self.outcome[0] else "finished"
        fields = {"id": self.id, "state": state, "detached": self.detached}
        return {**fields, "sites": len(self.sites), **self.figures}

    def notify(self) -> None:
        self.changed.set()
        self.changed.clear()

    async def until(self, condition: Callable[[], bool]) -> None:
        while not (self.ended or condition()):
            await self.changed.wait()


class Registry(SchedulerPlugin):
    """Every method runs on the scheduler's event loop. Those named ``_do_*`` answer `ask`."""

    name = "driftsync-runs"
    idempotent = True

    def start(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._directory = directory.install(scheduler)
        self.runs: dict[str, Record] = {}
        self._tasks: dict[str, Task] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        scheduler.handlers[HANDLER] = self._handle

    async def _handle(self, operation: str, run_id: str, **arguments: Any) -> Any:
        if operation == "open":
            return self._open(run_id, **arguments)
        if operation == "list":
            return [run.status() for run in self.runs.values()]
        if run := self.runs.get(run_id):
            answer = getattr(self, f"_do_{operation}")(run, **arguments)
            return await answer if inspect.isawaitable(answer) else answer
        return None

    # Asked by clients

    def _open(self, run_id: str, sites: list[list[Any]], **fields: Any) -> list[str]:
        """Returns the workers to start on: one for each site, then the coordinator's."""
        run = Record(run_id, **fields)
        run.holders[run.owner] += 1
        for site, name, wish in sorted(sites, key=lambda entry: entry[2] is None):
            run.tasks[site] = Task(run, site, name, self._place(run, run.resources, wish))
        run.sites = [site for site, _, _ in sites]
        run.tasks[None] = Task(run, None, "the coordinator", self._place(run, {}))
        self.runs[run_id] = run
        self._tasks.update({task_key(run_id, site): task for site, task in run.tasks.items()})
        return [run.tasks[site].worker for site in (*run.sites, None)]

    async def _do_request(self, run: Record, kind: str, steps: Sequence[int] = ()) -> None:
        """Pass a request to the coordinator, and unless it is "stop", wait until it is served."""
        if kind == "stop" and run.fed:  # it ends when it has trained on what its client holds
            self._directory.publish(topic(run.id, NEWS), STOP_FEEDING)
            return
        run.asked[kind] += 1
        ticket, run.steps = run.asked[kind], max(run.steps, list(steps))
        self._directory.publish(topic(run.id, ORDERS), b"")
        if kind != "stop":
            await run.until(lambda: run.served.get(kind, 0) >= ticket)

    def _do_fetch(self, run: Record, history: bool) -> dict[str, Any]:
        return {
            "snapshot": run.snapshot,
            "history": list(run.history) if history else [],
            "paths": sorted(run.paths),
            "outcome": run.outcome,
        }

    def _do_abort(self, run: Record) -> None:
        self._end(run, "the run was closed before it finished")

    async def _do_keep(self, run: Record) -> None:
        """Wait for the run's tasks to arrive, and make them independent of their client."""

        def keys() -> list[str]:
            return [task_key(run.id, site) for site in run.tasks]

        await run.until(lambda: all(key in self._scheduler.tasks for key in keys()))
        self._scheduler.client_desires_keys(keys=keys(), client="fire-and-forget")
        run.submitted = True

    def _do_attach(self, run: Record, holder: str) -> dict[str, Any]:
        run.holders[holder] += 1
        if run.ended:
            self._directory.publish(topic(run.id, NEWS), ENDED)
        return {"blueprint": run.blueprint, "snapshot": run.snapshot}

    def _do_release(self, run: Record, holder: str) -> None:
        run.holders -= Counter([holder])
        self._tidy()

    # Asked by tasks

    def _do_check_in(self, run: Record, site: int | None) -> dict[str, Any] | None:
        if run.outcome or not (task := run.tasks.get(site)):
            return None
        task.incarnation += 1
        welcome = {"incarnation": task.incarnation, "blueprint": run.blueprint}
        if site is None:
            welcome |= {"snapshot": run.snapshot, "sites": run.sites}
        return welcome

    def _do_check_out(self, run: Record, path: str) -> None:
        run.paths.add(path)

    def _do_commit(
        self,
        run: Record,
        snapshot: bytes | None,
        summaries: list[bytes],
        served: dict[str, int],
        final: bool,
        figures: dict[str, float],
    ) -> dict[str, Any] | None:
        """Returns what is asked of the coordinator, or None if it should end."""
        if run.outcome:
            return None
        run.snapshot = snapshot or run.snapshot
        run.history.extend(summaries)
        run.served, run.figures = served, figures
        run.notify()
        if final:
            self._end(run, None)
        return {"asked": dict(run.asked), "steps": run.steps}

    def _do_fail(
        self,
        run: Record,
        site: int | None,
        incarnation: int,
        what: str,
        cause: bytes,
        answers: bool,
    ) -> None:
        if (task := run.tasks.get(site)) is None or task.incarnation != incarnation:
            return
        if not answers:
            self._end(run, f"{task.name} failed: {what}", cause)
        elif not run.failure:  # a last round keeps what was learnt so far
            run.failure = (f"{task.name} failed: {what}", cause)
            run.asked["stop"] += 1
            self._directory.publish(topic(run.id, ORDERS), b"")
            asyncio.get_running_loop().call_later(_GRACE_SECONDS, self._end, run, None)

    # Dask's events

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        if (task := self._tasks.get(key)) is None:
            return
        if finish not in ("memory", "erred", "forgotten"):
            task.run.notify()
            return
        if finish == "erred":
            text = self._scheduler.tasks[key].exception_text
            self._end(task.run, f"{task.name} failed: {text}")
        elif finish == "forgotten":
            self._end(task.run, f"the task of {task.name} was cancelled")
        self._drop(task)

    def remove_worker(self, scheduler: Any, worker: str, **kwargs: Any) -> None:
        for task in [task for task in self._tasks.values() if task.worker == worker]:
            self._end(task.run, f"{task.name} was lost: its worker {worker} died")
            self._drop(task)

    def remove_client(self, scheduler: Any, client: str) -> None:
        for run in list(self.runs.values()):
            del run.holders[client]
            if run.owner == client and not (run.detached and run.submitted):
                self._end(run, "the client that started the run has gone")
        self._tidy()

    # Steps

    def _place(self, run: Record, resources: dict[str, float], wish: str | None = None) -> str:
        allowed = [
            worker
            for worker in self._scheduler.running
            if run.workers is None or any(is_named(worker, name) for name in run.workers)
        ]
        sites_on = _sites_by_worker(run.tasks.values())
        others = _sites_by_worker(task for task in self._tasks.values() if task.run is not run)
        return place(allowed, sites_on, sites_on + others, resources, wish)

    def _end(self, run: Record, error: str | None, cause: bytes | None = None) -> None:
        """Tell the tasks to return. The clients hear of it once they have."""
        if run.outcome:
            return
        run.outcome = run.failure or (error, cause)
        stop = wire.encode(m.Stop(sys.maxsize, 0, 0))
        self._directory.publish(topic(run.id, m.Stop.topic), stop)
        self._directory.publish(topic(run.id, ORDERS), b"")
        self._timers[run.id] = asyncio.get_running_loop().call_later(
            _GRACE_SECONDS, self._announce_end, run
        )

    def _drop(self, task: Task) -> None:
        run = task.run
        self._tasks.pop(task_key(run.id, task.site), None)
        run.tasks.pop(task.site, None)
        if run.outcome and not run.tasks:
            self._announce_end(run)

    def _announce_end(self, run: Record) -> None:
        if run.ended:
            return
        run.ended = True
        self._timers.pop(run.id).cancel()
        for task in list(run.tasks.values()):
            self._drop(task)
        run.notify()
        self._directory.publish(topic(run.id, NEWS), ENDED)
        self._tidy()

    def _tidy(self) -> None:
        """Forget the ended runs that nobody waits for, except the latest detached ones."""
        over = [run for run in self.runs.values() if run.ended and not run.holders]
        kept = [run for run in over if run.detached][-_KEPT_RUNS:]
        for run in over:
            if run not in kept:
                del self.runs[run.id]


def _sites_by_worker(tasks: Iterable[Task]) -> Counter[str]:
    return Counter(task.worker for task in tasks if task.site is not None)
