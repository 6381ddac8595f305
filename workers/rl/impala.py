"""IMPALA's learner: one V-trace step on each batch of rollouts, as they come."""

from __future__ import annotations

from collections import deque
from typing import Any

import torch
from torch import Tensor

from .learner import PolicyLearner
from .returns import vtrace
from .rollouts import Rollout, flat, side_by_side
from .settings import ImpalaSettings
from .team import Played


class ImpalaLearner(PolicyLearner):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        assert isinstance(self.team.settings, ImpalaSettings)
        self._settings = self.team.settings
        self._queue: deque[Played] = deque()

    def take(self, message: Played) -> None:
        self._queue.append(message)

    def ask(self) -> None:
        room = max(self._settings.queue_size, self.team.n_actors)
        share = -(-room // self.team.n_actors)
        while len(self._queue) + self.owed.total() < room and self.promised < self._settings.steps:
            actor = min(self.actors, key=self.owed.__getitem__, default=None)
            if actor is None or self.owed[actor] >= share:
                return
            self.give_credit(actor)

    def can_learn(self) -> bool:
        return len(self._queue) >= self._settings.batch_unrolls

    def learn(self) -> float:
        settings, agent = self._settings, self.agent
        played = [self._queue.popleft() for _ in range(settings.batch_unrolls)]
        for one in played:
            self.note_lag(one.version)
        rollout = side_by_side([one.experience for one in played], agent)
        self.note_statistics(
            rollout.observations, rollout.rewards, rollout.discounted, steps=rollout.rewards.size
        )
        outputs, values = self._forward(rollout)
        log_probs, entropy = agent.head.score(outputs[:-1], agent.tensor(rollout.draws))
        ratios = (log_probs.detach() - agent.tensor(rollout.scores)).clamp(max=20).exp()
        targets, advantages = vtrace(
            rollout.steps(agent.inputs if settings.normalize_rewards else None),
            values.detach().cpu().numpy(),
            rollout.final_values,
            ratios.cpu().numpy(),
            settings.gamma,
            settings.rho_bar,
            settings.c_bar,
        )
        errors = values[:-1] - agent.tensor(targets, torch.float32)
        loss = -(log_probs * agent.tensor(advantages, torch.float32)).mean()
        loss += settings.value_weight * errors.square().mean() - settings.entropy_weight * entropy
        self.adam.step(loss, self.rate)
        return loss.item()

    def _forward(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        agent, shape = self.agent, rollout.starts.shape
        if rollout.state is None:
            outputs, values = agent.network(agent.tensors(flat(rollout.observations)))
            return outputs.unflatten(0, shape), values.unflatten(0, shape)
        state = tuple(map(agent.tensor, rollout.state))
        inputs = agent.tensors(rollout.observations)
        return agent.network(inputs, state, agent.tensor(rollout.starts))[:2]
