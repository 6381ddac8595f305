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
from typing import Any, NamedTuple

from distributed.metrics import time

from ..common.parameters import parameter, spell
from ..common.pickling import PackedError
from ..common.stash import Stash
from ..pubsub import directory
from .demand import Demand, worker_patience
from .errors import ClusterError
from .handover import Handovers
from .member import CHANGES, STOP, topic
from .parcels import Parcel, ParcelOffice
from .placement import Placer
from .restarts import RestartLimit
from .task import NOWHERE, Task
from .worker_pool import DIED, RETIRED, SHUT_DOWN, Departure, WorkerPool

#: How long the end of a group waits for a task that is stuck in a user's code.
GRACE_SECONDS = 2.0
#: An incarnation that lasts this long wasn't doomed, even if it had no progress to make.
_HEALTHY_SECONDS = 600.0
#: How long a task waits to start before something is done about it.
_SETTLE_SECONDS = 2.0
#: How long the last word on a task waits for its worker's nanny to say why that died.
_VERDICT_SECONDS = 0.25
#: Dask keeps a task while some client wants it. This made-up one wants detached tasks.
_OWNER_OF_DETACHED = "driftsync-groups"


class Outcome(NamedTuple):
    """How a group ended. Both fields are None if all went well."""

    message: str | None = None
    error: PackedError | None = None


_SUCCESS = Outcome()


class TaskGroup(ParcelOffice):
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
        super().__init__()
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
        self._kept: list[str] = []
        #: What tasks have handed over, by their keys, until the client takes it.
        self._states: dict[str, Stash] = {}
        #: The tasks that have long been waiting to start.
        self._waiting: set[str] = set()

    def open(
        self,
        pool: WorkerPool,
        demand: Demand,
        owner: str,
        every_task: dict[str, Task],
        tidy: Callable[[], None],
    ) -> None:
        """Begin to work on the scheduler."""
        self.scheduler, self.pool, self.every_task = pool.scheduler, pool, every_task
        self.placer = Placer(
            pool, self.tasks, self.peers, every_task, self.timeout, self._nanny_seconds
        )
        self.handovers = Handovers(self)
        self._demand, self._owner, self._tidy = demand, owner, tidy
        self._directory = directory.install(self.scheduler)
        self._changed = asyncio.Event()
        self.holders[owner] += 1
        self._timer = asyncio.get_running_loop().call_soon(self._inspect, time())
        self.log_event("start")

    # What a subclass may say

    def start_data(self, task: Task) -> Any:
        """What a task needs when it starts, or starts again."""

    def peers(self) -> Collection[Task]:
        """The tasks that are to be spread evenly over the workers."""
        return self.tasks.values()

    def check_beside(self, other: TaskGroup) -> None:
        """Raise if this group can't be opened while the other is there."""

    async def save_work(self) -> None:
        """Tasks are about to be moved. Return once that would lose nothing."""

    def warn(self, text: str) -> None:
        """Tell the user something."""

    def on_explained(self, worker: Departure) -> None:
        """A nanny has said why its worker died. The worker's tasks may have been lost already."""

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

    def add(self, tasks: list[Task], replacing: bool = False, is_full: bool = False) -> list[Task]:
        """Choose a worker for each task, or raise `ClusterError`. The client then submits them.

        A task waits for a worker if it is ``replacing`` a lost one and there is none for now, or
        if an adaptive cluster may yet make room for it. One that ``is_full`` is at its maximum.
        """
        try:
            for task in tasks:
                task.since, task.incarnation = time(), task.incarnation + replacing
                self.tasks[task.key] = self.every_task[task.key] = task
                try:
                    if not replacing:
                        self._assign(task, self.placer.choose(task))
                    elif self.placer.matching(task) and not self.placer.awaits_nanny(task):
                        self._place(task)
                except ClusterError:
                    if task.pinned or not self.expects_workers() or (is_full and not replacing):
                        raise
        except ClusterError:
            for task in tasks:
                self._drop(task)
            raise
        self._demand.withdraw(self._owner)
        return tasks

    def expects_workers(self) -> bool:
        return self._demand.is_adaptive

    def check_in(self, key: str, worker_id: str) -> tuple[Task, Any] | None:
        """The task and its `start_data`, or None for a copy that Dask has run by mistake."""
        task = self.tasks.get(key)
        if self.outcome or task is None or task.started or task.worker_id != worker_id:
            return None
        task.started, task.since = True, time()
        self._waiting.discard(key)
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

    def worker_leaving(self, worker: Departure) -> None:
        """Move the tasks that can go. The others stay, since a retirement may be called off."""
        for task in self._tasks_on(worker):
            if task.restartable or not task.started or worker.fate == SHUT_DOWN:
                self._lose_with(task, task.incarnation, worker)

    def worker_left(self, worker: Departure) -> None:
        for task in self._tasks_on(worker):
            self.placer.note_death(worker.id)
            if task.key in self.scheduler.tasks:  # a new worker may take over the address
                self.scheduler.set_restrictions({task.key: [NOWHERE]})
            is_last = not task.restartable or not self.restarts.has_room(task.key)
            if is_last and worker.has_nanny and worker.fate == DIED:
                later = asyncio.get_running_loop().call_later
                later(_VERDICT_SECONDS, self._lose_with, task, task.incarnation, worker)
            else:
                self._lose_with(task, task.incarnation, worker)

    def _lose_with(self, task: Task, incarnation: int, worker: Departure) -> None:
        if task.key in self.tasks and task.incarnation == incarnation:
            worker = self.pool.latest(worker)
            # A worker also shuts down when it can't load a task, and would do so again and again.
            planned = worker.is_planned and (task.started or worker.fate == RETIRED)
            task.fate = worker.fate
            self.lose(task, f"its worker {worker.address} {worker.fate}", planned)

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
            self.lose(task, task.moving or "it lost a link", planned=bool(task.moving))
        elif task.worker is None:  # its result would keep Dask from retiring the last worker
            self._release(task, NOWHERE)
        else:  # it was an earlier incarnation, on the same worker
            self._reschedule(task)

    def _inspect(self, due: float) -> None:
        """Look for what nothing announces: frozen workers, tasks that wait, and an uneven load."""
        now, period = time(), min(0.5, self.timeout / 4)
        self._set_timer(period, self._inspect, now + period)
        if now - due > self.timeout / 4:
            return  # it is the scheduler that has stalled, and heartbeats are still to be read
        for task in list(self.tasks.values()):
            worker = self.scheduler.workers.get(task.worker)
            if self.outcome or task.key not in self.tasks:
                continue
            if task.worker is None:
                self._restart(task)
            elif worker is None or worker.server_id != task.worker_id:
                continue  # `worker_left` is about to lose it
            elif now - worker.last_seen > self.timeout:
                self.lose(task, f"its worker {task.worker} was silent for {self.timeout:g} s")
            elif not task.started and now - task.since > _SETTLE_SECONDS:
                self._help_to_start(task, worker)
            else:
                self._reschedule(task)
        if not self.outcome:
            self.drop_abandoned_parcels()
            self.handovers.spread_load(self._demand.is_adaptive)
            self.on_inspected()

    def _help_to_start(self, task: Task, worker: Any) -> None:
        """Take a task from a worker that can't start it, or else say what it is waiting for."""
        hindrance = self.placer.hindrance(worker, task)
        if hindrance and (ready := self.placer.ready_workers(task)):
            self._assign(task, self.placer.choose(task, ready))
            self._tell_client(task)
        elif time() - task.since > worker_patience():
            cause = f"its worker {task.worker} {hindrance or 'has not run it'}"
            message = f"{task.name} didn't start in {worker_patience():g} s: {cause}"
            self.on_failed(task, Outcome(message), False)
        elif hindrance:
            self._tell_of_wait(task, f"its worker {task.worker} {hindrance}")
        self._reschedule(task)

    def _tasks_on(self, worker: Departure) -> list[Task]:
        return [task for task in self.tasks.values() if task.worker_id == worker.id]

    # What a task hands over

    def keep_state(self, key: str, state: Parcel) -> None:
        self._states[key] = self.accept(state)

    def take_state(self, key: str) -> Parcel | None:
        return self.hand_out(self._states.pop(key)) if key in self._states else None

    # Replacing

    def lose(self, task: Task, cause: str, planned: bool = False) -> None:
        """End this incarnation, and start the next if there can be one."""
        if self.outcome:
            self._drop(task)
            return
        task.has_moved, task.moving = planned, None
        if task.leaving or (task.started and not task.restartable):
            self._give_up(task, cause)
            return
        if task.started and time() - task.since > _HEALTHY_SECONDS:
            self.restarts.note_progress(task.key)
        task.left, task.moves = None if planned else task.worker_id, task.moves + planned
        task.incarnation, task.started, task.since = task.incarnation + 1, False, time()
        task.worker = task.worker_id = None
        self.log_event("handover" if planned else "restart", task=task.name, cause=cause)
        self.on_lost(task, cause, planned)
        self.notify()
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
        if self.placer.awaits_nanny(task):
            return
        try:
            self._place(task)
        except ClusterError as error:
            is_coming = self.expects_workers() and not task.pinned
            patience = worker_patience() if is_coming else self.timeout
            if (waited := time() - task.since) <= patience:
                if waited > _SETTLE_SECONDS:
                    self._tell_of_wait(task, str(error))
            elif task.pinned:
                self._give_up(task, f"its worker {task.home!r} didn't come back")
            else:
                message = f"{task.name} found no worker for {patience:g} s: {error}"
                self.on_failed(task, Outcome(message), False)

    def _place(self, task: Task) -> None:
        """Give the task a worker, once that one is known to have this version."""
        if self.pool.is_checked(worker := self.placer.choose(task)):
            self._assign(task, worker)
            self._tell_client(task)
            self._reschedule(task)

    def _assign(self, task: Task, worker: Any) -> None:
        task.worker, task.worker_id, task.since = worker.address, worker.server_id, time()

    def _reschedule(self, task: Task) -> None:
        """Have Dask run the task on its worker, unless it is doing so."""
        state, worker = self.scheduler.tasks.get(task.key), self.scheduler.workers.get(task.worker)
        if not (state and worker and worker.server_id == task.worker_id and task.key in self.tasks):
            return
        if state.worker_restrictions != {task.worker} or (
            state.state == "memory" and not task.started
        ):
            self._release(task, worker.address)

    def _release(self, task: Task, address: str) -> None:
        """Have Dask run the task again, once a worker is at this address."""
        self.scheduler.set_restrictions({task.key: [address]})
        self.scheduler.transitions({task.key: "released"}, f"driftsync-restart-{time()}")

    def _give_up(self, task: Task, cause: str) -> None:
        task.loss = cause
        self.log_event("handover" if task.has_moved else "loss", task=task.name, cause=cause)
        self._drop(task)
        if task.has_moved and self._owner in self.scheduler.clients:  # or its result would stay
            self.scheduler.client_releases_keys([task.key], self._owner, f"driftsync-move-{time()}")
        self.notify()
        self._tell_client(task)
        self.on_given_up(task, cause)

    # Stopping

    def dismiss(self, key: str, hung: bool) -> None:
        """Forget a task that its client has given up."""
        if task := self.tasks.get(key):
            self.placer.hung += [task] if hung else []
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
            if task.has_moved and not task.started:  # nothing else would tell of it
                self._give_up(task, "it was on its way to another worker")
            elif not task.started:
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
        self._waiting.discard(task.key)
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
        self.log_event("end", failure=self.outcome and self.outcome.message)
        self.on_ended()
        self._tidy()

    # Telling and waiting

    def publish(self, name: str, message: bytes = b"") -> None:
        self._directory.publish(topic(self.id, name), message)

    def log_event(self, what: str, plotted: bool = True, **fields: Any) -> None:
        """Add to Dask's events. The dashboard plots those of the topic "all"."""
        event = {"action": f"driftsync-{what}", self.noun: self.id, **fields}
        self.scheduler.log_event(["driftsync", "all"] if plotted else "driftsync", event)

    def notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def until(self, condition: Callable[[], bool]) -> None:
        """Wait until the condition holds at a `notify`, or the group has ended."""
        while not (self.ended or condition()):
            await self._changed.wait()

    def _tell_of_wait(self, task: Task, cause: str) -> None:
        """Tasks that wait together mostly do so for one reason, so the first speaks for all."""
        if not self._waiting:
            self.warn(f"{task.name} is waiting to start: {cause}")
        self._waiting.add(task.key)

    def _tell_client(self, task: Task) -> None:
        self.publish(CHANGES, pickle.dumps(task))

    def _set_timer(self, delay: float, call: Callable[..., None], *arguments: Any) -> None:
        self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(delay, call, *arguments)
