"""Actors that keep their experience in shards of a replay, and a learner that draws from those.

A transition travels only if it is drawn. The learner paces the actors by ``steps_per_update``.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections import Counter, deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..envs import Tree, batches
from .actor import Actor
from .agent import Agent
from .learner import PolicyLearner
from .messages import ActorId, RolloutDone
from .replay import Replay, Sample, Transitions, compressed, expanded
from .returns import n_step
from .rollouts import Rollout, flat
from .settings import ReplaySettings

#: How many of a rollout's observations the learner gets, for its statistics.
_OBSERVATIONS_SENT = 32
#: Each actor may have this many rollouts to play, so that it needn't wait between them.
_MAX_CREDITS = 2


class ShardUpdate(NamedTuple):
    """What the learner gets in place of a rollout: the shard's totals, and data for statistics."""

    size: int
    mass: float
    observations: Tree
    rewards: np.ndarray
    discounted: np.ndarray


class SampleRequest(NamedTuple):
    incarnation: int


class SampleReply(NamedTuple):
    sender: ActorId
    sample: Sample


class Priorities(NamedTuple):
    incarnation: int
    keys: np.ndarray
    errors: np.ndarray


def shard_capacity(total: int, actor: int, n_actors: int) -> int:
    return (total + actor) // n_actors


def scaled_sums(sums: np.ndarray, agent: Agent, settings: ReplaySettings) -> np.ndarray:
    return agent.inputs.scaled(sums, settings.n_step) if settings.normalize_rewards else sums


class Shard:
    """One actor's part of the replay."""

    def __init__(
        self, agent: Agent, settings: ReplaySettings, actor: int, n_actors: int, seed: Sequence[int]
    ) -> None:
        capacity = shard_capacity(settings.capacity, actor, n_actors)
        self.replay = Replay(capacity, settings.priority_exponent)
        self.agent, self.settings = agent, settings
        self.rng = np.random.default_rng([*seed, 1])

    def first_errors(self, rollout: Rollout, transitions: Transitions, seen: Tree) -> np.ndarray:
        """The basis of new transitions' priorities. Their observations are rows of ``seen``."""
        return np.ones(len(transitions.sums))

    def add(self, rollout: Rollout) -> ShardUpdate:
        """Store a rollout's n-step transitions."""
        settings, (length, width) = self.settings, rollout.rewards.shape
        sums, discounts, last = n_step(rollout.steps(), settings.gamma, settings.n_step)
        # A step leads to the next row's observation, or if truncated, to one appended to the rows.
        successors = np.arange(width, (length + 1) * width).reshape(length, width)
        seen = flat(rollout.observations)
        if rollout.finals is not None:
            appended = (length + 1) * width + np.arange(rollout.truncations.sum())
            successors[rollout.truncations] = appended
            seen = batches.join([seen, rollout.finals])
        following = flat(successors[last, np.arange(width)])
        sums, discounts = flat(sums).astype(np.float32), flat(discounts).astype(np.float32)
        by_row = Transitions(slice(length * width), flat(rollout.draws), sums, discounts, following)
        packed = compressed(seen)
        now, later = batches.take(packed, by_row.observations), batches.take(packed, following)
        errors = self.first_errors(rollout, by_row, seen)
        self.replay.add(by_row._replace(observations=now, following=later), errors)
        rows = self.rng.integers(length * width, size=_OBSERVATIONS_SENT).tolist()
        sent = self.agent.inputs.for_update(batches.take(seen, rows))
        size, mass = len(self.replay), self.replay.mass
        return ShardUpdate(size, mass, sent, rollout.rewards, rollout.discounted)

    def sample(self) -> Sample:
        return self.replay.sample(self.settings.batch_size, self.rng)


class ReplayActor(Actor):
    settings: ReplaySettings
    shard_class: type[Shard] = Shard

    def setup(self) -> None:
        self.shard = self.shard_class(
            self.agent, self.settings, self.id.actor, self.n_actors, self.seed
        )

    def experience(self, rollout: Rollout) -> ShardUpdate:
        return self.shard.add(rollout)

    def on_message(self, message: SampleRequest | Priorities) -> None:
        if isinstance(message, SampleRequest):
            self.tell(SampleReply, self.shard.sample())
        else:
            self.shard.replay.update(message.keys, message.errors)


class ReplayLearner(PolicyLearner):
    settings: ReplaySettings

    @abstractmethod
    def learn_from(self, batch: Transitions, priorities: np.ndarray) -> tuple[float, np.ndarray]:
        """Take a gradient step on a batch with scaled rewards. Returns its loss and TD errors."""

    def setup(self) -> None:
        self._example = self.agent.random_observations(1)
        self._sizes, self._masses = np.zeros((2, self.n_actors))
        self._requests: Counter[int] = Counter()
        self._queue: deque[SampleReply] = deque()
        #: The steps and the updates when the replay had filled. ``steps_per_update`` counts on.
        self._filled_at: tuple[int, int] | None = None

    def request(self) -> None:
        settings = self.settings
        limit = min(settings.steps, self._steps_learnt() + _MAX_CREDITS * self.batch_steps)
        while self.requested_steps < limit:
            if not self.credit_least_busy(at_most=_MAX_CREDITS):
                break
        while self._filled_at and len(self._queue) + self._requests.total() < settings.queue_size:
            # A shard is picked by its mass, so a transition's chance is as in one large replay.
            ends = np.cumsum(self._masses)
            actor = int(np.searchsorted(ends, ends[-1] * (1 - self.rng.random())))
            self._requests[actor] += 1
            self.tell(actor, SampleRequest)

    def on_message(self, message: RolloutDone | SampleReply) -> None:
        actor = message.sender.actor
        if isinstance(message, SampleReply):
            self._requests[actor] -= 1
            self._masses[actor] = message.sample.mass
            self._queue.append(message)
            return
        self._sizes[actor], self._masses[actor], seen, rewards, discounted = message.experience
        self.record_lag(message.version)
        self.update_statistics(seen, rewards, discounted)
        if not self._filled_at and self._sizes.sum() >= self.settings.learning_starts:
            self._filled_at = self.counts.steps, self.counts.updates

    def on_new_actor(self, actor: int) -> None:
        self._sizes[actor] = self._masses[actor] = self._requests[actor] = 0
        if self._sizes.sum() < self.settings.learning_starts:
            self._filled_at = None

    def can_learn(self) -> bool:
        paced = self.settings.steps_per_update is not None
        return bool(self._queue) and not (paced and self._steps_learnt() > self.counts.steps)

    def learn(self) -> float:
        sender, (drawn, keys, priorities, _) = self._queue.popleft()
        batch = drawn._replace(
            observations=expanded(drawn.observations, self._example),
            sums=scaled_sums(drawn.sums, self.agent, self.settings),
            following=expanded(drawn.following, self._example),
        )
        loss, errors = self.learn_from(batch, priorities)
        if self.settings.priority_exponent and self.actors[sender.actor] == sender.incarnation:
            self.tell(sender.actor, Priorities, keys, errors)
        return loss

    def finished(self) -> bool:
        """Actors run ahead, so the gradient steps for their last rollouts are still owed."""
        return self._steps_learnt() >= self.counts.steps >= self.settings.steps

    def _steps_learnt(self) -> float:
        """The steps that the updates so far account for, at ``steps_per_update``."""
        ratio = self.settings.steps_per_update
        if not self._filled_at or ratio is None:
            return math.inf
        steps, updates = self._filled_at
        return steps + ratio * (self.counts.updates - updates)
