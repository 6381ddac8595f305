"""A run's `TaskGroup`: its last commit, what clients ask of it, and how it ended.

It outlives any worker and any client, so it is where they meet. Its stashes are pickles that may
need a user's modules, so only clients and tasks open them.
"""

from __future__ import annotations

import asyncio
import pickle
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from distributed.metrics import time

from ....cluster.errors import ClusterError
from ....cluster.group import GRACE_SECONDS, Outcome, TaskGroup
from ....cluster.parcels import Parcel
from ....cluster.task import Placement, Task
from ....cluster.worker_pool import DIED, Departure
from ....common.errors import InputError
from ....common.stash import Stash
from ....protocol import messages as m
from ....protocol import wire
from ....workers.sites.site_clock import SiteTime
from ....workers.sites.standby import stand_by
from ....workers.sites.topics import NEWS, REQUESTS
from ..base.errors import FIXED_SITES
from ..base.report import HISTORY, LostSite, RoundSummary, RunStatus

#: News for a run's clients: it is over, or whoever feeds it should stop. Other bytes are a notice.
ENDED, STOP_FEEDING = b"ended", b"stop feeding"
#: A run that has lasted this long is worth keeping a spare worker ready for.
_STANDBY_SECONDS = 2.0
#: The dashboard plots a run's rounds this often at most, since it keeps only so many events.
_PLOT_SECONDS = 5.0
#: A site that is moved so often without getting into the run is worth a warning.
_IDLE_MOVES = 3
#: The longest that a coordinator leaves between two commits.
LONGEST_COMMIT_PAUSE = 10.0


@dataclass(frozen=True)
class CommitSummary:
    """Where a run stood at its coordinator's last commit."""

    rows: int = 0
    rounds: int = 0
    bytes: int = 0
    seconds: float = 0.0
    #: Each site's committed steps.
    steps: dict[int, int] = field(default_factory=dict)
    present: Sequence[int] = ()
    finished: Sequence[int] = ()
    #: The last ticket of each kind that has been served.
    served: dict[str, int] = field(default_factory=dict)


class Requests(NamedTuple):
    """Clients' requests and the current sites. It is complete, so a new coordinator can use it."""

    #: The last ticket of each kind: "sync", "save" and "stop".
    tickets: Counter[str]
    #: What the latest "sync" waits for: each site's steps.
    steps: list[int]
    names: dict[int, str]
    #: Of the sites that are running, or are to run again.
    incarnations: dict[int, int]
    #: The sites that were removed or given up.
    leaving: list[int]
    lost: tuple[LostSite, ...]


class RunRecord(NamedTuple):
    """What a client or a new coordinator learns of the run so far."""

    snapshot: Parcel
    history: list[RoundSummary]
    lost: tuple[LostSite, ...]
    #: How the sites trained, such as "compiled".
    paths: list[str]
    outcome: Outcome | None
    times: dict[int, SiteTime]
    logs: dict[int, dict[str, float]]
    #: Their names.
    attachments: list[str]


def detached_holder(run_id: str) -> str:
    """What has a folder, for an error. Its process is a worker, which nobody should kill."""
    return f"detached, until `driftsync stop {run_id}`"


class RunGroup(TaskGroup):
    """The coordinator and the sites. If one of them fails, so does the run."""

    noun = "run"

    def __init__(
        self,
        run_id: str,
        coordinator_plan: bytes,
        *,
        history: Iterable[RoundSummary],
        lost: Iterable[LostSite],
        placement: Placement,
        left: Iterable[int],
        fed: bool,
        awaits_sites: bool,
        folder: Path | None,
        **limits: float,
    ) -> None:
        super().__init__(run_id, **limits)
        self._coordinator_plan = coordinator_plan
        self._plan = self._snapshot = Stash()  # until `set_start`
        self._history, self._lost = deque(history, HISTORY), deque(lost, HISTORY)
        self._times: dict[tuple[int, int], SiteTime] = {}  # by site and incarnation
        self._placement, self._leaving, self._fed = placement, sorted(left), fed
        self._awaits_sites = awaits_sites  # whether they may go on after the last round
        #: Where the run keeps its checkpoint.
        self.folder = folder
        self._idle_moves: Counter[str] = Counter()
        self._heard_at = 0.0  # from the coordinator, or from anyone who moves a large value
        self._plotted_at = 0.0
        self._last_cause: str | None = None
        self._logs: dict[int, dict[str, float]] = {}
        self._attachments: dict[str, Stash] = {}
        self._names: dict[int, str] = {}
        self._paths: set[str] = set()
        self._committed = CommitSummary()
        self._tickets: Counter[str] = Counter()
        self._sync_steps: list[int] = []
        #: The outcome to come, while a failed run closes its last round.
        self._failure: Outcome | None = None
        #: The free worker that was last told to get ready for a lost site, and that call.
        self._spare: str | None = None
        self._readying: asyncio.Future[Any] | None = None

    # Asked by clients

    def set_start(self, plan: Parcel, snapshot: Parcel) -> None:
        self._plan, self._snapshot = self.accept(plan), self.accept(snapshot)

    def add(self, tasks: list[Task], replacing: bool = False, is_full: bool = False) -> list[Task]:
        super().add(tasks, replacing, is_full)
        for task in tasks:
            if task.number is not None:
                self._names[task.number], task.leaving = task.name, task.number in self._leaving
        return tasks

    def add_site(self, task: Task) -> Task | None:
        """The site's task, with its number and its worker; or None if the run has ended."""
        if self._fed:
            raise RuntimeError(FIXED_SITES)
        if self.outcome:
            return None
        site = max(self._names) + 1
        (task,) = self.add(
            [replace(task, number=site, name=f"site {site}", placement=self._placement)]
        )
        self.publish(REQUESTS)
        return task

    async def await_site(self, task: Task) -> bool:
        """Whether the new site got into the run."""

        def joined() -> bool:
            return task.number in (*self._committed.present, *self._committed.finished)

        await self.keep([task.key])
        await self.until(joined)
        return joined()

    async def remove_site(self, site: int) -> None:
        if self._fed:
            raise RuntimeError(FIXED_SITES)
        if site not in self._names:
            raise ValueError(f"the run has no site {site!r}; it has {sorted(self._names)}")
        if task := self._sites().get(site):
            task.leaving = True
        self._leave(site)
        await self.until(
            lambda: site in self._committed.finished and site not in self._committed.present
        )

    async def request(self, kind: str, steps: Sequence[int] = ()) -> None:
        """Pass a request to the coordinator, and unless it is "stop", wait until it is served."""
        if kind == "stop" and self._fed:  # it ends when it has trained on what its client holds
            self.publish(NEWS, STOP_FEEDING)
            return
        self._sync_steps = max(self._sync_steps, list(steps))
        is_served = self._issue_ticket(kind)
        if kind != "stop":
            await self.until(is_served)

    def repeat_end(self) -> bool:
        """For a client that may have missed news. A run that has been forgotten answers None."""
        if self.ended:
            self.on_ended()
        return True

    def history(self, after: int, before: int) -> list[RoundSummary]:
        return [summary for summary in self._history if after < summary.round < before]

    def record(self, history: bool = True, unless_round: int = -1) -> RunRecord | None:
        if self._committed.rounds == unless_round:
            return None
        summaries = list(self._history) if history else []
        lost, paths = tuple(self._lost), sorted(self._paths)
        times: dict[int, SiteTime] = {}
        for (site, _), seconds in sorted(self._times.items()):
            times[site] = seconds.plus(times.get(site, SiteTime()))
        snapshot, names = self.hand_out(self._snapshot), self.attachment_names()
        return RunRecord(snapshot, summaries, lost, paths, self.outcome, times, self._logs, names)

    def attach(self, holder: str) -> tuple[Parcel, Parcel] | None:
        """The plan and the latest snapshot, or None if the run is still being set up."""
        if not self._plan.size:
            return None
        self.holders[holder] += 1
        self.repeat_end()
        return self.hand_out(self._plan), self.hand_out(self._snapshot)

    def status(self) -> RunStatus:
        outcome, at = self.outcome, self._committed
        state = "running" if outcome is None else "failed" if outcome.message else "finished"
        figures = at.rows, at.rounds, at.bytes, at.seconds
        return RunStatus(self.id, state, self.detached, len(self._names), *figures)

    # Asked by clients and tasks. See `RunStore`.

    def keep_attachments(self, attachments: dict[str, Parcel]) -> None:
        stashes = {name: self.accept(parcel) for name, parcel in attachments.items()}
        self._attachments = self._attachments or stashes

    def attachment_names(self) -> list[str]:
        return list(self._attachments)

    def attachment(self, name: str) -> Parcel | None:
        return self.hand_out(self._attachments[name]) if name in self._attachments else None

    # Asked by tasks

    def final_snapshot(self) -> Parcel | None:
        return self.hand_out(self._snapshot) if self.is_winding_down else None

    def warn(self, text: str) -> None:
        self.publish(NEWS, text.encode())

    def start_data(self, task: Task) -> Any:
        if task.number is None:
            return self._coordinator_plan, self.record(), self._requests()
        return self.hand_out(self._plan), self.timeout

    def peers(self) -> list[Task]:
        """Every run's sites, since each keeps a core busy all the time."""
        return [task for task in self.every_task.values() if task.kind == "site"]

    def note_site(self, site: Task, seconds: SiteTime, logs: dict[str, float]) -> None:
        assert site.number is not None
        self._times[site.number, site.incarnation] = seconds
        if logs:
            self._logs[site.number] = logs

    def check_out(self, site: Task, path: str, seconds: SiteTime, logs: dict[str, float]) -> None:
        self.note_site(site, seconds, logs)
        self._paths.add(path)

    def commit(
        self,
        coordinator: Task,
        committed: CommitSummary,
        snapshot: Parcel | None,
        summaries: list[RoundSummary],
        silent: list[int],
        final: bool,
    ) -> Requests | None:
        """Returns what is asked of the coordinator, or None if it should end."""
        stash = self._snapshot if snapshot is None else self.accept(snapshot)
        if not self.current(coordinator.key, coordinator.incarnation):
            return None
        self._heard_at = time()
        before, self._committed, sites = self._committed, committed, self._sites()
        self._snapshot = stash
        self._history.extend(summaries)
        if summaries:
            self._log_rounds(summaries)
        if committed.rounds > before.rounds:
            self.restarts.note_progress(coordinator.key)
        for site, task in sites.items():
            task.finished = site in committed.finished
            if committed.steps.get(site, 0) > before.steps.get(site, 0):
                self.restarts.note_progress(task.key)
        if final and self._awaits_sites and not self._failure:
            self.wind_down()
            self._publish_stop()
        elif final:
            self.end()
        self.notify()
        for task in filter(None, map(sites.get, silent)):
            if task.started and time() - task.since > self.timeout:
                self.lose(task, f"it was silent for {self.timeout:g} s")
        return self._requests()

    # The group's events

    def check_beside(self, other: TaskGroup) -> None:
        """A detached run's folder isn't locked while its coordinator is starting or moving."""
        is_going = other.detached and not other.outcome
        if self.folder and is_going and isinstance(other, RunGroup) and other.folder == self.folder:
            raise InputError(
                f"the run in {self.folder} is still going, {detached_holder(other.id)}"
            )

    async def save_work(self) -> None:
        """Close the round, so that E holds what the sites have learnt, and commit it."""
        coordinator = self._coordinator()
        is_under_way = self._committed.rounds or all(task.started for task in self.tasks.values())
        if coordinator and is_under_way:
            is_served = self._issue_ticket("sync")
            await self.until(lambda: is_served() or not coordinator.started)

    def on_explained(self, worker: Departure) -> None:
        vague, cause = (f"its worker {worker.address} {fate}" for fate in (DIED, worker.fate))
        if worker.address not in self.scheduler.workers and self._last_cause == vague:
            self.warn(f"the worker at {worker.address} {worker.fate}")
            for index, lost in enumerate(reversed(list(self._lost)), 1):
                if lost.cause != vague:
                    break
                self._lost[-index] = replace(lost, cause=cause)

    def on_lost(self, task: Task, cause: str, planned: bool) -> None:
        if not planned:
            self._note_loss(task, cause, rows_lost=False)
        elif task.number in self._committed.present:
            del self._idle_moves[task.key]
        elif task.number is not None:
            self._idle_moves[task.key] += 1
            if self._idle_moves[task.key] == _IDLE_MOVES:
                self.warn(
                    f"{task.name} has been moved {_IDLE_MOVES} times in a row before it could "
                    "join the run: its workers' lifetime may be too short"
                )
        self.publish(REQUESTS)

    def on_given_up(self, task: Task, cause: str) -> None:
        if task.number is None:  # the coordinator, whose work was done
            return
        if task.has_moved and task.finished and not self._awaits_sites:
            self._leave(task.number)
            return
        if task.started and not task.restartable:
            cause += "; its source can't replay"
        if self.is_winding_down:
            cause += "; the model is complete, but the rest of the site's code did not run"
        self._note_loss(task, cause, not (task.finished or (task.leaving and task.restartable)))
        self._leave(task.number)

    def on_failed(self, task: Task, outcome: Outcome, running: bool) -> None:
        if not running:
            self.end(outcome)
        elif not self._failure:  # a last round keeps what was learnt so far
            self._failure = outcome
            self._issue_ticket("stop")
            asyncio.get_running_loop().call_later(GRACE_SECONDS, self.end)

    def on_ending(self) -> None:
        self.outcome = self._failure or self.outcome
        self._publish_stop()
        self.publish(REQUESTS)

    def on_ended(self) -> None:
        self.publish(NEWS, ENDED)

    def on_piece(self) -> None:
        self._heard_at = time()

    def on_inspected(self) -> None:
        coordinator, limit = self._coordinator(), self.timeout + LONGEST_COMMIT_PAUSE
        is_at_work = coordinator and coordinator.started and not coordinator.leaving
        if coordinator and is_at_work and time() - max(self._heard_at, coordinator.since) > limit:
            self.lose(coordinator, f"it was silent for {limit:g} s")
        else:
            self._ready_a_spare()

    def _ready_a_spare(self) -> None:
        """Have the worker that a lost site would go to load its code, if that worker is free."""
        if not self.restarts.most or self._committed.seconds <= _STANDBY_SECONDS:
            return
        try:
            spare = self.placer.choose(Task(self.id, "site", -1, "a spare", self._placement))
        except ClusterError:
            return
        taken = {self._spare, *(task.worker_id for task in self.every_task.values())}
        if spare.server_id in taken or not self.pool.is_checked(spare):
            return
        call = {
            "op": "run",
            "function": pickle.dumps(stand_by),
            "args": pickle.dumps((self.id, self.hand_out(self._plan))),
        }
        # Whatever fails here fails again, and is reported, if a site does start there.
        sending = self.scheduler.broadcast(msg=call, workers=[spare.address], on_error="ignore")
        self._spare, self._readying = spare.server_id, asyncio.ensure_future(sending)

    def _issue_ticket(self, kind: str) -> Callable[[], bool]:
        """Pass a request to the coordinator. Returns a test of whether it has been served."""
        self._tickets[kind] += 1
        ticket = self._tickets[kind]
        self.publish(REQUESTS)
        return lambda: self.is_winding_down or self._committed.served.get(kind, 0) >= ticket

    def _log_rounds(self, summaries: list[RoundSummary]) -> None:
        """One event for the rounds of a commit, of which there may be hundreds."""
        last, plotted = summaries[-1], time() >= self._plotted_at + _PLOT_SECONDS
        self._plotted_at = time() if plotted else self._plotted_at
        figures = {"round": last.round, "rows": last.rows, "bytes": last.bytes, "loss": last.loss}
        self.log_event("round", plotted, rounds=len(summaries), **figures)

    def _publish_stop(self) -> None:
        self.publish(m.Stop.topic, wire.to_bytes(m.Stop(sys.maxsize, 0, 0)))

    def _coordinator(self) -> Task | None:
        return next((task for task in self.tasks.values() if task.number is None), None)

    def _sites(self) -> dict[int, Task]:
        return {task.number: task for task in self.tasks.values() if task.number is not None}

    def _requests(self) -> Requests:
        incarnations = {site: task.incarnation for site, task in self._sites().items()}
        return Requests(
            self._tickets,
            self._sync_steps,
            self._names,
            incarnations,
            self._leaving,
            tuple(self._lost),
        )

    def _leave(self, site: int) -> None:
        if site not in self._leaving:
            self._leaving.append(site)
        self.publish(REQUESTS)

    def _note_loss(self, task: Task, cause: str, rows_lost: bool) -> None:
        self._last_cause = cause
        if task.number is not None:
            self._lost.append(LostSite(task.number, cause, rows_lost))
        self.warn(f"{task.name} was lost: {cause}")
