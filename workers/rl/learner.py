"""The learner's task: it hands out credit, takes in what actors play, and publishes weights."""

from __future__ import annotations

import dataclasses
import time
from abc import ABC, abstractmethod
from collections import Counter
from contextlib import ExitStack
from typing import Any

import numpy as np

from ...protocol.safe_functions import Zone
from ...pubsub import Pub, Sub
from .adam import Adam
from .agent import Agent
from .rollouts import Outcome
from .team import SAVE, STOP, ActorReady, Credit, News, Played, Saved, Team, Weights

_NEWS_SECONDS = 0.05
_MIN_RADIUS = 1e-3


class PolicyLearner(ABC):
    def __init__(self, team: Team, start: Saved, device: str, stack: ExitStack) -> None:
        self.team = team
        self.counts = start.counts
        self.agent = Agent(team.design, start.state, device)
        self.adam = Adam(self.agent, team.settings.max_grad_norm)
        if start.moments is not None:
            self.adam.set_moments(start.moments, start.counts.updates)
        #: The incarnation of each actor that has said hello.
        self.actors: dict[int, int] = {}
        #: For each of them, the credits that it hasn't used.
        self.owed: Counter[int] = Counter()
        self._earlier = dataclasses.replace(start.counts)
        self._outcomes: list[Outcome] = []
        self._losses: list[float] = []
        self._drift: float | None = None
        self._welcome_bytes = 0
        self._hold(start.state)
        self._news = stack.enter_context(Pub(team.topic("news")))
        # An actor that has stopped reading misses weights, and holds nobody up.
        self._weights = stack.enter_context(Pub(team.topic("weights"), lossy=True))
        self._personal = [stack.enter_context(Pub(team.topic(i))) for i in range(team.n_actors)]
        # It comes last, since the client takes the subscription to mean that the learner is ready.
        self._sub = stack.enter_context(Sub(team.topic("learner")))

    # What an algorithm decides

    @abstractmethod
    def take(self, message: Any) -> None:
        """A message of a live actor."""

    @abstractmethod
    def ask(self) -> None:
        """Give credit, and ask for whatever else there is room for."""

    @abstractmethod
    def can_learn(self) -> bool: ...

    @abstractmethod
    def learn(self) -> float:
        """Take one gradient step, and return its loss."""

    def forget(self, actor: int) -> None:  # noqa: B027
        """An actor has been replaced, and won't answer what it was asked."""

    def finished(self) -> bool:
        return self.counts.steps >= self.team.settings.steps and not self.can_learn()

    def is_due(self) -> bool:
        """Whether to publish the weights, after a gradient step."""
        settings = self.team.settings
        if settings.sync == "periodic":
            return self.counts.updates - self.published.version >= (settings.period or 1)
        return self._zone.phi(self.agent.get_state() - self.published.state) >= 0

    # What it can use

    @property
    def rate(self) -> float:
        """The learning rate. The last batch, which may go past ``steps``, still gets some."""
        settings = self.team.settings
        return settings.rate(self.counts.steps / (settings.steps + self.batch_steps))

    @property
    def batch_steps(self) -> int:
        return self.team.settings.rollout * self.team.n_actors

    @property
    def promised(self) -> int:
        """The run's steps once all credit is used."""
        return self.counts.steps + self.owed.total() * self.team.settings.rollout

    def tell(self, actor: int, kind: Any, *fields: Any) -> None:
        self._personal[actor].put(kind(self.actors[actor], *fields))

    def give_credit(self, actor: int) -> None:
        self.tell(actor, Credit, self.counts.steps)
        self.owed[actor] += 1

    def note_lag(self, version: int) -> None:
        counts, lag = self.counts, self.counts.updates - version
        counts.lag_sum += lag
        counts.lag_count += 1
        counts.lag_most = max(counts.lag_most, lag)

    def note_statistics(
        self, observations: Any, rewards: np.ndarray, discounted: np.ndarray, steps: int
    ) -> None:
        self.agent.inputs.update(
            observations, rewards, discounted, min(1, steps / self.counts.steps)
        )

    # The loop

    def serve(self) -> None:
        due = 0.0
        while not self.finished():
            if time.monotonic() >= due:
                if not self._news.subscribers:  # the client has gone
                    return
                self._report()
                due = time.monotonic() + _NEWS_SECONDS
            try:
                message = self._sub.get(0 if self.can_learn() else _NEWS_SECONDS)
            except TimeoutError:
                message = None
            if isinstance(message, str) and message == STOP:
                break
            if message:
                self._receive(message)
            elif self.can_learn():
                self._learn()
            self.ask()
        self._report(save=True, ended=True)
        self._news.close()  # which waits for delivery: once the learner has gone, it counts as lost

    def _receive(self, message: Any) -> None:
        if isinstance(message, str):
            self._report(save=message == SAVE)
            return
        actor, incarnation = message.sender
        if isinstance(message, ActorReady) and incarnation > self.actors.get(actor, -1):
            self.actors[actor], self.owed[actor] = incarnation, 0
            self.forget(actor)
            pub = self._personal[actor]
            before = pub.bytes_sent
            pub.put(self.published)
            self._welcome_bytes += pub.bytes_sent - before
        elif incarnation == self.actors.get(actor):
            if isinstance(message, Played):
                counts, steps = self.counts, self.team.settings.rollout
                self.owed[actor] -= 1
                counts.steps += steps
                counts.site_steps[actor] = counts.site_steps.get(actor, 0) + steps
                self._outcomes += message.outcomes
            self.take(message)

    def _learn(self) -> None:
        self._losses.append(self.learn())
        self.counts.updates += 1
        if self.is_due():
            state = self.agent.get_state()
            self._drift = self._zone.reached(state - self.published.state)
            self._hold(state)
            self.counts.rounds += 1
            self._weights.put(self.published)

    def _hold(self, state: np.ndarray) -> None:
        self.published = Weights(self.counts.updates, state)
        threshold = self.team.settings.threshold
        self._zone = Zone("ball", state, threshold, _MIN_RADIUS, self.agent.n_weights)

    def _report(self, *, save: bool = False, ended: bool = False) -> None:
        counts, sent = self.counts, self._weights.bytes_sent
        counts.weight_bytes = self._earlier.weight_bytes + sent + self._welcome_bytes
        sent += sum(pub.bytes_sent for pub in self._personal)
        counts.bytes = self._earlier.bytes + sent + self._sub.bytes_received
        saved = Saved(counts, self.agent.get_state(), self.adam.get_moments()) if save else None
        loss = sum(self._losses) / len(self._losses) if self._losses else None
        self._news.put(News(counts, self._outcomes, loss, self._drift, saved, ended))
        self._outcomes, self._losses = [], []
