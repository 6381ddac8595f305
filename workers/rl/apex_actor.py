"""What an Ape-X actor adds to acting: exploration, n-step transitions, and its shard."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..envs import batches
from .agent import Agent, action_values
from .replay import Replay, Sample, Transitions, compressed
from .returns import n_step
from .rollouts import Rollout, flat
from .settings import ApexSettings

_LADDER = 7
#: How many of a rollout's observations the learner gets, for its statistics.
_SHOWN = 32


class Summary(NamedTuple):
    size: int
    mass: float
    #: Some of the rollout's observations, and its rewards and discounted rewards.
    glimpse: tuple[batches.Tree, np.ndarray, np.ndarray]


def exploration_rates(settings: ApexSettings, actor: int, n_actors: int) -> np.ndarray:
    """ε^(1 + 7i/(N − 1)) for the i-th of all N environments, which the actors take in turn."""
    if settings.epsilons:
        return np.full(settings.n_envs, settings.epsilons[actor])
    rungs = actor + n_actors * np.arange(settings.n_envs)
    return settings.epsilon ** (1 + _LADDER * rungs / max(1, n_actors * settings.n_envs - 1))


def shard_capacity(total: int, actor: int, n_actors: int) -> int:
    return (total + actor) // n_actors


class Shard:
    """It lies with its actor, so a transition travels only if it is drawn."""

    def __init__(
        self, agent: Agent, settings: ApexSettings, actor: int, n_actors: int, seed: Sequence[int]
    ) -> None:
        self.replay = Replay(shard_capacity(settings.capacity, actor, n_actors), settings.alpha)
        self._agent, self._settings = agent, settings
        self._rates = self._final_rates = exploration_rates(settings, actor, n_actors)
        self._rng = np.random.default_rng([*seed, 1])

    def explore_as_at(self, steps: int) -> None:
        if decay := self._settings.epsilon_decay_steps:
            self._rates = self._final_rates + (1 - self._final_rates) * max(0, 1 - steps / decay)

    def choose(self, outputs: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        q, n = action_values(outputs, values), len(outputs)
        explores = self._rng.random(n) < self._rates
        actions = np.where(explores, self._rng.integers(q.shape[1], size=n), q.argmax(1))
        return actions[:, None], q[np.arange(n), actions]

    def add(self, rollout: Rollout) -> Summary:
        settings, (length, width) = self._settings, rollout.rewards.shape
        sums, discounts, last = n_step(rollout.steps(), settings.gamma, settings.n_step)
        # What follows a step is the next row, or after a truncation one of the finals behind them.
        successors = np.arange(width, (length + 1) * width).reshape(length, width)
        seen = flat(rollout.observations)
        if rollout.finals is not None:
            successors[rollout.truncations] = (length + 1) * width + np.arange(
                rollout.truncations.sum()
            )
            seen = batches.join([seen, rollout.finals])
        following = flat(successors[last, np.arange(width)])
        best = action_values(*self._agent.look(seen)[:2]).max(1)[following]
        sums, discounts = flat(sums).astype(np.float32), flat(discounts).astype(np.float32)
        errors = scaled(sums, self._agent, settings) + discounts * best - flat(rollout.scores)
        packed = compressed(seen)
        now, later = batches.take(packed, slice(length * width)), batches.take(packed, following)
        self.replay.add(Transitions(now, flat(rollout.draws), sums, discounts, later), errors)
        shown = self._agent.inputs.standardised(
            batches.take(seen, self._rng.integers(length * width, size=_SHOWN).tolist())
        )
        glimpse = shown, rollout.rewards, rollout.discounted
        return Summary(len(self.replay), self.replay.mass, glimpse)

    def sample(self) -> Sample:
        return self.replay.sample(self._settings.batch_size, self._rng)


def scaled(sums: np.ndarray, agent: Agent, settings: ApexSettings) -> np.ndarray:
    return agent.inputs.scaled(sums, settings.n_step) if settings.normalize_rewards else sums
