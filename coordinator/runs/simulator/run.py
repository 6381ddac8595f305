"""A run on the simulator."""

from __future__ import annotations

import math
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from ....common.errors import with_cause
from ....protocol.rules import DivergedError
from ....workers.sites.feeds import Source
from ..base.errors import FIXED_SITES, RunError, run_error
from ..base.journal import RunSnapshot
from ..base.plan import Launch
from ..base.report import Progress, Report, RoundSummary
from ..base.run import Run, Summaries, estimate_of
from ..base.settings import SIMULATED_SITES
from ..base.sources import source_spec
from ..base.watching import sound
from .simulation import Simulation


class SimulatedRun(Run):
    """A run in this process. It advances only in `rounds`, `sync`, `result` and the like."""

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch.plan, launch.feeder)
        self._plan, sites = launch.plan, launch.sites(SIMULATED_SITES)
        with ExitStack() as stack:
            launch.hold_folder(stack)
            self._simulation = Simulation(launch.plan, sites, launch.start, launch.timing)
            self._release_folder = weakref.finalize(self, stack.pop_all().close)
        self._summaries = Summaries(launch.start.commit.round, launch.history)
        self._launch = launch
        self._saved_at = time.monotonic()
        self._ended: float | None = None
        self._error: RunError | None = None
        self._stop_asked = False

    @property
    def progress(self) -> Progress:
        simulation = self._simulation
        return simulation.totals.progress(simulation.coordinator, self._plan.monitoring.scoring)

    @property
    def report(self) -> Report:
        nodes = self._simulation.nodes.values()
        return self._snapshot().report(
            self._summaries.latest(),
            "+".join(sorted({node.runner.trainer.path for node in nodes})),
            (self._ended or time.monotonic()) - self._launch.began,
            self._simulation.site_times(),
            {n.runner.spec.site: logs for n in nodes if (logs := n.runner.trainer.last_logs())},
        )

    def rounds(self) -> Iterator[RoundSummary]:
        yield from self._summaries.follow(self._run_until)
        self._wait(None)

    def _sync(self, steps: Sequence[int]) -> None:
        simulation = self._simulation
        ticket = simulation.coordinator.synced + 1
        simulation.act(simulation.coordinator.sync(ticket, steps))
        self._run_until(lambda: simulation.coordinator.synced >= ticket)
        if self._error:
            raise self._error

    def _stop(self) -> None:
        self._stop_asked = True  # only a flag, so that a signal handler may call this

    def _add_site(self, source: Source) -> int:
        simulation = self._with_sources()
        site = max(simulation.specs) + 1
        spec = source_spec(site, source, self._plan.passes)
        if self._ended is not None:
            raise RunError("the run has ended, so no site can be added")
        simulation.specs[site] = spec
        simulation.act(simulation.coordinator.add(site))
        simulation.start_site(site, incarnation=1)
        self._run_until(lambda: simulation.coordinator.roster.records[site].present)
        return site

    def remove_site(self, site: int) -> None:
        simulation = self._with_sources()
        if site not in simulation.specs:
            raise ValueError(f"the run has no site {site!r}; it has {sorted(simulation.specs)}")
        record = simulation.coordinator.roster.records[site]
        simulation.act(simulation.coordinator.remove(site))
        self._run_until(lambda: record.finished and not record.present)

    def _with_sources(self) -> Simulation:
        if self._feeder:
            raise RuntimeError(FIXED_SITES)
        return self._simulation

    def close(self) -> None:
        if self._ended is None:
            self._end(RunError("the run was closed before it finished"))

    def _snapshot(self) -> RunSnapshot:
        return RunSnapshot(
            self._simulation.coordinator.commit,
            self._simulation.totals,
            self._launch.start.lost_sites,
            self._simulation.attachments,
        )

    def _model_of(self, snapshot: RunSnapshot) -> Any:
        self._plan.trainer.open_attachments(snapshot.attachments)
        return self._plan.trainer.model(estimate_of(snapshot).copy(), snapshot.commit.rows)

    def _wait(self, timeout: float | None) -> None:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        self._run_until(lambda: time.monotonic() >= deadline)
        if self._ended is None:
            raise TimeoutError(f"run {self.id} didn't end within {timeout} seconds")
        if self._error:
            raise self._error

    def _run_until(self, condition: Callable[[], bool]) -> None:
        simulation = self._simulation
        if self._feeder:
            self._feeder.flush()
        try:
            while self._ended is None:
                while simulation.summaries:
                    self._take(simulation.summaries.popleft())
                if self._ended is not None:  # on_alarm has ended it
                    return
                if simulation.finished:
                    self._end(None)
                elif condition():
                    return
                elif self._stop_asked:
                    self._stop_asked = False
                    simulation.act(simulation.coordinator.stop())
                else:
                    simulation.step()
        except RunError as error:
            self._end(error)
        except (DivergedError, ValueError) as error:
            self._end(run_error("the coordinator", error))

    def _take(self, summary: RoundSummary) -> None:
        self._summaries.add(summary)
        self._save(final=False)
        if self._live:
            self._live._follow(self._snapshot())
        if self._launch.on_alarm:
            sound(self._launch.on_alarm, summary.alarms)

    def _end(self, error: RunError | None) -> None:
        self._ended, self._error = time.monotonic(), error
        if self._feeder:
            self._feeder.close()
        for step in partial(self._save, final=True), self._simulation.close:
            try:
                step()
            except RunError as failure:
                self._error = self._error or failure
        self._release_folder()
        if self._live:
            self._live._follow(self._snapshot(), is_final=True)

    def _save(self, final: bool) -> None:
        checkpointer = self._plan.checkpointer
        if checkpointer and (final or time.monotonic() >= self._saved_at + checkpointer.seconds):
            self._saved_at = time.monotonic()
            try:
                checkpointer.save(self._snapshot(), self._summaries.latest())
            except OSError as error:
                raise with_cause(RunError, str(error), error) from error
