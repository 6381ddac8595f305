"""Advantage actor-critic: an algorithm that driftsync lacks, as one module and one row."""

from dataclasses import dataclass
from typing import ClassVar

import torch

from driftsync.common.settings import BOOLEAN, Number, setting
from driftsync.workers.rl.learner import PolicyLearner
from driftsync.workers.rl.returns import discounted_sums
from driftsync.workers.rl.rollouts import flat
from driftsync.workers.rl.settings import Algorithm, PolicySettings
from driftsync.workers.rl.site import PolicyTrainer


@dataclass(frozen=True, kw_only=True)
class A2CSettings(PolicySettings):
    algo: ClassVar[str] = "a2c"

    critic_weight: float = setting(0.5, Number(least=0), "The weight of the critic's loss.")
    one_learner: bool = setting(False, BOOLEAN, "Learn in one place, not at every site.")

    @property
    def has_learner(self):
        return self.one_learner


ROW = Algorithm(A2CSettings, f"{__name__}:A2CLearner", trainer=f"{__name__}:A2CTrainer")


def a2c_step(agent, adam, rollout, settings, rate):
    outputs, values = agent.network(agent.tensors(flat(rollout.observations)))
    outputs, values = (part.unflatten(0, rollout.starts.shape) for part in (outputs, values))
    steps, known = rollout.steps(), values.detach().numpy()
    deltas = steps.td_targets(known[1:], rollout.bootstraps(agent), settings.gamma) - known[:-1]
    advantages = discounted_sums(deltas, settings.gamma * steps.continues)
    advantages = agent.tensor(advantages, torch.float32)
    log_probs, _ = agent.head.score(outputs[:-1], agent.tensor(rollout.draws))
    errors = values[:-1] - (values[:-1].detach() + advantages)
    loss = settings.critic_weight * errors.square().mean() - (log_probs * advantages).mean()
    adam.step(loss, rate)
    return loss.item()


class A2CTrainer(PolicyTrainer):
    def update(self, rollout, rate, rng):
        yield a2c_step(self.agent, self.adam, rollout, self.settings, rate)


class A2CLearner(PolicyLearner):
    def setup(self):
        self.rollouts = []

    def request(self):
        if self.requested_steps < self.settings.steps:
            self.credit_least_busy(at_most=1)

    def on_message(self, message):
        self.rollouts.append(message.experience)

    def can_learn(self):
        return bool(self.rollouts)

    def learn(self):
        batch = self.make_batch([self.rollouts.pop(0)])
        return a2c_step(self.agent, self.adam, batch, self.settings, self.rate)
