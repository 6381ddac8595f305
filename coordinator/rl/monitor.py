"""Follows a run: its metrics, its evaluations, and what it saves."""

from __future__ import annotations

import dataclasses
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from ...workers.rl.messages import Counts, SavedState
from ...workers.rl.rollouts import Outcome
from ...workers.rl.settings import ALGORITHMS, PolicySettings, next_multiple
from ..runs import CHECKPOINT_FILE, LostSite
from .backlog import Milestone
from .directory import Best, PolicyWriter
from .evaluation import Evaluator, MeanReturns, warn_of_endless_episodes
from .report import Metrics, PolicyReport
from .training import PolicyTraining

logger = logging.getLogger("driftsync")

#: The episodes behind a report's score, and behind the check that a target was really reached.
SCORE_EPISODES = 20
_EVALUATIONS = 20
_METRICS_SECONDS = 1.0
_SAVE_SECONDS = 5.0
_TOTALS = "steps", "updates", "rounds", "bytes"
_NO_STATE = np.zeros(0)

Listener = Callable[[Metrics], object]


class EarlierProgress(NamedTuple):
    """What earlier starts of a run left, and when this one began."""

    began: float
    history: Sequence[Metrics] = ()
    #: Its evaluation is NaN if that has to be measured anew.
    best: Best | None = None
    lost_sites: tuple[LostSite, ...] = ()
    evaluation_bytes: int = 0


class Monitor:
    def __init__(
        self,
        training: PolicyTraining,
        evaluator: Evaluator,
        settings: PolicySettings,
        earlier: EarlierProgress,
        writer: PolicyWriter | None,
        listeners: Sequence[Listener],
    ) -> None:
        self.best = earlier.best
        self._training, self._evaluator = training, evaluator
        self._settings, self._earlier, self._writer = settings, earlier, writer
        self._listeners = [writer.add, *listeners] if writer else listeners
        self._history = list(earlier.history)
        last = earlier.history[-1] if earlier.history else None
        self._time_zero = earlier.began - (last.seconds if last else 0)
        self._episodes = last.episodes if last else 0
        self._recent: deque[Outcome] = deque(maxlen=100)
        #: The latest of each figure about learning.
        self._diagnostics: dict[str, Any] = {"loss": None}
        #: The time and the counts of the latest records, of which the first is the base of rates.
        self._marks = deque([(self._now(), training.counts)])
        self._saved_at = time.monotonic()
        self._rng = np.random.default_rng([settings.seed, training.counts.steps])
        self._reached = False
        self._interrupts = training.interrupts

    def run(self) -> tuple[np.ndarray, PolicyReport]:
        """The best state, and the report. Ctrl-C ends the run in good order."""
        scores = None
        try:
            self._score_earlier_best()
            self._follow()
            last = self._stop()
            if not self._reached:
                self._evaluate(self._training.milestone(last.counts, last.state))
            assert self.best
            scores = self._final_scores(self.best.state)
        except KeyboardInterrupt:
            last = self._stop()
        if scores is None and (waiting := len(self._training.backlog)):
            logger.warning(
                "%d evaluations hadn't run yet, so the latest policy may be better than the best",
                waiting,
            )
        while self._training.backlog:
            self._take_figures(self._training.backlog.popleft())
        if not self._history or self._history[-1].steps < last.counts.steps:
            self._record(self._training.milestone(last.counts, last.state), self._now())
        report = self._report(last.counts, scores)
        if self._writer:
            self._writer.end(report)
        return (self.best or last).state, report

    def _score_earlier_best(self) -> None:
        """The weights that the run starts from stay the best until later ones do better."""
        if (best := self.best) is None or not math.isnan(best.evaluation):
            return
        if self._history:
            scores = self._score(best.state, self._settings.eval_episodes)
            self._keep(best._replace(evaluation=scores.best))
        else:
            self.best = None
            self._evaluate(Milestone(Counts(), best.state, [], {}))

    def _follow(self) -> None:
        """With ``eval_every``, training hands its weights in. Without, they are fetched."""
        settings, training = self._settings, self._training
        every = settings.eval_every or math.ceil(settings.steps / _EVALUATIONS)
        evaluated, running = training.counts.steps, True
        while not self._reached and ((running := running and self._poll()) or training.backlog):
            counts = training.counts
            is_due = counts.steps >= next_multiple(every, after=evaluated)
            if training.backlog:
                if self._writer:
                    self._snapshot()
                evaluated = self._evaluate(training.backlog.popleft())
            elif is_due and not settings.eval_every and counts.steps < settings.steps:
                saved = self._snapshot()
                evaluated = self._evaluate(training.milestone(saved.counts, saved.state))
            elif not is_due and self._are_metrics_due():
                self._record(training.milestone(counts, _NO_STATE), self._now())
            if self._writer and time.monotonic() >= self._saved_at + _SAVE_SECONDS:
                self._snapshot()

    def _are_metrics_due(self) -> bool:
        return self._now() >= self._marks[-1][0] + _METRICS_SECONDS * max(1, self._now() / 500)

    def _stop(self) -> SavedState:
        with self._interrupts:
            self._training.stop()
        while self._poll():
            pass
        return self._snapshot()

    def _poll(self) -> bool:
        with self._interrupts:
            return self._training.poll()

    def _snapshot(self) -> SavedState:
        with self._interrupts:
            saved = self._training.snapshot()
        # Sites go on from their checkpoint. Until they have one, the run has to start over.
        writer = self._writer if saved.counts.steps else None
        if writer and (self._settings.has_learner or (writer.directory / CHECKPOINT_FILE).exists()):
            writer.save_last(saved)
        self._saved_at = time.monotonic()
        return saved

    def _evaluate(self, milestone: Milestone) -> int:
        """Returns its steps. A target needs a second evaluation, since one of many can be lucky."""
        now, target = self._now(), self._settings.target_return
        counts, state = milestone.counts, milestone.state
        scores = self._score(state, self._settings.eval_episodes)
        if target is not None and scores.best >= target:
            scores = self._score(state, SCORE_EPISODES)
            self._reached = scores.best >= target
        to_beat = self.best.evaluation if self.best else math.nan
        if self._reached or math.isnan(to_beat) or scores.best >= to_beat:
            self._keep(Best(state, counts.steps, scores.best))
        self._record(milestone, now, scores)
        return counts.steps

    def _keep(self, best: Best) -> None:
        self.best = best
        if self._writer:
            self._writer.save_best(best)

    def _final_scores(self, state: np.ndarray) -> MeanReturns:
        """Drawn actions are always tried, since a greedy score alone can hide a good policy."""
        only_greedy = self._settings.eval_actions == "greedy"
        can_sample = not ALGORITHMS[self._settings.algo].q_values
        return self._score(state, SCORE_EPISODES, "both" if only_greedy and can_sample else None)

    def _score(self, state: np.ndarray, n_episodes: int, actions: str | None = None) -> MeanReturns:
        settings, seed = self._settings, int(self._rng.integers(2**31))
        scores = self._evaluator.score(state, n_episodes, seed, actions or settings.eval_actions)
        if scores.cut_off and settings.eval_max_steps == PolicySettings.eval_max_steps:
            warn_of_endless_episodes(settings.eval_max_steps, "eval_max_steps")
        return scores

    def _now(self) -> float:
        return time.monotonic() - self._time_zero

    def _take_figures(self, milestone: Milestone) -> None:
        self._recent += milestone.outcomes
        self._episodes += len(milestone.outcomes)
        self._diagnostics |= milestone.diagnostics

    def _record(self, milestone: Milestone, now: float, scores: MeanReturns | None = None) -> None:
        self._take_figures(milestone)
        counts, (_, earlier) = milestone.counts, self._marks[-1]
        # Sites' steps count when their round closes, which may be after they were evaluated.
        totals = {name: max(getattr(counts, name), getattr(earlier, name)) for name in _TOTALS}
        counts = dataclasses.replace(counts, **totals)
        returns, lengths = (
            map(fmean, zip(*self._recent, strict=True)) if self._recent else (None, None)
        )
        # Steps are counted in bursts, so a rate over a moment would be far off.
        while len(self._marks) > 1 and self._marks[1][0] <= now - _METRICS_SECONDS:
            self._marks.popleft()
        then, base = self._marks[0]
        seconds, lags = max(now - then, 1e-9), counts.lag_count - earlier.lag_count
        metrics = Metrics(
            seconds=now,
            steps=counts.steps,
            updates=counts.updates,
            episodes=self._episodes,
            rounds=counts.rounds,
            bytes=counts.bytes,
            steps_per_second=(counts.steps - base.steps) / seconds,
            updates_per_second=(counts.updates - base.updates) / seconds,
            episode_return=returns,
            episode_length=lengths,
            drift=self._training.drift,
            policy_lag=(counts.lag_sum - earlier.lag_sum) / lags if lags > 0 else None,
            evaluation=scores and scores.best,
            greedy_evaluation=scores and scores.greedy,
            sampled_evaluation=scores and scores.sampled,
            cut_off=scores and scores.cut_off,
            **self._diagnostics,
        )
        self._marks.append((now, counts))
        self._history.append(metrics)
        for listener in self._listeners:
            listener(metrics)

    def _report(self, counts: Counts, scores: MeanReturns | None) -> PolicyReport:
        training, has_learner = self._training, self._settings.has_learner
        only_greedy = self._settings.eval_actions == "greedy"
        lagged = counts.lag_count > 0
        # Sites that were lost before are already in their run's checkpoint.
        earlier = self._earlier.lost_sites if has_learner else ()
        return PolicyReport(
            algo=self._settings.algo,
            score=scores and (scores.greedy if only_greedy else scores.best),
            steps=counts.steps,
            updates=counts.updates,
            episodes=self._episodes,
            sites=self._settings.sites or 0,
            rounds=counts.rounds,
            subrounds=training.subrounds,
            bytes=counts.bytes,
            weight_bytes=counts.weight_bytes if has_learner else None,
            seconds=self._now(),
            policy_lag=counts.lag_sum / counts.lag_count if lagged else None,
            max_policy_lag=counts.lag_most if lagged else None,
            best_steps=self.best.steps if self.best else None,
            reached_target=self._reached,
            interrupted=scores is None,
            site_steps=dict(sorted(counts.site_steps.items())),
            lost_sites=(*earlier, *training.lost_sites()),
            history=tuple(self._history),
            greedy_score=scores and scores.greedy,
            sampled_score=scores and scores.sampled,
            evaluation_bytes=self._earlier.evaluation_bytes + training.evaluation_bytes,
        )
