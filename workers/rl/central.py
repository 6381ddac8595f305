"""Synchronous PPO: actors gather a batch, one learner updates, and all take the new weights."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from .learner import PolicyLearner
from .ppo import ppo_steps
from .rollouts import Rollout, side_by_side
from .settings import PPOSettings
from .team import Holding


class CentralLearner(PolicyLearner):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        assert isinstance(self.team.settings, PPOSettings)
        self._settings = self.team.settings
        self._rng = np.random.default_rng([self._settings.seed, self.counts.updates])
        self._holding: dict[int, int] = {}
        self._batch: dict[int, Rollout] = {}
        self._losses_left: Iterator[float] = iter(())
        self._steps_left = 0

    def finished(self) -> bool:
        return super().finished() and not self._batch and not self.owed.total()

    def take(self, message: Any) -> None:
        if isinstance(message, Holding):
            self._holding[message.sender.actor] = message.version
            return
        self.note_lag(message.version)
        self._batch[message.sender.actor] = message.experience
        if len(self._batch) == self.team.n_actors:
            settings, parts = self._settings, [self._batch.pop(a) for a in sorted(self._batch)]
            rollout = side_by_side(parts, self.agent)
            self.note_statistics(
                rollout.observations, rollout.rewards, rollout.discounted, steps=self.batch_steps
            )
            self._losses_left = ppo_steps(
                self.agent, self.adam, rollout, settings, self.rate, self._rng
            )
            self._steps_left = settings.gradient_steps

    def forget(self, actor: int) -> None:
        self._holding.pop(actor, None)

    def ask(self) -> None:
        """No actor plays until all have acknowledged the latest weights."""
        held = [self._holding.get(actor) for actor in range(self.team.n_actors)]
        if self._steps_left or self.finished() or set(held) != {self.published.version}:
            return
        for actor in self.actors:
            if actor not in self._batch and not self.owed[actor]:
                self.give_credit(actor)

    def can_learn(self) -> bool:
        return self._steps_left > 0

    def learn(self) -> float:
        self._steps_left -= 1
        return next(self._losses_left)

    def is_due(self) -> bool:
        return not self._steps_left
