"""IMPALA (Espeholt et al., 2018).

Plain actors play with weights that may be a few steps old. The learner takes one gradient step on
each batch of their rollouts, and corrects for that lag with V-trace.
"""

from __future__ import annotations

import math
from collections import deque

import numpy as np
import torch
from torch import Tensor

from .diagnostics import approx_kl, explained_variance
from .learner import PolicyLearner
from .messages import RolloutDone
from .returns import StepOutcomes, discounted_sums
from .rollouts import Rollout, flat
from .settings import ImpalaSettings


def vtrace(
    steps: StepOutcomes,
    values: np.ndarray,
    final_values: np.ndarray,
    ratios: np.ndarray,
    gamma: float,
    rho_bar: float,
    c_bar: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The targets vₜ, and the advantages ρₜ(rₜ + γvₜ₊₁ − V(sₜ)). ``ratios`` are π/μ.

    vₜ − V(sₜ) = ρₜδₜ + γcₜ(vₜ₊₁ − V(sₜ₊₁)), with ρₜ = min(ρ̄, π/μ) and cₜ = min(c̄, π/μ).
    """
    rho, c, now = np.minimum(ratios, rho_bar), np.minimum(ratios, c_bar), values[:-1]
    deltas = steps.td_targets(values[1:], final_values, gamma) - now
    targets = now + discounted_sums(rho * deltas, gamma * c * steps.continues)
    next_targets = np.concatenate([targets[1:], values[-1:]])
    return targets, rho * (steps.td_targets(next_targets, final_values, gamma) - now)


class ImpalaLearner(PolicyLearner):
    settings: ImpalaSettings

    def setup(self) -> None:
        self._queue: deque[RolloutDone] = deque()

    def request(self) -> None:
        room, steps = max(self.settings.queue_size, self.n_actors), self.settings.steps
        while len(self._queue) + self.credits.total() < room and self.requested_steps < steps:
            if not self.credit_least_busy(at_most=math.ceil(room / self.n_actors)):
                break

    def on_message(self, message: RolloutDone) -> None:
        self._queue.append(message)

    def can_learn(self) -> bool:
        return len(self._queue) >= self.settings.batch_unrolls

    def learn(self) -> float:
        settings, agent = self.settings, self.agent
        messages = [self._queue.popleft() for _ in range(settings.batch_unrolls)]
        for message in messages:
            self.record_lag(message.version)
        rollout = self.make_batch([message.experience for message in messages])
        outputs, values = self._forward(rollout)
        log_probs, entropy = agent.head.score(outputs[:-1], agent.tensor(rollout.draws))
        log_ratios = np.minimum(log_probs.detach().cpu().numpy() - rollout.scores, 20)
        known = values.detach().cpu().numpy()
        targets, advantages = vtrace(
            rollout.steps(agent.inputs if settings.normalize_rewards else None),
            known,
            rollout.final_values,
            np.exp(log_ratios),
            settings.gamma,
            settings.rho_bar,
            settings.c_bar,
        )
        errors = values[:-1] - agent.tensor(targets, torch.float32)
        loss = -(log_probs * agent.tensor(advantages, torch.float32)).mean()
        loss += settings.value_weight * errors.square().mean() - settings.entropy_weight * entropy
        self.adam.step(loss, self.rate)
        self.diagnostics.add(
            approx_kl=approx_kl(log_ratios),
            entropy=entropy.item(),
            explained_variance=explained_variance(known[:-1], targets),
        )
        return loss.item()

    def _forward(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        agent, shape = self.agent, rollout.starts.shape
        if rollout.state is None:
            outputs, values = agent.forward(agent.tensors(flat(rollout.observations)))
            return outputs.unflatten(0, shape), values.unflatten(0, shape)
        state = tuple(map(agent.tensor, rollout.state))
        inputs = agent.tensors(rollout.observations)
        return agent.forward(inputs, state, agent.tensor(rollout.starts))[:2]
