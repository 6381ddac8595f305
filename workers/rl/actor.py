"""The loop of an actor: a job on a host that plays rollouts for a learner."""

from __future__ import annotations

import time
from collections import deque
from dataclasses import dataclass
from typing import Any

from ...pubsub import Pub, Sub
from ..envs import JobContext
from ..sites import single_threaded
from .agent import Agent
from .frames import FrameSender
from .messages import STOP, ActorId, ActorLearnerPlan, ActorReady, Credit, RolloutDone, Weights
from .rollouts import Choose, Collector, Rollout
from .settings import load_class


@dataclass(frozen=True)
class ActorJob:
    """Runs the algorithm's actor until the client stops it."""

    plan: ActorLearnerPlan
    id: ActorId
    indices: range
    #: The run's steps when it was started, so that a resumed run plays other episodes.
    steps: int

    def run(self, context: JobContext) -> None:
        plan = self.plan
        with (
            single_threaded(),
            Pub(plan.topic("learner")) as pub,
            Sub([plan.topic("weights"), plan.topic(self.id.actor)]) as sub,
        ):
            load_class(plan.design.algorithm.actor)(self, context, sub, pub).serve()


class Actor:
    """Plays one rollout for each `Credit`, and sends it to the learner."""

    #: How actions are chosen. By default they are sampled from the policy.
    choose: Choose | None = None

    def __init__(self, job: ActorJob, context: JobContext, sub: Sub, pub: Pub) -> None:
        self.id, self.settings, self.n_actors = job.id, job.plan.settings, job.plan.n_actors
        self.agent = Agent(job.plan.design)
        self.seed = self.settings.seed, *job.id, job.steps
        self.setup()
        self._context, self._sub, self._pub = context, sub, pub
        self._collector = Collector(
            context.run, job.indices, self.agent, self.settings.gamma, self.seed, self.choose
        )
        self._credits: deque[Credit] = deque()
        self._frames = FrameSender()
        self._version = -1
        self._newer: Weights | None = None

    # What an algorithm may override

    def setup(self) -> None:
        """Make the algorithm's own state."""

    def on_weights(self, version: int) -> None:
        """New weights have been loaded."""

    def on_rollout_start(self, steps: int) -> None:
        """A rollout begins, whose credit was given when the run had taken these steps."""

    def on_message(self, message: Any) -> None:
        """Handle one of the algorithm's own messages from the learner."""

    def experience(self, rollout: Rollout) -> Any:
        """What the learner is sent of a rollout."""
        return self._frames.pack(rollout)

    # The loop

    def tell(self, kind: Any, *fields: Any) -> None:
        """Send the learner a message whose first field is this actor's id."""
        self._pub.put(kind(self.id, *fields))

    def serve(self) -> None:
        self.tell(ActorReady)
        due = 0.0
        while True:
            if time.monotonic() >= due:
                self._context.emit(True)  # a sign of life, and the chance to be cancelled
                due = time.monotonic() + self._context.interval
            # A rollout is played with one set of weights, so that it has one version.
            if self._newer and not len(self._collector):
                self._version, state = self._newer
                self.agent.set_state(state)
                self._newer = None
                self.on_weights(self._version)
            try:
                message = self._sub.get(0 if self._credits else self._context.interval / 4)
            except TimeoutError:
                message = None
            if message == STOP:
                return
            if message:
                self._receive(message)
            elif self._credits:
                self._step()

    def _receive(self, message: Any) -> None:
        if isinstance(message, Weights):
            self._newer = message
        elif message.incarnation != self.id.incarnation:
            return
        elif isinstance(message, Credit):
            self._credits.append(message)
        else:
            self.on_message(message)

    def _step(self) -> None:
        if not len(self._collector):
            self.on_rollout_start(self._credits[0].steps)
        self._collector.step()
        if len(self._collector) == self.settings.unroll:
            self._credits.popleft()
            rollout, outcomes = self._collector.take()
            self.tell(RolloutDone, self._version, outcomes, self.experience(rollout))
