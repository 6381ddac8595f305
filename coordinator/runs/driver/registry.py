"""The scheduler plugin that knows every run: its tasks, its last commit, and how it ended.

It outlives any worker and any client, so it is where they meet.
"""

from __future__ import annotations

import asyncio
import inspect
from collections import Counter
from collections.abc import Sequence
from typing import Any

from distributed.diagnostics.plugin import SchedulerPlugin
from distributed.metrics import time

from ....workers.sites.contact import HANDLER, NEWS, ORDERS
from ..base.errors import FIXED_SITES
from .record import Record, Task
from .supervisor import ENDED, GRACE_SECONDS, STOP_FEEDING, Supervisor

_KEPT_RUNS = 10


class Registry(SchedulerPlugin):
    """Every method runs on the scheduler's event loop. Those named ``_do_*`` answer `ask`."""

    name = "driftsync-runs"
    idempotent = True

    def start(self, scheduler: Any) -> None:
        self.runs: dict[str, Record] = {}
        self._supervisor = Supervisor(scheduler, self._tidy)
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

    def _open(self, run_id: str, sites: list[dict[str, Any]], **fields: Any) -> list[str | None]:
        """Returns the workers to start on: one for each site, then the coordinator's."""
        run = Record(run_id, **fields)
        for site in sorted(sites, key=lambda site: site["wish"] is None):
            self._enrol(run, **site)
        self._supervisor.enrol(Task(run, None, "the coordinator"), None)
        self.runs[run_id] = run
        self._supervisor.watch(run)
        return [run.tasks[site].worker for site in (*(site["site"] for site in sites), None)]

    def _enrol(
        self, run: Record, site: int, name: str, wish: str | None, pinned: bool, replayable: bool
    ) -> None:
        self._supervisor.enrol(Task(run, site, name, wish if pinned else None, replayable), wish)
        run.names[site] = name

    async def _do_keep(self, run: Record) -> None:
        await self._supervisor.keep(run, list(run.tasks))
        run.submitted = True

    def _do_add_site(self, run: Record, **fields: Any) -> dict[str, Any] | None:
        if run.fed:
            raise RuntimeError(FIXED_SITES)
        if run.outcome:
            return None
        site = max(run.names) + 1
        self._enrol(run, **{**fields, "site": site, "name": f"site {site}"})
        self._supervisor.watch(run)
        self._supervisor.tell(run, ORDERS)
        return {"site": site, "worker": run.tasks[site].worker, "resources": run.resources}

    async def _do_await_site(self, run: Record, site: int) -> bool:
        """Whether the new site got into the run."""
        await self._supervisor.keep(run, [site])
        await run.until(lambda: site in run.present or site in run.finished)
        return site in run.present or site in run.finished

    async def _do_remove_site(self, run: Record, site: int) -> None:
        if run.fed:
            raise RuntimeError(FIXED_SITES)
        if site not in run.names:
            raise ValueError(f"the run has no site {site!r}; it has {sorted(run.names)}")
        if site not in run.leaving:
            run.leaving.append(site)
        self._supervisor.tell(run, ORDERS)
        await run.until(lambda: site in run.finished and site not in run.present)

    async def _do_request(self, run: Record, kind: str, steps: Sequence[int] = ()) -> None:
        """Pass a request to the coordinator, and unless it is "stop", wait until it is served."""
        if kind == "stop" and run.fed:  # it ends when it has trained on what its client holds
            self._supervisor.tell(run, NEWS, STOP_FEEDING)
            return
        run.asked[kind] += 1
        ticket, run.steps = run.asked[kind], max(run.steps, list(steps))
        self._supervisor.tell(run, ORDERS)
        if kind != "stop":
            await run.until(lambda: run.served.get(kind, 0) >= ticket)

    def _do_fetch(
        self, run: Record, history: bool, unless_round: int = -1
    ) -> dict[str, Any] | None:
        if run.figures.get("rounds", 0) == unless_round:
            return None
        return {
            "snapshot": run.snapshot,
            "history": list(run.history) if history else [],
            "lost": list(run.lost),
            "paths": sorted(run.paths),
            "outcome": run.outcome,
        }

    def _do_abort(self, run: Record, why: str = "the run was closed before it finished") -> None:
        self._supervisor.end(run, why)

    def _do_attach(self, run: Record, holder: str) -> dict[str, Any]:
        run.holders[holder] += 1
        if run.ended:
            self._supervisor.tell(run, NEWS, ENDED)
        return {"plan": run.plan, "snapshot": run.snapshot}

    def _do_release(self, run: Record, holder: str) -> None:
        run.holders -= Counter([holder])
        self._tidy()

    # Asked by tasks

    def _do_check_in(self, run: Record, site: int | None, place: str) -> dict[str, Any] | None:
        task = run.tasks.get(site)
        if run.outcome or task is None or task.started or task.worker != place:
            return None
        task.started, task.since = True, time()
        welcome = {"incarnation": task.incarnation, "timeout": run.timeout}
        if site is not None:
            return {**welcome, "plan": run.plan}
        start = {"brief": run.brief, "snapshot": run.snapshot, "history": list(run.history)}
        return {**welcome, **start, "orders": run.orders()}

    def _do_check_out(self, run: Record, path: str) -> None:
        run.paths.add(path)

    def _do_lost_link(self, run: Record, site: int | None, incarnation: int, what: str) -> None:
        if task := _current(run, site, incarnation):
            self._supervisor.lose(task, what)

    def _do_commit(
        self,
        run: Record,
        epoch: int,
        snapshot: bytes | None,
        summaries: list[bytes],
        served: dict[str, int],
        figures: dict[str, float],
        steps: list[tuple[int, int]],
        present: list[int],
        finished: list[int],
        silent: list[int],
        final: bool,
    ) -> dict[str, Any] | None:
        """Returns what is asked of the coordinator, or None if it should end."""
        if not _current(run, None, epoch):
            return None
        run.snapshot = snapshot or run.snapshot
        run.history.extend(summaries)
        run.served, run.figures, run.present, run.finished = served, figures, present, finished
        for site, progress in [*steps, (None, int(figures["rounds"]))]:
            if (task := run.tasks.get(site)) and progress > task.progress:
                task.progress, task.strikes = progress, 0
        run.notify()
        if final:
            self._supervisor.end(run, None)
        for task in filter(None, map(run.tasks.get, silent)):
            if task.started and time() - task.since > run.timeout:
                self._supervisor.lose(task, f"it was silent for {run.timeout:g} s")
        return run.orders()

    def _do_fail(
        self,
        run: Record,
        site: int | None,
        incarnation: int,
        what: str,
        cause: bytes,
        answers: bool,
    ) -> None:
        if not (task := _current(run, site, incarnation)):
            return
        if not answers:
            self._supervisor.end(run, f"{task.name} failed: {what}", cause)
        elif not run.failure:  # a last round keeps what was learnt so far
            run.failure = (f"{task.name} failed: {what}", cause)
            run.asked["stop"] += 1
            self._supervisor.tell(run, ORDERS)
            asyncio.get_running_loop().call_later(GRACE_SECONDS, self._supervisor.end, run, None)

    # Dask's events

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        if task := self._supervisor.tasks.get(key):
            self._supervisor.on_transition(task, finish)

    def remove_worker(self, scheduler: Any, worker: str, *, stimulus_id: str, **more: Any) -> None:
        self._supervisor.on_worker_gone(worker, retired=stimulus_id.startswith("retire"))

    def remove_client(self, scheduler: Any, client: str) -> None:
        for run in list(self.runs.values()):
            del run.holders[client]
            if run.owner == client and not (run.detached and run.submitted):
                self._supervisor.end(run, "the client that started the run has gone")
        self._tidy()

    def _tidy(self) -> None:
        """Forget the ended runs that nobody waits for, except the latest detached ones."""
        over = [run for run in self.runs.values() if run.ended and not run.holders]
        kept = [run for run in over if run.detached][-_KEPT_RUNS:]
        for run in over:
            if run not in kept:
                del self.runs[run.id]


def _current(run: Record, site: int | None, incarnation: int) -> Task | None:
    """The task, if the run goes on and this incarnation still has a part in it."""
    task = run.tasks.get(site)
    return task if task and task.incarnation == incarnation and not run.outcome else None
