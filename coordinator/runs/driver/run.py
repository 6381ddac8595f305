"""A run on a Dask cluster, as its client sees it."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from ....cluster import parcels
from ....cluster.checks import has_lost_scheduler
from ....cluster.client import GroupClient
from ....cluster.task import Placement, PrintedLine
from ....common.errors import with_cause
from ....common.parameters import parameter
from ....common.pickling import TraceablePickler, pickled
from ....common.signals import wait_interruptibly
from ....common.stash import Stash
from ....workers.models.trainer import Trainer
from ....workers.sites.feeds import Source
from ....workers.sites.group_store import fetch_all
from ....workers.sites.site_clock import SiteTime
from ..base.errors import RunError
from ..base.journal import RunSnapshot
from ..base.live import Alarm, Scores
from ..base.plan import Launch, RunPlan
from ..base.report import LostSite, Progress, Report, RoundSummary
from ..base.run import Run, Summaries, estimate_of
from ..base.sources import source_spec
from .alarm_thread import AlarmThread
from .group import ENDED, STOP_FEEDING, RunRecord
from .news import RunNews
from .tasks import site_task, submit_site

logger = logging.getLogger("driftsync")

#: A link that breaks so often within so many seconds can't be had at all.
_MOST_BREAKS, _BREAK_SECONDS = 10, 5.0
_RETRY_SECONDS = 0.1
#: A live model is fetched this often at most, and takes at most a twentieth of the time.
_LIVE_SECONDS, _LIVE_PAUSE = 0.1, 20


class _Fetched(NamedTuple):
    """A snapshot, and what the group has learnt beside it."""

    stash: Stash
    lost: tuple[LostSite, ...]
    times: dict[int, SiteTime]
    logs: dict[int, dict[str, float]]
    attachments: Mapping[str, bytes]

    def snapshot(self) -> RunSnapshot:
        snapshot: RunSnapshot = self.stash.load()
        return replace(snapshot, lost_sites=self.lost, attachments=self.attachments)


class ClusterRun(Run):
    """A client's handle on a run on Dask.

    A thread follows the ``news``, and closes ``stack`` at the end. ``launch`` is None for a run
    that was attached to. The plan and the snapshots are kept in stashes, so that a large model
    takes no memory here until it is asked for.
    """

    def __init__(
        self,
        plan: RunPlan,
        group: GroupClient,
        news: RunNews,
        stashed_plan: Stash,
        snapshot: Stash,
        stack: ExitStack,
        launch: Launch | None,
        on_alarm: Callable[[Alarm], Any] | None,
    ) -> None:
        super().__init__(plan, launch.feeder if launch else None)
        start: RunSnapshot = launch.start if launch else snapshot.load()
        self._trainer = stashed_plan if stashed_plan.is_large else plan.trainer
        self._path = plan.trainer.path
        self._group = group
        self._news = news
        self._scheduler = group.client.scheduler.address
        self._stack = stack
        self._owned = launch is not None and not launch.settings.detach
        self._began = launch.began if launch else None
        totals, scores = start.totals, Scores.of(start.commit.tallies, plan.monitoring.scoring)
        self._progress = Progress(totals.rows, totals.rounds, totals.bytes, scores=scores)
        self._alarms = AlarmThread(on_alarm) if on_alarm else None
        self._summaries = Summaries(start.commit.round, launch.history if launch else ())
        self._passes = plan.passes
        self._checkpointer = plan.checkpointer if self._owned else None
        self._folder = plan.checkpointer.folder if plan.checkpointer else None
        self._saved_round = start.commit.round
        self._last_round = start.commit.round  # of the summaries
        self._changed = threading.Condition()
        self._last = _Fetched(snapshot, start.lost_sites, {}, {}, start.attachments)
        self._attachments = start.attachments  # they never change, so they are fetched once
        self._on_output = launch.on_output if launch else None
        self._final: Report | None = None
        self._error: RunError | None = None
        self._ended = threading.Event()
        self._listener = threading.Thread(target=self._listen, name="driftsync-run", daemon=True)
        self._listener.start()

    @property
    def progress(self) -> Progress:
        return self._progress

    @property
    def report(self) -> Report:
        return self._final or self._report_of(self._fetch(history=True))

    def rounds(self) -> Iterator[RoundSummary]:
        yield from self._summaries.follow(self._wait_for)
        self._wait(None)

    def _sync(self, steps: Sequence[int]) -> None:
        self._ask("request", "sync", steps)
        self._fetch(history=False)
        if self._error:
            raise self._error

    def _stop(self) -> None:
        self._ask("request", "stop")

    def _add_site(self, source: Source) -> int:
        spec = source_spec(0, source, self._passes, "the source")
        feed = pickled(spec.feed, "the source", TraceablePickler.dumps)
        if task := self._ask(
            "add_site", site_task(self.id, spec, Placement(), in_own_process=False)
        ):
            submit_site(self._group, task, feed)
            if self._ask("await_site", task):
                return int(task.number)
        self._wait(None)
        raise RunError("the run has ended, so no site can be added")

    def remove_site(self, site: int) -> None:
        self._ask("remove_site", site)

    def close(self) -> None:
        if self._owned:
            self._ask("abandon")
        elif not self._final:
            self._error = RunError("this handle on the run was closed; attach_run gives a new one")
            self._news.close()
        self._listener.join()
        if self._alarms:
            self._alarms.join(None)

    def _snapshot(self) -> RunSnapshot:
        self._fetch(history=False)
        return self._last.snapshot()

    def _model_of(self, snapshot: RunSnapshot) -> Any:
        estimate, rows = estimate_of(snapshot), snapshot.commit.rows
        held = self._trainer
        trainer: Trainer = held.load().trainer if isinstance(held, Stash) else held
        trainer.open_attachments(snapshot.attachments)
        return (trainer.model if trainer is held else trainer.into_model)(estimate, rows)

    def _wait(self, timeout: float | None) -> None:
        if not wait_interruptibly(self._ended.wait, timeout):
            raise TimeoutError(f"run {self.id} didn't end within {timeout} seconds")
        self._listener.join()
        if self._alarms:
            self._alarms.join(timeout)
        if self._error:
            raise self._error

    def _wait_for(self, condition: Callable[[], bool]) -> None:
        def holds() -> bool:
            return self._ended.is_set() or condition()

        with self._changed:
            wait_interruptibly(lambda seconds: self._changed.wait_for(holds, seconds))

    def _listen(self) -> None:
        try:
            with self._stack:
                self._follow_to_end()
        except Exception as error:
            self._error = self._error or with_cause(
                RunError, f"lost touch with the run: {error}", error
            )
        finally:
            with self._changed:
                self._final = self._final or self._report_of(None)
                self._ended.set()
                self._changed.notify_all()
            if self._alarms:
                self._alarms.close()

    def _follow_to_end(self) -> None:
        """Follow the run and conclude it. If the link to it breaks, make a new one."""
        breaks: deque[float] = deque(maxlen=_MOST_BREAKS)
        while True:
            try:
                if breaks:
                    self._news.reopen()
                    if not self._group.ask("repeat_end"):
                        raise LookupError("the scheduler has forgotten it")
                self._follow()
                self._conclude(self._group.ask("record"))
                return
            except ConnectionError as error:
                if self._error:
                    return
                if has_lost_scheduler(self._group.client):
                    self._error = self._without_scheduler(error)
                    return
                breaks.append(time.monotonic())
                if len(breaks) == _MOST_BREAKS and breaks[-1] - breaks[0] < _BREAK_SECONDS:
                    raise

    def _without_scheduler(self, error: ConnectionError) -> RunError:
        if self._folder:
            advice = f"{parameter('resume', True)} goes on from the checkpoint in {self._folder}"
        else:
            advice = f"only a run with {parameter('checkpoint')} can be resumed"
        message = f"lost touch with the Dask scheduler at {self._scheduler} ({error}): {advice}"
        failure = with_cause(RunError, message, ConnectionError(*error.args))
        failure.__cause__ = None  # it would only repeat itself
        return failure

    def _follow(self) -> None:
        """Take the run's messages until it has ended, and save and fetch its commits meanwhile."""
        period = self._checkpointer.seconds if self._checkpointer else math.inf
        save_at, fetch_at = time.monotonic() + period, 0.0
        while True:
            wake_at = min(save_at, fetch_at if self._is_live_model_behind else math.inf)
            with suppress(TimeoutError):
                if (message := self._news.get(max(0.0, wake_at - time.monotonic()))) == ENDED:
                    return
                self._take(message)
            if self._is_live_model_behind and (began := time.monotonic()) >= fetch_at:
                if record := self._group.ask("record", False):
                    self._update_live_model(self._open(record))
                fetch_at = began + max(_LIVE_SECONDS, _LIVE_PAUSE * (time.monotonic() - began))
            if time.monotonic() >= save_at:
                record = self._group.ask("record", unless_round=self._saved_round)
                if record and (error := self._save(self._open(record), record)):
                    self._error = error
                    self._group.ask("abandon", str(error))
                save_at = time.monotonic() + period

    @property
    def _is_live_model_behind(self) -> bool:
        return self._live is not None and self._live.round < self._last_round

    def _update_live_model(self, fetched: _Fetched, is_final: bool = False) -> None:
        if self._live:
            self._live._follow(fetched.snapshot(), is_final)

    def _take(self, message: Progress | list[RoundSummary] | PrintedLine | bytes) -> None:
        if isinstance(message, Progress):
            self._progress = message
        elif isinstance(message, PrintedLine):
            if self._on_output:
                self._on_output(message)
        elif isinstance(message, list):
            if message and message[0].round > self._last_round + 1:  # some were missed
                self._add(self._group.ask("history", self._last_round, message[0].round) or [])
            self._add(message)
        elif message != STOP_FEEDING:
            logger.warning("%s", message.decode())
        elif self._feeder:
            self._feeder.close()

    def _add(self, committed: Sequence[RoundSummary]) -> None:
        for summary in committed:
            if summary.round > self._last_round:
                self._last_round = summary.round
                self._summaries.add(self._news.with_estimate(summary))
                if self._alarms:
                    self._alarms.add(summary.alarms)
        with self._changed:
            self._changed.notify_all()

    def _open(self, record: RunRecord) -> _Fetched:
        stash = parcels.receive(record.snapshot, self._group.ask)
        self._attachments = self._attachments or fetch_all(record.attachments, self._group.ask)
        return _Fetched(stash, record.lost, record.times, record.logs, self._attachments)

    def _save(self, fetched: _Fetched, record: RunRecord) -> RunError | None:
        if self._checkpointer:
            snapshot = fetched.snapshot()
            try:
                self._checkpointer.save(snapshot, record.history)
            except OSError as error:
                return with_cause(RunError, str(error), error)
            self._saved_round = snapshot.commit.round
        return None

    def _conclude(self, record: RunRecord | None) -> None:
        if record is None:
            raise LookupError("the scheduler has forgotten it")
        last = self._open(record)
        unsaved, (message, cause) = self._save(last, record), record.outcome or (None, None)
        self._error = self._error or (
            with_cause(RunError, message, cause.unpack() if cause else None) if message else unsaved
        )
        with self._changed:
            self._last = last
            self._final = report = self._report_of(record)
        self._progress = Progress(report.rows, report.rounds, report.bytes, scores=report.scores)
        self._update_live_model(last, is_final=True)
        self._add(report.history)  # the end can overtake the last summaries

    def _ask(self, method: str, *arguments: Any) -> Any:
        """The group's answer, or None once the run has ended."""
        while not self._final:
            try:
                return self._group.ask(method, *arguments)
            except ConnectionError:
                # If the scheduler is gone, the listener makes that the run's error.
                if method == "add_site" and not has_lost_scheduler(self._group.client):
                    raise  # it is the one request that can't be made twice
                self._ended.wait(_RETRY_SECONDS)
        return None

    def _fetch(self, history: bool) -> RunRecord | None:
        self._ask("request", "save")
        record: RunRecord | None
        while (record := self._ask("record", history)) and not record.outcome:
            with suppress(ConnectionError):  # a link has broken, or the run has just ended
                fetched = self._open(record)
                with self._changed:
                    self._last = self._last if self._final else fetched
                self._update_live_model(fetched)
                return record
        wait_interruptibly(self._ended.wait)
        return None

    def _report_of(self, record: RunRecord | None) -> Report:
        if record is None and self._final:
            return self._final
        history = record.history if record else self._summaries.latest()
        path = "+".join(record.paths if record else ()) or self._path
        snapshot = self._last.snapshot()
        seconds = time.monotonic() - self._began if self._began else snapshot.totals.seconds
        return snapshot.report(history, path, seconds, self._last.times, self._last.logs)
