"""Ape-X DQN (Horgan et al., 2018).

Each actor explores at its own rates, and keeps n-step transitions in its own shard of a prioritised
replay, so a transition travels only if it is drawn. The learner takes double Q-learning steps on
batches from the shards, and sends the new priorities back.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..envs import Tree
from .agent import Agent
from .diagnostics import explained_variance
from .masking import MASKED
from .off_policy import ReplayActor, ReplayLearner, Shard, scaled_sums
from .replay import Transitions
from .rollouts import Rollout, flat
from .settings import ApexSettings

#: Exploration rates fall from ε to ε to the power of 1 plus this.
_EXPONENT_RANGE = 7


def action_values(outputs: Any, values: Any) -> Any:
    """The duelling network's Q = V + A − mean(A) over allowed actions, for arrays or tensors."""
    allowed = outputs > MASKED / 2
    means = (outputs * allowed).sum(1) / allowed.sum(1, dtype=outputs.dtype)
    return (values - means)[:, None] + outputs


def exploration_rates(settings: ApexSettings, actor: int, n_actors: int) -> np.ndarray:
    """ε^(1 + 7i/(N − 1)) for the i-th of all N environments, which the actors take in turn."""
    if settings.epsilons:
        return np.full(settings.n_envs, settings.epsilons[actor])
    i = actor + n_actors * np.arange(settings.n_envs)
    return settings.epsilon ** (1 + _EXPONENT_RANGE * i / max(1, n_actors * settings.n_envs - 1))


class ApexShard(Shard):
    """A shard with priorities, and the ε-greedy choice of the actions that fill it."""

    settings: ApexSettings

    def __init__(
        self, agent: Agent, settings: ApexSettings, actor: int, n_actors: int, seed: Sequence[int]
    ) -> None:
        super().__init__(agent, settings, actor, n_actors, seed)
        self._rates = self._final_rates = exploration_rates(settings, actor, n_actors)

    def decay_exploration(self, steps: int) -> None:
        if decay := self.settings.epsilon_decay_steps:
            self._rates = self._final_rates + (1 - self._final_rates) * max(0, 1 - steps / decay)

    def choose(self, outputs: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        q, n = action_values(outputs, values), len(outputs)
        at_random = (self.rng.random(q.shape) + (outputs > MASKED / 2)).argmax(1)
        actions = np.where(self.rng.random(n) < self._rates, at_random, q.argmax(1))
        return actions[:, None], q[np.arange(n), actions]

    def first_errors(self, rollout: Rollout, transitions: Transitions, seen: Tree) -> np.ndarray:
        best = action_values(*self.agent.infer(seen)[:2]).max(1)[transitions.following]
        sums = scaled_sums(transitions.sums, self.agent, self.settings)
        return sums + transitions.discounts * best - flat(rollout.scores)


class ApexActor(ReplayActor):
    shard: ApexShard
    shard_class = ApexShard

    def setup(self) -> None:
        super().setup()
        self.choose = self.shard.choose

    def on_rollout_start(self, steps: int) -> None:
        self.shard.decay_exploration(steps)


class ApexLearner(ReplayLearner):
    settings: ApexSettings

    def setup(self) -> None:
        super().setup()
        self._target = Agent(self.agent.design, self.published.state, str(self.agent.device))

    def learn_from(self, batch: Transitions, priorities: np.ndarray) -> tuple[float, np.ndarray]:
        settings, agent = self.settings, self.agent
        picks = agent.infer(batch.following)[0].argmax(1)
        later = action_values(*self._target.infer(batch.following)[:2])
        targets = batch.sums + batch.discounts * later[np.arange(len(picks)), picks]
        q = action_values(*agent.forward(agent.tensors(batch.observations)))
        q = q.gather(1, agent.tensor(batch.actions))[:, 0]
        # The weights are (N·P(i))^−β over the batch's largest, so N and the total mass cancel.
        weights = agent.tensor((priorities / priorities.min()) ** -settings.beta, torch.float32)
        losses = torch.nn.functional.huber_loss(q, agent.tensor(targets), reduction="none")
        loss = (weights * losses).mean()
        self.adam.step(loss, self.rate)
        if (self.counts.updates + 1) % settings.target_every == 0:
            self._target.set_state(agent.get_state())
        predicted = q.detach().cpu().numpy()
        self.diagnostics.add(explained_variance=explained_variance(predicted, targets))
        return loss.item(), predicted - targets
