"""Follows a run: its metrics, its evaluations, and what it saves."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from ...workers.rl.messages import Counts, SavedState
from ...workers.rl.rollouts import Outcome
from ...workers.rl.settings import PolicySettings
from ..runs import CHECKPOINT_FILE, LostSite
from ..sampling import Episodes
from .directory import Best, PolicyWriter
from .report import Metrics, PolicyReport
from .training import PolicyTraining

#: The episodes behind a report's score, and behind the check that a target was really reached.
SCORE_EPISODES = 20
_EVALUATIONS = 20
_METRICS_SECONDS = 1.0
_SAVE_SECONDS = 5.0

Listener = Callable[[Metrics], object]
#: Plays with an agent's state, for a number of episodes and from a seed.
Play = Callable[[np.ndarray, int, int], Episodes]


class EarlierProgress(NamedTuple):
    """What earlier starts of a run left, and when this one began."""

    began: float
    history: Sequence[Metrics] = ()
    best: Best | None = None
    lost_sites: tuple[LostSite, ...] = ()


class Monitor:
    def __init__(
        self,
        training: PolicyTraining,
        play: Play,
        settings: PolicySettings,
        earlier: EarlierProgress,
        writer: PolicyWriter | None,
        listeners: Sequence[Listener],
    ) -> None:
        self.best = earlier.best
        self._training, self._play = training, play
        self._settings, self._earlier, self._writer = settings, earlier, writer
        self._listeners = [writer.add, *listeners] if writer else listeners
        self._history = list(earlier.history)
        last = earlier.history[-1] if earlier.history else None
        self._time_zero = earlier.began - (last.seconds if last else 0)
        self._episodes = last.episodes if last else 0
        self._recent: deque[Outcome] = deque(maxlen=100)
        self._before = self._now(), training.counts
        self._saved_at = time.monotonic()
        self._rng = np.random.default_rng([settings.seed, training.counts.steps])
        self._reached = False
        self._interrupts = training.interrupts

    def run(self) -> tuple[np.ndarray, PolicyReport]:
        """The best state, and the report. Ctrl-C ends the run in good order."""
        score = None
        try:
            self._follow()
            last = self._stop()
            if not self._reached:
                self._evaluate(last)
            assert self.best
            score = self._mean_return(self.best.state, SCORE_EPISODES)
        except KeyboardInterrupt:
            last = self._stop()
        if not self._history or self._history[-1].steps < last.counts.steps:
            self._record(last.counts, self._now())
        report = self._report(last.counts, score)
        if self._writer:
            self._writer.end(report)
        return (self.best or last).state, report

    def _follow(self) -> None:
        settings, training = self._settings, self._training
        every = settings.eval_every or math.ceil(settings.steps / _EVALUATIONS)
        due = (training.counts.steps // every + 1) * every
        while not self._reached and self._poll():
            if due <= training.counts.steps < settings.steps:
                saved = self._snapshot()
                due = (saved.counts.steps // every + 1) * every
                self._evaluate(saved)
            elif self._now() >= self._before[0] + _METRICS_SECONDS * max(1, self._now() / 500):
                self._record(training.counts, self._now())
            if self._writer and time.monotonic() >= self._saved_at + _SAVE_SECONDS:
                self._snapshot()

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

    def _evaluate(self, saved: SavedState) -> None:
        """A target counts only if a second evaluation agrees, since one of many can be lucky."""
        now, target = self._now(), self._settings.target_return
        mean = self._mean_return(saved.state, self._settings.eval_episodes)
        if target is not None and mean >= target:
            mean = self._mean_return(saved.state, SCORE_EPISODES)
            self._reached = mean >= target
        if self._reached or self.best is None or mean >= self.best.evaluation:
            self.best = Best(saved.state, saved.counts.steps, mean)
            if self._writer:
                self._writer.save_best(self.best)
        self._record(saved.counts, now, mean)

    def _mean_return(self, state: np.ndarray, n_episodes: int) -> float:
        seed = int(self._rng.integers(2**31))
        return float(self._play(state, n_episodes, seed).total_rewards.mean())

    def _now(self) -> float:
        return time.monotonic() - self._time_zero

    def _record(self, counts: Counts, now: float, evaluation: float | None = None) -> None:
        training, (then, earlier) = self._training, self._before
        while training.outcomes:
            self._recent.append(training.outcomes.popleft())
            self._episodes += 1
        returns, lengths = (
            map(fmean, zip(*self._recent, strict=True)) if self._recent else (None, None)
        )
        seconds, lags = max(now - then, 1e-9), counts.lag_count - earlier.lag_count
        metrics = Metrics(
            seconds=now,
            steps=counts.steps,
            updates=counts.updates,
            episodes=self._episodes,
            rounds=counts.rounds,
            bytes=counts.bytes,
            steps_per_second=(counts.steps - earlier.steps) / seconds,
            updates_per_second=(counts.updates - earlier.updates) / seconds,
            episode_return=returns,
            episode_length=lengths,
            loss=training.loss,
            drift=training.drift,
            policy_lag=(counts.lag_sum - earlier.lag_sum) / lags if lags > 0 else None,
            evaluation=evaluation,
        )
        self._before = now, counts
        self._history.append(metrics)
        for listener in self._listeners:
            listener(metrics)

    def _report(self, counts: Counts, score: float | None) -> PolicyReport:
        training, has_learner = self._training, self._settings.has_learner
        lagged = counts.lag_count > 0
        # Sites that were lost before are already in their run's checkpoint.
        earlier = self._earlier.lost_sites if has_learner else ()
        return PolicyReport(
            algo=self._settings.algo,
            score=score,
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
            interrupted=score is None,
            site_steps=dict(sorted(counts.site_steps.items())),
            lost_sites=(*earlier, *training.lost_sites()),
            history=tuple(self._history),
        )
