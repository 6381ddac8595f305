"""Policy training as an ordinary run, in which each site has environments and learns."""

from __future__ import annotations

import dataclasses
import math
import secrets
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...pubsub import Sub
from ...workers.rl.agent import Agent
from ...workers.rl.messages import Counts, SavedState, SiteReport, SiteWeights
from ...workers.rl.settings import PolicySettings, load_class, next_multiple
from ...workers.rl.site import LOCAL_LISTENERS, RolloutFeed, weights_topic
from ...workers.sites.runner import SiteSpec
from ..runs import CHECKPOINT_FILE, LostSite, Origin, RunSettings, SimulatedRun, start_on_feeds
from .training import PolicyPlacement, PolicyTraining

if TYPE_CHECKING:
    from distributed import Client

_POLL_SECONDS = 0.02
#: A round ends after this long in any case, so that slow environments are still saved.
_ROUND_SECONDS = 60.0


class SiteTraining(PolicyTraining):
    """Sites that learn, and a coordinator that averages them. With no client, it is simulated."""

    def __init__(
        self,
        first: Agent,
        recipe: bytes,
        settings: PolicySettings,
        start: Counts,
        client: Client | None,
        placement: PolicyPlacement,
        folder: Path | None,
        stack: ExitStack,
    ) -> None:
        super().__init__(Counts(), stack)
        assert settings.sites
        self._settings, self._sites = settings, range(settings.sites)
        topic = f"{settings.algo}-{secrets.token_hex(6)}/episodes"
        self._subs: list[Sub] = []
        self._skipped = start.skipped
        #: The sites' weights for evaluation, by their rollouts and the site, until all have come.
        self._weights: dict[int, dict[int, np.ndarray]] = defaultdict(dict)
        self._evaluated = start.steps // settings.evaluation_grain
        #: Reports wait here while they are about steps beyond the next evaluation's.
        self._reports: list[SiteReport] = []
        if client:
            self._subs.append(stack.enter_context(Sub(topic, client=client, lossy=True)))
            if settings.eval_every:
                self._subs.append(stack.enter_context(Sub(weights_topic(topic), client=client)))
        else:
            LOCAL_LISTENERS[topic] = self._on_message
            stack.callback(LOCAL_LISTENERS.pop, topic)
        options = RunSettings(
            **settings.sync_options(),
            max_round_seconds=_ROUND_SECONDS,
            site_timeout=placement.site_timeout,
            max_restarts=placement.max_restarts,
            checkpoint=folder,
            resume=folder is not None and (folder / CHECKPOINT_FILE).exists(),
            backend="dask" if client else "simulator",
            random_state=settings.seed,
            workers=placement.workers,
            resources=placement.resources,
        )
        rollouts = math.ceil(settings.steps / (settings.sites * settings.rollout))
        specs = [SiteSpec(i, RolloutFeed(i, rollouts, settings)) for i in self._sites]
        trainer_class = load_class(first.design.algorithm.trainer)
        trainer = trainer_class(first, recipe, settings, placement.device, topic)
        # A site may be ahead of the slowest by one rollout and a hundredth of the run.
        lead = settings.gradient_steps * (1 + rollouts // 100)
        origin = _with_sites_unfinished(Origin.find(options, is_held=True))
        self._run = stack.enter_context(
            start_on_feeds(
                trainer,
                specs,
                options,
                lead=lead,
                client=client,
                began=time.monotonic(),
                origin=origin,
            )
        )
        self._update_figures()

    def poll(self) -> bool:
        run, until = self._run, time.monotonic() + _POLL_SECONDS
        if isinstance(run, SimulatedRun):  # it stops where the monitor acts, to be reproducible
            before = self.counts.rounds, self._evaluated
            run._run_until(
                lambda: (run.progress.rounds, self._evaluated) != before or time.monotonic() > until
            )
        try:
            run._wait(0 if isinstance(run, SimulatedRun) else _POLL_SECONDS)
            running = False
        except TimeoutError:
            running = True
        self._update_figures()
        if not running:
            self._queue_weights(up_to=math.inf)
        self._take_reports(up_to=self._next_evaluation() if running else math.inf)
        return running

    def snapshot(self) -> SavedState:
        snapshot = self._run._snapshot()
        commit, totals = snapshot.commit, snapshot.totals
        assert commit.estimate is not None
        self.subrounds = totals.subrounds
        self.counts = Counts(
            steps=commit.rows,
            updates=sum(mark.steps for mark in commit.marks.values()) - self._skipped,
            rounds=commit.round,
            bytes=totals.bytes,
            site_steps={site: mark.rows for site, mark in commit.marks.items()},
            skipped=self._skipped,
        )
        return SavedState(self.counts, commit.estimate)

    def stop(self) -> None:
        self._run.stop()

    def lost_sites(self) -> tuple[LostSite, ...]:
        return self._run._snapshot().lost_sites

    def _update_figures(self) -> None:
        progress, settings = self._run.progress, self._settings
        if progress.rounds > self.counts.rounds:
            # It leaves out the rollouts that sites may be in the middle of. A snapshot is exact.
            whole = progress.rows - len(self._sites) * settings.rollout
            updates = self._planned_updates(whole) - self._skipped
            self.counts = dataclasses.replace(
                self.counts,
                steps=progress.rows,
                updates=max(updates, self.counts.updates),
                rounds=progress.rounds,
                bytes=progress.bytes,
            )
        if summary := self._run._summaries.newest():
            self.drift = summary.drift
        for sub in self._subs:
            with suppress(TimeoutError):
                while True:
                    self._on_message(sub.get(0))

    def _planned_updates(self, steps: int) -> int:
        return steps // self._settings.rollout * self._settings.gradient_steps

    def _on_message(self, message: SiteReport | SiteWeights) -> None:
        if isinstance(message, SiteReport):
            self._reports.append(message)
            return
        site, rollouts, state = message
        self.evaluation_bytes += state.nbytes
        if rollouts > self._evaluated:  # a site that replaces another repeats some
            self._weights[rollouts][site] = state
            if len(self._weights[rollouts]) == len(self._sites):
                self._queue_weights(up_to=rollouts)

    def _next_evaluation(self) -> float:
        """The rollouts of each site after which it is due."""
        grain = self._settings.evaluation_grain
        due = next_multiple(self._settings.eval_every, after=self._evaluated * grain)
        return float(np.ceil(due / grain))

    def _take_reports(self, up_to: float) -> None:
        reports, self._reports = self._reports, []
        for report in reports:
            if report.rollouts > up_to:
                self._reports.append(report)
                continue
            self.outcomes += report.outcomes
            self.diagnostics.add(**report.diagnostics)
            self._skipped += report.skipped

    def _queue_weights(self, up_to: float) -> None:
        """Queue the sites' mean. Earlier weights that lack a lost site's go as they are."""
        for rollouts in sorted(done for done in self._weights if done <= up_to):
            states = [state for _, state in sorted(self._weights.pop(rollouts).items())]
            steps, self._evaluated = rollouts * self._settings.evaluation_grain, rollouts
            self._take_reports(up_to=rollouts)
            counts = Counts(steps, self._planned_updates(steps) - self._skipped)
            for summary in self._run._summaries.latest():
                if summary.rows <= steps:
                    counts.rounds, counts.bytes = summary.round, summary.bytes
            self.backlog.append(self.milestone(counts, np.mean(states, axis=0)))


def _with_sites_unfinished(origin: Origin) -> Origin:
    """Let sites that had finished go on, in case the run now has more steps."""
    if (saved := origin.saved) is None:
        return origin
    commit = dataclasses.replace(saved.snapshot.commit, finished=saved.snapshot.commit.left)
    snapshot = dataclasses.replace(saved.snapshot, commit=commit)
    return dataclasses.replace(origin, saved=dataclasses.replace(saved, snapshot=snapshot))
