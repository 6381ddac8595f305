"""Keeping a run's tasks alive on the scheduler, and ending them.

A task is pinned to one worker, so Dask never moves it. To restart one, the supervisor pins it to
another and has the scheduler run it again, as Dask's own shuffle does. That needs no client.
"""

from __future__ import annotations

import asyncio
import pickle
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from distributed.metrics import time

from ....cluster.errors import ClusterError
from ....protocol import messages as m
from ....protocol import wire
from ....pubsub import directory
from ....workers.sites.contact import NEWS, ORDERS, topic
from ....workers.sites.standby import stand_by
from .placement import is_named, place
from .record import Record, Task, task_key

#: News for a run's clients: it is over, or whoever feeds it should stop. Other bytes are a notice.
ENDED, STOP_FEEDING = b"ended", b"stop feeding"
#: How long the end of a run waits for a task that is stuck in a user's code.
GRACE_SECONDS = 2.0
#: An incarnation that lasts this long wasn't doomed, even if it had nothing to train on.
_HEALTHY_SECONDS = 600.0
#: A run that has lasted this long is worth keeping a spare worker ready for.
_STANDBY_SECONDS = 2.0
#: The stand-in client that wants the tasks which must outlive their own.
_KEEPER = "driftsync-runs"


class Supervisor:
    """Every method runs on the scheduler's event loop."""

    def __init__(self, scheduler: Any, on_ended: Callable[[], None]) -> None:
        self.tasks: dict[str, Task] = {}
        self._scheduler = scheduler
        self._directory = directory.install(scheduler)
        self._on_ended = on_ended
        self._calls: set[asyncio.Future[Any]] = set()
        self._timers: dict[Record, asyncio.TimerHandle] = {}

    def enrol(self, task: Task, wish: str | None) -> None:
        """Choose its first worker, or raise `ClusterError`."""
        task.worker = self._place(task, self._scheduler.running, wish)
        task.run.tasks[task.site] = task

    def watch(self, run: Record) -> None:
        self.tasks.update({task.key: task for task in run.tasks.values()})
        if run not in self._timers:
            self._inspect(run, time())

    async def keep(self, run: Record, sites: list[int | None]) -> None:
        """Wait for these tasks to arrive, and make them independent of their client."""

        def keys() -> list[str]:
            return [run.tasks[site].key for site in sites if site in run.tasks]

        await run.until(lambda: all(key in self._scheduler.tasks for key in keys()))
        self._scheduler.client_desires_keys(keys=keys(), client=_KEEPER)

    def tell(self, run: Record, name: str, message: bytes = b"") -> None:
        self._directory.publish(topic(run.id, name), message)

    def on_transition(self, task: Task, state: str) -> None:
        run = task.run
        if state == "processing":
            self._scheduler.tasks[task.key].suspicious = -1  # Dask's cap on deaths isn't ours
        elif state == "memory" and not run.outcome and task.site not in run.leaving:
            # Not from inside Dask's transition, since this may cause another.
            asyncio.get_running_loop().call_soon(self._returned, task, task.incarnation)
        elif state in ("memory", "erred", "forgotten"):
            if state == "erred":
                text = self._scheduler.tasks[task.key].exception_text
                self.end(run, f"{task.name} failed: {text}")
            elif state == "forgotten":
                self.end(run, f"the task of {task.name} was cancelled")
            self._drop(task)
        run.notify()

    def on_worker_gone(self, worker: str, retired: bool) -> None:
        for task in [task for task in self.tasks.values() if task.worker == worker]:
            self.lose(task, f"its worker {worker} {'was retired' if retired else 'died'}", retired)

    def lose(self, task: Task, cause: str, planned: bool = False) -> None:
        """End this incarnation, and start the next if there can be one."""
        run, left = task.run, task.worker
        if run.outcome:
            self._drop(task)
            return
        if task.started and time() - task.since > _HEALTHY_SECONDS:
            task.strikes = 0
        if task.site in run.leaving or (task.started and not task.replayable):
            self._give_up(task, cause if task.replayable else f"{cause}; its source can't replay")
            return
        task.incarnation, task.worker = task.incarnation + 1, None
        task.started, task.since = False, time()
        if not planned:
            task.strikes += task.site not in run.finished  # that one can make no more progress
            self._record_loss(task, cause, rows_lost=False)
        if task.strikes > run.max_restarts:
            times = f"{task.strikes} times without progress" if run.max_restarts else "once"
            self.end(run, f"{task.name} was lost {times} (see max_restarts): {cause}")
            self._drop(task)
            return
        self.tell(run, ORDERS)
        self._restart(task, avoid=left)

    def end(self, run: Record, error: str | None, cause: bytes | None = None) -> None:
        """Tell the tasks to return. The clients hear of it once they have."""
        if run.outcome:
            return
        run.outcome = run.failure or (error, cause)
        self.tell(run, m.Stop.topic, wire.encode(m.Stop(sys.maxsize, 0, 0)))
        self.tell(run, ORDERS)
        self._set_timer(run, GRACE_SECONDS, self._announce_end)
        for task in [task for task in run.tasks.values() if task.worker is None]:
            self._drop(task)

    def _returned(self, task: Task, incarnation: int) -> None:
        if task.key not in self.tasks:
            return
        if task.run.outcome or (task.started and task.incarnation == incarnation):
            self.lose(task, "it lost a link")
        else:  # it was an earlier incarnation, on the same worker
            self._reschedule(task)

    def _inspect(self, run: Record, due: float) -> None:
        """Look for what nothing announces: frozen and retiring workers, and room to restart."""
        now, period = time(), min(0.5, run.timeout / 4)
        self._set_timer(run, period, self._inspect, now + period)
        if now - due > run.timeout / 4:
            return  # it is the scheduler that has stalled, and heartbeats are still to be read
        for task in list(run.tasks.values()):
            worker = self._scheduler.workers.get(task.worker)
            if run.outcome or task.key not in self.tasks:
                continue
            if worker is None:
                self._restart(task)
            elif now - worker.last_seen > run.timeout:
                self.lose(task, f"its worker {task.worker} was silent for {run.timeout:g} s")
            elif worker.status.name == "closing_gracefully" and task.replayable:
                self.lose(task, f"its worker {task.worker} was retired", planned=True)
            else:
                self._reschedule(task)
        if run.max_restarts and run.figures.get("seconds", 0) > _STANDBY_SECONDS:
            self._ready_a_spare(run)

    def _ready_a_spare(self, run: Record) -> None:
        """Have the worker that a lost site would go to load its code, if that worker is free."""
        try:
            spare = self._place(Task(run, -1, "a spare"), self._scheduler.running, None)
        except ClusterError:
            return
        if spare == run.standby or any(task.worker == spare for task in self.tasks.values()):
            return
        run.standby = spare
        call = {"function": pickle.dumps(stand_by), "args": pickle.dumps((run.plan,))}
        # Whatever fails here fails again, and is reported, if a site does start there.
        sending = self._scheduler.broadcast(
            msg={"op": "run", **call}, workers=[spare], on_error="ignore"
        )
        self._calls.add(future := asyncio.ensure_future(sending))
        future.add_done_callback(self._calls.discard)

    def _restart(self, task: Task, avoid: str | None = None) -> None:
        run, now = task.run, time()
        awake = [w for w in self._scheduler.running if now - w.last_seen < run.timeout * 0.75]
        try:
            task.worker = self._place(task, awake, task.pin, avoid)
        except ClusterError as error:
            if now - task.since <= run.timeout:
                return
            if task.pin:
                self._give_up(task, f"its worker {task.pin!r} didn't come back")
            else:
                self.end(run, f"{task.name} found no worker for {run.timeout:g} s: {error}")
        else:
            self._reschedule(task)

    def _reschedule(self, task: Task) -> None:
        """Have Dask run the task on its worker, unless it is doing so."""
        state = self._scheduler.tasks.get(task.key)
        if state is None or task.worker is None:
            return
        if state.worker_restrictions != {task.worker} or (
            state.state == "memory" and not task.started
        ):
            self._scheduler.set_restrictions({task.key: [task.worker]})
            self._scheduler.transitions({task.key: "released"}, f"driftsync-restart-{time()}")

    def _give_up(self, task: Task, cause: str) -> None:
        run = task.run
        assert task.site is not None
        removed = task.site in run.leaving
        if not removed:
            run.leaving.append(task.site)
        lost = task.site not in run.finished and not (removed and task.replayable)
        self._record_loss(task, cause, lost)
        self._drop(task)
        self.tell(run, ORDERS)

    def _record_loss(self, task: Task, cause: str, rows_lost: bool) -> None:
        if task.site is not None:
            task.run.lost.append([task.site, cause, rows_lost])
        self.tell(task.run, NEWS, f"{task.name} was lost: {cause}".encode())

    def _place(
        self, task: Task, workers: Iterable[Any], wish: str | None, avoid: str | None = None
    ) -> str:
        run = task.run
        allowed = [
            worker
            for worker in workers
            if run.workers is None or any(is_named(worker, name) for name in run.workers)
        ]
        sites_on = _sites_by_worker(run.tasks.values())
        sites = sites_on + _sites_by_worker(t for t in self.tasks.values() if t.run is not run)
        coordinating = {t.worker for t in self.tasks.values() if t.site is None and t.worker}
        busy = sites + sites + Counter(coordinating)  # coordinators only break ties
        busy[avoid or ""] += sys.maxsize
        return place(allowed, sites_on, busy, {} if task.site is None else run.resources, wish)

    def _drop(self, task: Task) -> None:
        run = task.run
        self.tasks.pop(task.key, None)
        run.tasks.pop(task.site, None)
        if run.outcome and not run.tasks:
            self._announce_end(run)

    def _announce_end(self, run: Record) -> None:
        if run.ended:
            return
        run.ended = True
        self._timers.pop(run).cancel()
        for task in list(run.tasks.values()):
            self._drop(task)
        if _KEEPER in self._scheduler.clients:
            keys = [task_key(run.id, site) for site in (None, *run.names)]
            asyncio.get_running_loop().call_soon(
                self._scheduler.client_releases_keys, keys, _KEEPER, f"driftsync-end-{time()}"
            )
        run.notify()
        self.tell(run, NEWS, ENDED)
        self._on_ended()

    def _set_timer(self, run: Record, delay: float, call: Callable[..., None], *more: Any) -> None:
        if run in self._timers:
            self._timers[run].cancel()
        self._timers[run] = asyncio.get_running_loop().call_later(delay, call, run, *more)


def _sites_by_worker(tasks: Iterable[Task]) -> Counter[str]:
    return Counter(task.worker for task in tasks if task.site is not None and task.worker)
