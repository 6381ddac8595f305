"""`TaskGroup`: placing, watching, replacing and stopping long-lived tasks.

A group lives on the scheduler, which is the first to hear of a death, and outlives any worker and
any client. A task is restricted to one worker, so Dask never moves it. To restart one, the group
restricts it to another and has the scheduler run it again, as Dask's own shuffle does.
"""

from __future__ import annotations

import asyncio
import math
import pickle
from collections import Counter
from collections.abc import Callable, Collection
from functools import cache, partial
from typing import Any, NamedTuple

from distributed.metrics import time

from ..common.parameters import parameter, spell
from ..common.pickling import PackedError
from ..pubsub import directory
from .errors import ClusterError
from .member import CHANGES, STOP, topic
from .placement import choose_worker, matching_workers, resolve_names
from .restarts import RestartLimit
from .task import Task
from .versions import WorkerVersions

#: How long the end of a group waits for a task that is stuck in a user's code.
GRACE_SECONDS = 2.0
#: An incarnation that lasts this long wasn't doomed, even if it had no progress to make.
_HEALTHY_SECONDS = 600.0
#: Dask keeps a task while some client wants it. This made-up one wants detached tasks.
_OWNER_OF_DETACHED = "driftsync-groups"


class Outcome(NamedTuple):
    """How a group ended. Both fields are None if all went well."""

    message: str | None = None
    error: PackedError | None = None


_SUCCESS = Outcome()


class TaskGroup:
    """The long-lived tasks of one job. A client makes it, and `GroupClient.open` sends it off.

    From then on every method runs on the scheduler's event loop, and clients and tasks call the
    public ones through `member.ask`. A subclass says what a replacement needs, in `start_data`, and
    may react to the ``on_*`` events.

    Parameters
    ----------
    timeout
        How long a worker may be silent, and how long a lost task waits for another.
    nanny_seconds
        How long a replacement waits for a dead worker's nanny, rather than crowd the survivors.
    """

    #: What messages call it.
    noun = "job"

    def __init__(
        self,
        group_id: str,
        *,
        timeout: float = math.inf,
        max_restarts: float = math.inf,
        nanny_seconds: float = 0.0,
    ) -> None:
        self.id = group_id
        self.timeout = timeout
        self.restarts = RestartLimit(max_restarts)
        #: The tasks that are running, or are to run again, by key.
        self.tasks: dict[str, Task] = {}
        #: The clients that will want to know how it ended.
        self.holders: Counter[str] = Counter()
        self.detached = False
        #: Set once the tasks have been told to stop. ``ended`` follows when they have.
        self.outcome: Outcome | None = None
        self.ended = False
        #: Whether the work is done, and the tasks are returning in their own time.
        self.is_winding_down = False
        self._nanny_seconds = nanny_seconds
        #: The workers with a nanny at the last placement, and until when they are waited for.
        self._nannied: set[str] = set()
        self._nanny_deadline = 0.0
        #: Tasks that were given up, but whose threads may hang on their workers for ever.
        self._hung: list[Task] = []
        self._kept: list[str] = []

    def open(
        self,
        scheduler: Any,
        owner: str,
        verified: set[str],
        every_task: dict[str, Task],
        tidy: Callable[[], None],
    ) -> None:
        """Begin to work on the scheduler. The ``owner`` has checked the ``verified`` workers."""
        self.scheduler, self.every_task = scheduler, every_task
        self.versions = WorkerVersions(scheduler, verified)
        self._resolve = cache(partial(resolve_names, scheduler))
        self._owner, self._tidy = owner, tidy
        self._directory = directory.install(scheduler)
        self._changed = asyncio.Event()
        self.holders[owner] += 1
        self._timer = asyncio.get_running_loop().call_soon(self._inspect, time())

    # What a subclass may say

    def start_data(self, task: Task) -> Any:
        """What a task needs when it starts, or starts again."""

    def peers(self) -> Collection[Task]:
        """The tasks that are to be spread evenly over the workers."""
        return self.tasks.values()

    def on_lost(self, task: Task, cause: str, planned: bool) -> None:
        """An incarnation has ended, and the next is about to start."""

    def on_given_up(self, task: Task, cause: str) -> None:
        """A task is gone, and won't be replaced."""

    def on_failed(self, task: Task, outcome: Outcome, running: bool) -> None:
        """A task has raised, was cancelled, or is past a limit. It may still be ``running``."""
        task.error = outcome.error
        self._give_up(task, spell(str(outcome.message)))

    def on_ending(self) -> None:
        self.publish(STOP)

    def on_ended(self) -> None:
        """Every task has returned, or has had `GRACE_SECONDS` to."""

    def on_inspected(self) -> None:
        """Called about twice a second."""

    # Placing and starting

    def add(self, tasks: list[Task], replacing: bool = False) -> list[Task]:
        """Choose a worker for each task, or raise `ClusterError`. The client then submits them.

        Tasks that are ``replacing`` lost ones wait for a worker, if there is none for now.
        """
        try:
            for task in tasks:
                task.since = time()
                self.tasks[task.key] = self.every_task[task.key] = task
                if not replacing:
                    task.worker = self.choose_worker(task)
                elif self._matching(task) and not self._awaits_nanny(task):
                    self._move(task)
        except ClusterError:
            for task in tasks:
                self._drop(task)
            raise
        return tasks

    def choose_worker(self, task: Task) -> str:
        now, workers = time(), self._matching(task)
        if task.incarnation > 1:  # a worker that is nearly out of time is no place to go
            workers = [worker for worker in workers if now - worker.last_seen < self.timeout * 0.75]
        usable = [worker for worker in workers if not self.versions.fault(worker)]
        if workers and not usable:
            raise ClusterError(self.versions.fault(workers[0]))
        own = [*self.tasks.values(), *self._hung]
        shunned = [task.left, *(other.worker for other in self._hung)]
        chosen = choose_worker(task, usable, own, self.peers(), self.every_task.values(), shunned)
        self._nannied = {worker.address for worker in workers if worker.nanny}
        return chosen

    def _matching(self, task: Task) -> list[Any]:
        names = self._resolve(task.placement.workers)
        return matching_workers(self.scheduler, names, task.placement.resources)

    def check_in(self, key: str, worker: str) -> tuple[Task, Any] | None:
        """The task and its `start_data`, or None for a copy that Dask has run by mistake."""
        task = self.tasks.get(key)
        if self.outcome or task is None or task.started or task.worker != worker:
            return None
        task.started, task.since = True, time()
        self._tell_client(task)
        return task, self.start_data(task)

    async def keep(self, keys: list[str]) -> None:
        """Wait for these tasks to arrive, and make them independent of their client."""
        await self.until(lambda: self.tasks.keys() & keys <= self.scheduler.tasks.keys())
        keys = [key for key in keys if key in self.tasks]
        self._kept += keys
        self.scheduler.client_desires_keys(keys=keys, client=_OWNER_OF_DETACHED)

    async def detach(self) -> None:
        await self.keep(list(self.tasks))
        self.detached = True

    # Watching: every way in which a task can be lost

    def task_changed(self, task: Task, state: str) -> None:
        # Nothing here may cause a transition inside Dask's own, hence `call_soon`.
        call_soon = asyncio.get_running_loop().call_soon
        if state == "processing":
            self.scheduler.tasks[task.key].suspicious = -1  # Dask's cap on deaths isn't ours
        elif state == "no-worker":  # it was placed while it was on its way
            call_soon(self._reschedule, task)
        elif state == "memory" and not (self.outcome or task.leaving):
            call_soon(self._returned, task, task.incarnation)
        elif state in ("memory", "erred", "forgotten"):
            if state == "erred":
                text = self.scheduler.tasks[task.key].exception_text
                error = PackedError(text, text, None)
                self.on_failed(task, Outcome(f"{task.name} failed: {text}", error), False)
            elif state == "forgotten":
                self.on_failed(task, Outcome(f"the task of {task.name} was cancelled"), False)
            self._drop(task)
        self.notify()

    def worker_left(self, worker: str, retired: bool) -> None:
        for task in [task for task in self.tasks.values() if task.worker == worker]:
            if worker in self._nannied:
                self._nanny_deadline = time() + self._nanny_seconds
            self.lose(task, f"its worker {worker} {'was retired' if retired else 'died'}", retired)

    def report_loss(self, key: str, incarnation: int, cause: str) -> None:
        if task := self.current(key, incarnation):
            self.lose(task, cause)

    def report_failure(self, key: str, incarnation: int, error: PackedError, running: bool) -> None:
        if task := self.current(key, incarnation):
            self.on_failed(task, Outcome(f"{task.name} failed: {error.summary}", error), running)

    def current(self, key: str, incarnation: int) -> Task | None:
        """The task, if the group goes on and this incarnation still has a part in it."""
        task = self.tasks.get(key)
        return task if task and task.incarnation == incarnation and not self.outcome else None

    def _returned(self, task: Task, incarnation: int) -> None:
        if task.key not in self.tasks:
            return
        if self.outcome or (task.started and task.incarnation == incarnation):
            self.lose(task, "it lost a link")
        else:  # it was an earlier incarnation, on the same worker
            self._reschedule(task)

    def _inspect(self, due: float) -> None:
        """Look for what nothing announces: frozen and retiring workers, and room to restart."""
        now, period = time(), min(0.5, self.timeout / 4)
        self._set_timer(period, self._inspect, now + period)
        if now - due > self.timeout / 4:
            return  # it is the scheduler that has stalled, and heartbeats are still to be read
        for task in list(self.tasks.values()):
            worker = self.scheduler.workers.get(task.worker)
            if self.outcome or task.key not in self.tasks:
                continue
            if worker is None:
                self._restart(task)
            elif now - worker.last_seen > self.timeout:
                self.lose(task, f"its worker {task.worker} was silent for {self.timeout:g} s")
            elif worker.status.name == "closing_gracefully" and task.restartable:
                self.lose(task, f"its worker {task.worker} was retired", planned=True)
            else:
                self._reschedule(task)
        if not self.outcome:
            self.on_inspected()

    # Replacing

    def lose(self, task: Task, cause: str, planned: bool = False) -> None:
        """End this incarnation, and start the next if there can be one."""
        if self.outcome:
            self._drop(task)
            return
        if task.leaving or (task.started and not task.restartable):
            self._give_up(task, cause)
            return
        if task.started and time() - task.since > _HEALTHY_SECONDS:
            self.restarts.note_progress(task.key)
        task.left, task.worker = task.worker, None
        task.incarnation, task.started, task.since = task.incarnation + 1, False, time()
        self.on_lost(task, cause, planned)
        if planned or task.finished or self.restarts.allow([task.key]):
            self._restart(task)
            return
        most = self.restarts.most
        times = f"{most + 1} times without progress" if most else "once"
        message = f"{task.name} was lost {times} (see {parameter('max_restarts')}): {cause}"
        self.on_failed(task, Outcome(message), False)

    def place_waiting(self) -> None:
        for task in list(self.tasks.values()):
            if task.worker is None and task.key in self.tasks:
                self._restart(task)

    def _restart(self, task: Task) -> None:
        if self._awaits_nanny(task):
            return
        try:
            self._move(task)
        except ClusterError as error:
            if time() - task.since <= self.timeout:
                return
            if task.pinned:
                self._give_up(task, f"its worker {task.home!r} didn't come back")
            else:
                message = f"{task.name} found no worker for {self.timeout:g} s: {error}"
                self.on_failed(task, Outcome(message), False)

    def _move(self, task: Task) -> None:
        """Give the task a worker, once that one is known to have this version."""
        if self.versions.is_checked(worker := self.choose_worker(task), self.place_waiting):
            task.worker = worker
            self._tell_client(task)
            self._reschedule(task)

    def _awaits_nanny(self, task: Task) -> bool:
        if time() >= self._nanny_deadline:
            return False
        return sum(1 for worker in self._matching(task) if worker.nanny) < len(self._nannied)

    def _reschedule(self, task: Task) -> None:
        """Have Dask run the task on its worker, unless it is doing so."""
        state = self.scheduler.tasks.get(task.key)
        if state is None or task.worker is None or task.key not in self.tasks:
            return
        if state.worker_restrictions != {task.worker} or (
            state.state == "memory" and not task.started
        ):
            self.scheduler.set_restrictions({task.key: [task.worker]})
            self.scheduler.transitions({task.key: "released"}, f"driftsync-restart-{time()}")

    def _give_up(self, task: Task, cause: str) -> None:
        task.loss = cause
        self._drop(task)
        self._tell_client(task)
        self.on_given_up(task, cause)

    # Stopping

    def dismiss(self, key: str, hung: bool) -> None:
        """Forget a task that its client has given up."""
        if task := self.tasks.get(key):
            self._hung += [task] if hung else []
            self._drop(task)

    def end(self, outcome: Outcome = _SUCCESS) -> None:
        """Tell the tasks to return."""
        if self.outcome:
            return
        self.outcome = outcome
        self.on_ending()
        self._set_timer(GRACE_SECONDS, self._finish)
        for task in [task for task in self.tasks.values() if task.worker is None]:
            self._drop(task)
        if not self.tasks:  # it may never have had any
            self._finish()

    def wind_down(self) -> None:
        """Replace no task from now on, and end once all have returned, however long that takes."""
        self.is_winding_down = True
        for task in list(self.tasks.values()):
            task.leaving = True
            if not task.started:
                self._drop(task)

    def abandon(self, why: str = "") -> None:
        """End the group because its owner has closed it or gone, unless it is detached."""
        if not self.detached:
            self.end(Outcome(why or f"the {self.noun} was closed before it finished"))

    def release(self, holder: str) -> None:
        self.holders -= Counter([holder])
        self._tidy()

    def client_left(self, client: str) -> None:
        del self.holders[client]
        if client == self._owner:
            self.abandon(f"the client that started the {self.noun} has gone")

    def _drop(self, task: Task) -> None:
        self.every_task.pop(task.key, None)
        self.tasks.pop(task.key, None)
        if self.outcome and not self.tasks:
            self._finish()
        elif self.is_winding_down and not self.tasks:
            self.end()

    def _finish(self) -> None:
        if self.ended:
            return
        self.ended = True
        self._timer.cancel()
        for task in list(self.tasks.values()):
            self._drop(task)
        if self._kept:
            release, stimulus = self.scheduler.client_releases_keys, f"driftsync-end-{time()}"
            asyncio.get_running_loop().call_soon(release, self._kept, _OWNER_OF_DETACHED, stimulus)
        self.notify()
        self.on_ended()
        self._tidy()

    # Telling and waiting

    def publish(self, name: str, message: bytes = b"") -> None:
        self._directory.publish(topic(self.id, name), message)

    def notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def until(self, condition: Callable[[], bool]) -> None:
        """Wait until the condition holds at a `notify`, or the group has ended."""
        while not (self.ended or condition()):
            await self._changed.wait()

    def _tell_client(self, task: Task) -> None:
        self.publish(CHANGES, pickle.dumps(task))

    def _set_timer(self, delay: float, call: Callable[..., None], *arguments: Any) -> None:
        self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(delay, call, *arguments)
