"""The loop of a learner: it hands out credit, learns from experience, and publishes weights."""

from __future__ import annotations

import dataclasses
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...cluster.member import Member
from ...protocol.safe_functions import Zone
from ...pubsub import Pub, Sub
from ..envs import Tree
from .adam import Adam
from .agent import Agent
from .diagnostics import LearningFigures
from .frames import FrameReceiver
from .messages import (
    SAVE,
    STOP,
    ActorLearnerPlan,
    ActorReady,
    Credit,
    LearnerReport,
    RolloutDone,
    SavedState,
    Weights,
)
from .rollouts import Outcome, Rollout, join_rollouts

_REPORT_SECONDS = 0.05
_MIN_RADIUS = 1e-3


class PolicyLearner(ABC):
    """The one learner of a run with actors. An algorithm fills in the abstract methods."""

    def __init__(
        self, plan: ActorLearnerPlan, start: SavedState, device: str, member: Member
    ) -> None:
        self.settings, self.n_actors = plan.settings, plan.n_actors
        #: The steps in one rollout of every actor.
        self.batch_steps = self.settings.rollout * self.n_actors
        self.counts = start.counts
        self.agent = Agent(plan.design, start.state, device)
        self.adam = Adam(self.agent, self.settings.max_grad_norm)
        if start.moments is not None:
            self.adam.set_moments(start.moments, start.counts.updates)
        self.rng = np.random.default_rng([self.settings.seed, self.counts.updates])
        #: The incarnation of each actor that is ready, and the credits that it hasn't used.
        self.actors: dict[int, int] = {}
        self.credits: Counter[int] = Counter()
        self.diagnostics = LearningFigures()
        self._earlier = dataclasses.replace(start.counts)
        self._outcomes: list[Outcome] = []
        self._frames: dict[int, FrameReceiver] = {}
        self._evaluated_at = self.counts.steps
        self._drift: float | None = None
        self._first_weights_bytes = 0
        self._set_published(start.state)
        self._member, stack = member, member.stack
        self._reports = stack.enter_context(Pub(plan.topic("reports")))
        # An actor that has stopped reading misses weights, and holds nobody up.
        self._weights = stack.enter_context(Pub(plan.topic("weights"), lossy=True))
        self._to_actor = [stack.enter_context(Pub(plan.topic(i))) for i in range(self.n_actors)]
        # It is opened last, since the client takes its second topic to mean that it is ready.
        self._sub = stack.enter_context(Sub([plan.topic("learner"), plan.topic(member.task.key)]))
        self.setup()
        if start.extras:
            self.restore(start.extras)

    # What an algorithm decides

    @abstractmethod
    def setup(self) -> None:
        """Make the algorithm's own state."""

    @abstractmethod
    def request(self) -> None:
        """Give credit, and ask for whatever else there is room for."""

    @abstractmethod
    def on_message(self, message: Any) -> None:
        """Handle a `RolloutDone`, or one of the algorithm's own messages, from a live actor."""

    def on_new_actor(self, actor: int) -> None:  # noqa: B027
        """An actor has started. If it replaces another, that one's answers will never come."""

    @abstractmethod
    def can_learn(self) -> bool: ...

    @abstractmethod
    def learn(self) -> float | None:
        """Take one gradient step and return its loss, or None if there was none left to take."""

    def extras(self) -> dict[str, np.ndarray]:
        """What a resumed run needs beside the agent and its Adam."""
        return {}

    def restore(self, extras: dict[str, np.ndarray]) -> None:  # noqa: B027
        """Go on from `extras`."""

    def should_publish(self) -> bool:
        """Whether to publish the weights, after a gradient step."""
        if self.settings.sync == "periodic":
            return self.counts.updates - self.published.version >= (self.settings.period or 1)
        return self._zone.phi(self.agent.get_state() - self.published.state) >= 0

    def finished(self) -> bool:
        return self.counts.steps >= self.settings.steps and not self.can_learn()

    # What it can use

    @property
    def rate(self) -> float:
        """The learning rate. The last batch, which may go past ``steps``, still gets some."""
        return self.settings.rate(self.counts.steps / (self.settings.steps + self.batch_steps))

    @property
    def requested_steps(self) -> int:
        """The run's steps once all credit is used."""
        return self.counts.steps + self.credits.total() * self.settings.rollout

    def tell(self, actor: int, kind: Any, *fields: Any) -> None:
        """Send an actor a message whose first field is its incarnation."""
        self._to_actor[actor].put(kind(self.actors[actor], *fields))

    def give_credit(self, actor: int) -> None:
        self.tell(actor, Credit, self.counts.steps)
        self.credits[actor] += 1

    def credit_least_busy(self, at_most: int) -> bool:
        """Give a credit to the actor that has the fewest. False if all have ``at_most``."""
        actor = min(self.actors, key=self.credits.__getitem__, default=None)
        if actor is None or self.credits[actor] >= at_most:
            return False
        self.give_credit(actor)
        return True

    def record_lag(self, version: int) -> None:
        counts, lag = self.counts, self.counts.updates - version
        counts.lag_sum += lag
        counts.lag_count += 1
        counts.lag_most = max(counts.lag_most, lag)

    def make_batch(self, rollouts: Sequence[Rollout]) -> Rollout:
        """Join actors' rollouts into one, and update the running statistics with it."""
        batch = join_rollouts(rollouts, self.agent)
        self.update_statistics(batch.observations, batch.rewards, batch.discounted)
        return batch

    def update_statistics(self, seen: Tree, rewards: np.ndarray, discounted: np.ndarray) -> None:
        share = min(1, rewards.size / (self.agent.design.inherited_steps + self.counts.steps))
        self.agent.inputs.update(seen, rewards, discounted, share)

    # The loop

    def serve(self) -> None:
        member, due = self._member, 0.0
        while not self.finished():
            if time.monotonic() >= due:
                if not member.wanted():
                    return
                self._report()
                if member.must_move:
                    member.hand_over(self._saved_state())
                    return
                due = time.monotonic() + _REPORT_SECONDS
            try:
                message = self._sub.get(0 if self.can_learn() else _REPORT_SECONDS)
            except TimeoutError:
                message = None
            if message == STOP:
                break
            if message == SAVE:
                self._report(save=True)
            elif message:
                self._receive(message)
            elif self.can_learn():
                self._learn()
            self.request()
        self._report(save=True, ended=True)
        # Closing waits for delivery. A learner that goes before its last report counts as lost.
        self._reports.close()

    def _receive(self, message: Any) -> None:
        actor, incarnation = message.sender
        if isinstance(message, ActorReady) and incarnation > self.actors.get(actor, -1):
            self.actors[actor], self.credits[actor] = incarnation, 0
            self._frames[actor] = FrameReceiver()
            self.on_new_actor(actor)
            pub = self._to_actor[actor]
            before = pub.bytes_sent
            pub.put(self.published)
            self._first_weights_bytes += pub.bytes_sent - before
        elif incarnation == self.actors.get(actor):
            if isinstance(message, RolloutDone):
                self._count_rollout(actor, message.outcomes)
                if isinstance(message.experience, Rollout):
                    message = message._replace(
                        experience=self._frames[actor].unpack(message.experience)
                    )
            self.on_message(message)

    def _count_rollout(self, actor: int, outcomes: list[Outcome]) -> None:
        """Weights go to evaluation only now, so that they have learnt from the steps before."""
        counts, steps = self.counts, self.settings.rollout
        if self.settings.is_evaluation_due(self._evaluated_at, counts.steps):
            self._evaluated_at = counts.steps
            self._report(evaluate=True)
        self.credits[actor] -= 1
        counts.steps += steps
        counts.site_steps[actor] = counts.site_steps.get(actor, 0) + steps
        self._outcomes += outcomes

    def _learn(self) -> None:
        if (loss := self.learn()) is not None:
            self.diagnostics.add(loss=loss, learning_rate=self.rate)
            self.counts.updates += 1
        if self.should_publish():
            state = self.agent.get_state()
            self._drift = self._zone.reached(state - self.published.state)
            self._set_published(state)
            self.counts.rounds += 1
            self._weights.put(self.published)

    def _set_published(self, state: np.ndarray) -> None:
        self.published = Weights(self.counts.updates, state)
        self._zone = Zone("ball", state, self.settings.threshold, _MIN_RADIUS, self.agent.n_weights)

    def _saved_state(self) -> SavedState:
        return SavedState(
            self.counts, self.agent.get_state(), self.adam.get_moments(), self.extras()
        )

    def _report(self, *, save: bool = False, ended: bool = False, evaluate: bool = False) -> None:
        counts, sent = self.counts, self._weights.bytes_sent
        counts.weight_bytes = self._earlier.weight_bytes + sent + self._first_weights_bytes
        sent += sum(pub.bytes_sent for pub in self._to_actor)
        counts.bytes = self._earlier.bytes + sent + self._sub.bytes_received
        saved = self._saved_state() if save else None
        state = self.agent.get_state() if evaluate else None
        figures = self.diagnostics.take()
        self._reports.put(
            LearnerReport(counts, self._outcomes, figures, self._drift, saved, ended, state)
        )
        self._outcomes = []
