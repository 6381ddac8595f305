"""Follows a run: its metrics, its evaluations, and what it saves."""

from __future__ import annotations

import dataclasses
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np

from ...workers.rl.agent import Agent
from ...workers.rl.rollouts import Outcome
from ...workers.rl.settings import PolicySettings
from ...workers.rl.team import Counts, Saved
from ..runs import CHECKPOINT_FILE
from .directory import Best, PolicyWriter
from .evaluation import Evaluator
from .report import Metrics, PolicyReport
from .training import PolicyTraining

#: The episodes behind a report's score, and behind the check that a target was really reached.
SCORE_EPISODES = 20
_EVALUATIONS = 20
_LINE_SECONDS = 1.0
_SAVE_SECONDS = 5.0

Listener = Callable[[Metrics], object]


@dataclasses.dataclass
class Past:
    """What earlier starts of a run left, and when this one began."""

    began: float
    history: list[Metrics] = dataclasses.field(default_factory=list)
    best: Best | None = None
    lost_sites: tuple = ()


class Monitor:
    def __init__(
        self,
        trainee: PolicyTraining,
        agent: Agent,
        evaluator: Evaluator,
        settings: PolicySettings,
        past: Past,
        writer: PolicyWriter | None,
        listeners: Sequence[Listener],
    ) -> None:
        self.best = past.best
        self._trainee, self._agent, self._evaluator = trainee, agent, evaluator
        self._settings, self._past, self._writer = settings, past, writer
        self._listeners = listeners
        self._history = past.history
        last = past.history[-1] if past.history else None
        self._zero = past.began - (last.seconds if last else 0)
        self._episodes = last.episodes if last else 0
        self._latest: deque[Outcome] = deque(maxlen=100)
        self._before = self._now(), trainee.counts
        self._saved_at = time.monotonic()
        self._rng = np.random.default_rng([settings.seed, trainee.counts.steps])
        self._reached = False
        self._interrupts = trainee.interrupts

    def run(self) -> tuple[np.ndarray, PolicyReport]:
        """The best state, and the report. Ctrl-C ends the run in good order."""
        score = None
        try:
            self._follow()
            last = self._conclude()
            if not self._reached:
                self._evaluate(last)
            assert self.best
            score = self._mean_return(self.best.state, SCORE_EPISODES)
        except KeyboardInterrupt:
            last = self._conclude()
        if not self._history or self._history[-1].steps < last.counts.steps:
            self._record(last.counts, self._now())
        report = self._report(last.counts, score)
        if self._writer:
            self._writer.end(report)
        return (self.best or last).state, report

    def _follow(self) -> None:
        settings, trainee = self._settings, self._trainee
        every = settings.eval_every or math.ceil(settings.steps / _EVALUATIONS)
        due = (trainee.counts.steps // every + 1) * every
        while not self._reached and self._poll():
            if due <= trainee.counts.steps < settings.steps:
                saved = self._snapshot()
                due = (saved.counts.steps // every + 1) * every
                self._evaluate(saved)
            elif self._now() >= self._before[0] + _LINE_SECONDS * max(1, self._now() / 500):
                self._record(trainee.counts, self._now())
            if self._writer and time.monotonic() >= self._saved_at + _SAVE_SECONDS:
                self._snapshot()

    def _conclude(self) -> Saved:
        with self._interrupts:
            self._trainee.stop()
        while self._poll():
            pass
        return self._snapshot()

    def _poll(self) -> bool:
        with self._interrupts:
            return self._trainee.poll()

    def _snapshot(self) -> Saved:
        with self._interrupts:
            saved = self._trainee.snapshot()
        # Sites go on from their checkpoint. Until they have one, the run has to start over.
        writer = self._writer if saved.counts.steps else None
        if writer and (self._trainee.has_learner or (writer.directory / CHECKPOINT_FILE).exists()):
            writer.save_last(saved)
        self._saved_at = time.monotonic()
        return saved

    def _evaluate(self, saved: Saved) -> None:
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
        return float(
            self._evaluator.play(self._agent, state, n_episodes, seed).total_rewards.mean()
        )

    def _now(self) -> float:
        return time.monotonic() - self._zero

    def _record(self, counts: Counts, now: float, evaluation: float | None = None) -> None:
        trainee, (then, earlier) = self._trainee, self._before
        while trainee.outcomes:
            self._latest.append(trainee.outcomes.popleft())
            self._episodes += 1
        returns, lengths = (
            map(fmean, zip(*self._latest, strict=True)) if self._latest else (None, None)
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
            loss=trainee.loss,
            drift=trainee.drift,
            policy_lag=(counts.lag_sum - earlier.lag_sum) / lags if lags > 0 else None,
            evaluation=evaluation,
        )
        self._before = now, counts
        self._history.append(metrics)
        if self._writer:
            self._writer.add(metrics)
        for listener in self._listeners:
            listener(metrics)

    def _report(self, counts: Counts, score: float | None) -> PolicyReport:
        trainee, lagged = self._trainee, counts.lag_count > 0
        earlier = self._past.lost_sites if trainee.has_learner else ()  # a checkpoint has sites'
        return PolicyReport(
            algo=self._settings.algo,
            score=score,
            steps=counts.steps,
            updates=counts.updates,
            episodes=self._episodes,
            sites=self._settings.sites or 0,
            rounds=counts.rounds,
            subrounds=trainee.subrounds,
            bytes=counts.bytes,
            weight_bytes=counts.weight_bytes if trainee.has_learner else None,
            seconds=self._now(),
            policy_lag=counts.lag_sum / counts.lag_count if lagged else None,
            max_policy_lag=counts.lag_most if lagged else None,
            best_steps=self.best.steps if self.best else None,
            reached_target=self._reached,
            interrupted=score is None,
            site_steps=dict(sorted(counts.site_steps.items())),
            lost_sites=(*earlier, *trainee.lost_sites()),
            history=tuple(self._history),
        )
