"""An actor: a job on a host that plays rollouts for a learner."""

from __future__ import annotations

import time
from collections import deque
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from ...pubsub import Pub, Sub
from ..envs import Stage
from ..sites import single_threaded
from .agent import Agent
from .apex_actor import Shard
from .rollouts import Collector
from .settings import ApexSettings
from .team import ActorId, ActorReady, Credit, Holding, Played, Sampled, Team, Wanted, Weights


@dataclass(frozen=True)
class Act:
    """It runs until the client stops it."""

    team: Team
    sender: ActorId
    indices: range
    #: The run's steps when it was started, so that a resumed run plays other episodes.
    steps: int

    def run(self, stage: Stage) -> None:
        team = self.team
        with ExitStack() as stack:
            stack.enter_context(single_threaded())
            pub = stack.enter_context(Pub(team.topic("learner")))
            sub = stack.enter_context(Sub([team.topic("weights"), team.topic(self.sender.actor)]))
            _Actor(self, stage, sub, pub).serve()


class _Actor:
    def __init__(self, job: Act, stage: Stage, sub: Sub, pub: Pub) -> None:
        self._stage, self._sub, self._pub, self._sender = stage, sub, pub, job.sender
        settings = self._settings = job.team.settings
        self._agent = Agent(job.team.design)
        seed = settings.seed, *job.sender, job.steps
        self._shard = None
        if isinstance(settings, ApexSettings):
            self._shard = Shard(self._agent, settings, job.sender.actor, job.team.n_actors, seed)
        choose = self._shard.choose if self._shard else None
        self._collector = Collector(
            stage.run, job.indices, self._agent, settings.gamma, seed, choose
        )
        self._credits: deque[Credit] = deque()
        self._version = -1
        self._newer: Weights | None = None

    def serve(self) -> None:
        self._pub.put(ActorReady(self._sender))
        collector, due = self._collector, 0.0
        while True:
            if time.monotonic() >= due:
                self._stage.emit(True)  # a sign of life, and the chance to be cancelled
                due = time.monotonic() + self._stage.interval
            # A rollout is played with one set of weights, so that it has one version.
            if self._newer and not len(collector):
                self._version, state = self._newer
                self._agent.set_state(state)
                self._newer = None
                if getattr(self._settings, "central", False):
                    self._pub.put(Holding(self._sender, self._version))
            try:
                message = self._sub.get(0 if self._credits else self._stage.interval / 4)
            except TimeoutError:
                message = None
            if isinstance(message, str):  # STOP
                return
            if message:
                self._take(message)
            elif self._credits:
                self._play()

    def _take(self, message: Any) -> None:
        if isinstance(message, Weights):
            self._newer = message
        elif message.incarnation != self._sender.incarnation:
            return
        elif isinstance(message, Credit):
            self._credits.append(message)
        elif self._shard and isinstance(message, Wanted):
            self._pub.put(Sampled(self._sender, self._shard.sample()))
        elif self._shard:
            self._shard.replay.update(message.keys, message.errors)

    def _play(self) -> None:
        if self._shard and not len(self._collector):
            self._shard.explore_as_at(self._credits[0].steps)
        self._collector.step()
        if len(self._collector) == self._settings.unroll:
            self._credits.popleft()
            rollout, outcomes = self._collector.take()
            experience = self._shard.add(rollout) if self._shard else rollout
            self._pub.put(Played(self._sender, self._version, outcomes, experience))
