"""Ape-X DQN (Horgan et al., 2018).

Each actor explores at its own rates, and keeps n-step transitions in its own shard of a prioritised
replay, so a transition travels only if it is drawn. The learner takes double Q-learning steps on
batches from the shards, and sends the new priorities back.
"""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ..envs import Tree, batches
from .actor import Actor
from .agent import Agent
from .learner import PolicyLearner
from .messages import ActorId, RolloutDone
from .replay import Replay, Sample, Transitions, compressed, expanded
from .returns import StepOutcomes
from .rollouts import Rollout, flat
from .settings import ApexSettings

#: Exploration rates fall from ε to ε to the power of 1 plus this.
_EXPONENT_RANGE = 7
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


def action_values(outputs: Any, values: Any) -> Any:
    """The duelling network's Q = V + A − mean(A), for arrays or tensors."""
    return values[:, None] + outputs - outputs.mean(1)[:, None]


def n_step(steps: StepOutcomes, gamma: float, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each step: its n-step sum of rewards, the discount after it, and the sum's last step.

    A sum stops early at the end of its episode, or of the arrays.
    """
    length, width = steps.rewards.shape
    columns, continues = np.arange(width), steps.continues
    last = np.repeat(np.arange(length)[:, None], width, axis=1)
    sums, discounts = steps.rewards.astype(np.float64), np.full((length, width), gamma)
    for _ in range(n - 1):
        more = continues[last, columns] & (last < length - 1)
        last = last + more
        sums = sums + more * discounts * steps.rewards[last, columns]
        discounts = np.where(more, discounts * gamma, discounts)
    return sums, discounts * ~steps.terminations[last, columns], last


def exploration_rates(settings: ApexSettings, actor: int, n_actors: int) -> np.ndarray:
    """ε^(1 + 7i/(N − 1)) for the i-th of all N environments, which the actors take in turn."""
    if settings.epsilons:
        return np.full(settings.n_envs, settings.epsilons[actor])
    i = actor + n_actors * np.arange(settings.n_envs)
    return settings.epsilon ** (1 + _EXPONENT_RANGE * i / max(1, n_actors * settings.n_envs - 1))


def shard_capacity(total: int, actor: int, n_actors: int) -> int:
    return (total + actor) // n_actors


def _scaled(sums: np.ndarray, agent: Agent, settings: ApexSettings) -> np.ndarray:
    return agent.inputs.scaled(sums, settings.n_step) if settings.normalize_rewards else sums


class Shard:
    """One actor's part of the replay, and the ε-greedy choice of the actions that fill it."""

    def __init__(
        self, agent: Agent, settings: ApexSettings, actor: int, n_actors: int, seed: Sequence[int]
    ) -> None:
        self.replay = Replay(shard_capacity(settings.capacity, actor, n_actors), settings.alpha)
        self._agent, self._settings = agent, settings
        self._rates = self._final_rates = exploration_rates(settings, actor, n_actors)
        self._rng = np.random.default_rng([*seed, 1])

    def decay_exploration(self, steps: int) -> None:
        if decay := self._settings.epsilon_decay_steps:
            self._rates = self._final_rates + (1 - self._final_rates) * max(0, 1 - steps / decay)

    def choose(self, outputs: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        q, n = action_values(outputs, values), len(outputs)
        explores = self._rng.random(n) < self._rates
        actions = np.where(explores, self._rng.integers(q.shape[1], size=n), q.argmax(1))
        return actions[:, None], q[np.arange(n), actions]

    def add(self, rollout: Rollout) -> ShardUpdate:
        """Store a rollout's transitions, with their TD errors as first priorities."""
        settings, (length, width) = self._settings, rollout.rewards.shape
        sums, discounts, last = n_step(rollout.steps(), settings.gamma, settings.n_step)
        # A step leads to the next row's observation, or if truncated, to one appended to the rows.
        successors = np.arange(width, (length + 1) * width).reshape(length, width)
        seen = flat(rollout.observations)
        if rollout.finals is not None:
            appended = (length + 1) * width + np.arange(rollout.truncations.sum())
            successors[rollout.truncations] = appended
            seen = batches.join([seen, rollout.finals])
        following = flat(successors[last, np.arange(width)])
        best = action_values(*self._agent.infer(seen)[:2]).max(1)[following]
        sums, discounts = flat(sums).astype(np.float32), flat(discounts).astype(np.float32)
        errors = _scaled(sums, self._agent, settings) + discounts * best - flat(rollout.scores)
        packed = compressed(seen)
        now, later = batches.take(packed, slice(length * width)), batches.take(packed, following)
        self.replay.add(Transitions(now, flat(rollout.draws), sums, discounts, later), errors)
        rows = self._rng.integers(length * width, size=_OBSERVATIONS_SENT).tolist()
        sent = self._agent.inputs.for_update(batches.take(seen, rows))
        size, mass = len(self.replay), self.replay.mass
        return ShardUpdate(size, mass, sent, rollout.rewards, rollout.discounted)

    def sample(self) -> Sample:
        return self.replay.sample(self._settings.batch_size, self._rng)


class ApexActor(Actor):
    settings: ApexSettings

    def setup(self) -> None:
        self._shard = Shard(self.agent, self.settings, self.id.actor, self.n_actors, self.seed)
        self.choose = self._shard.choose

    def on_rollout_start(self, steps: int) -> None:
        self._shard.decay_exploration(steps)

    def experience(self, rollout: Rollout) -> ShardUpdate:
        return self._shard.add(rollout)

    def on_message(self, message: SampleRequest | Priorities) -> None:
        if isinstance(message, SampleRequest):
            self.tell(SampleReply, self._shard.sample())
        else:
            self._shard.replay.update(message.keys, message.errors)


class ApexLearner(PolicyLearner):
    settings: ApexSettings

    def setup(self) -> None:
        self._target = Agent(self.agent.design, self.published.state, str(self.agent.device))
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
        settings, agent = self.settings, self.agent
        sender, (transitions, keys, priorities, _) = self._queue.popleft()
        following = expanded(transitions.following, self._example)
        picks = agent.infer(following)[0].argmax(1)
        later = action_values(*self._target.infer(following)[:2])[np.arange(len(keys)), picks]
        targets = _scaled(transitions.sums, agent, settings) + transitions.discounts * later
        inputs = agent.tensors(expanded(transitions.observations, self._example))
        q = action_values(*agent.network(inputs)).gather(1, agent.tensor(transitions.actions))[:, 0]
        # The weights are (N·P(i))^−β over the batch's largest, so N and the total mass cancel.
        weights = agent.tensor((priorities / priorities.min()) ** -settings.beta, torch.float32)
        losses = torch.nn.functional.huber_loss(q, agent.tensor(targets), reduction="none")
        loss = (weights * losses).mean()
        self.adam.step(loss, self.rate)
        if self.actors[sender.actor] == sender.incarnation:
            self.tell(sender.actor, Priorities, keys, q.detach().cpu().numpy() - targets)
        if (self.counts.updates + 1) % settings.target_every == 0:
            self._target.set_state(agent.get_state())
        return loss.item()

    def finished(self) -> bool:
        return self.counts.steps >= self.settings.steps

    def _steps_learnt(self) -> float:
        """The steps that the updates so far account for, at ``steps_per_update``."""
        ratio = self.settings.steps_per_update
        if not self._filled_at or ratio is None:
            return math.inf
        steps, updates = self._filled_at
        return steps + ratio * (self.counts.updates - updates)
