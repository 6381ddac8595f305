"""Proximal policy optimisation (Schulman et al., 2017).

Play a rollout, estimate its advantages, and take a few epochs of clipped gradient steps on it.
`PPOTrainer` does that at every site, and the protocol averages their weights. With ``central``, one
`PPOLearner` does it on the rollouts of all its `PPOActor`s.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import torch

from ..envs import batches
from .actor import Actor
from .adam import Adam
from .agent import Agent
from .diagnostics import LearningFigures, approx_kl, explained_variance
from .learner import PolicyLearner
from .messages import RolloutDone, WeightsLoaded
from .returns import StepOutcomes, discounted_sums
from .rollouts import Rollout, flat
from .settings import PPOSettings
from .site import PolicyTrainer

#: As in Stable-Baselines3, so that a ``target_kl`` from there means the same.
_KL_MARGIN = 1.5


def gae(
    steps: StepOutcomes, values: np.ndarray, final_values: np.ndarray, gamma: float, lam: float
) -> np.ndarray:
    """Aₜ = δₜ + γλ·Aₜ₊₁, with δₜ = rₜ + γV(sₜ₊₁) − V(sₜ). ``values`` has T + 1 rows."""
    deltas = steps.td_targets(values[1:], final_values, gamma) - values[:-1]
    return discounted_sums(deltas, gamma * lam * steps.continues)


def ppo_update(
    agent: Agent,
    adam: Adam,
    rollout: Rollout,
    settings: PPOSettings,
    rate: float,
    rng: np.random.Generator,
    diagnostics: LearningFigures,
) -> Iterator[float]:
    """Learn from a rollout, yielding each gradient step's loss. Weights may change in between."""
    length, width = rollout.rewards.shape
    observations = flat(rollout.observations)
    draws = agent.tensor(flat(rollout.draws))
    old_log_probs = agent.tensor(flat(rollout.scores), torch.float32)
    most_kl = _KL_MARGIN * settings.target_kl if settings.target_kl else math.inf

    old_values = agent.infer(observations)[1].reshape(length + 1, width)
    steps = rollout.steps(agent.inputs if settings.normalize_rewards else None)
    raw = gae(steps, old_values, rollout.bootstraps(agent), settings.gamma, settings.gae_lambda)
    returns = agent.tensor(flat(raw + old_values[:-1]), torch.float32)
    advantages = agent.tensor(flat((raw - raw.mean()) / (raw.std() + 1e-8)), torch.float32)
    diagnostics.add(explained_variance=explained_variance(old_values[:-1], raw + old_values[:-1]))

    for epoch in range(settings.epochs):
        minibatches = np.array_split(rng.permutation(length * width), settings.minibatches)
        for number, minibatch in enumerate(minibatches):
            rows = agent.tensor(minibatch)
            outputs, values = agent.forward(agent.tensors(batches.take(observations, minibatch)))
            log_probs, entropy = agent.head.score(outputs, draws[rows])
            # Weights from other sites can make a step far likelier than it was when taken.
            log_ratios = (log_probs - old_log_probs[rows]).clamp(max=2.0)
            changes = log_ratios.detach().cpu().numpy()
            kl, share = approx_kl(changes), (abs(np.expm1(changes)) > settings.clip).mean()
            diagnostics.add(approx_kl=kl, clip_fraction=share, entropy=entropy.item())
            if kl > most_kl and (epoch or number):  # those weights mustn't waste a whole rollout
                return
            ratios = log_ratios.exp()
            clipped = ratios.clamp(1 - settings.clip, 1 + settings.clip)
            advantage = advantages[rows]
            loss = -torch.minimum(ratios * advantage, clipped * advantage).mean()
            loss += settings.value_weight * torch.nn.functional.mse_loss(values, returns[rows])
            if settings.entropy_weight:
                loss -= settings.entropy_weight * entropy
            adam.step(loss, rate)
            yield loss.item()


class PPOTrainer(PolicyTrainer):
    """PPO at a site, which learns from its own rollouts."""

    settings: PPOSettings

    def update(self, rollout: Rollout, rate: float, rng: np.random.Generator) -> Iterator[float]:
        return ppo_update(
            self.agent, self.adam, rollout, self.settings, rate, rng, self.diagnostics
        )


class PPOActor(Actor):
    """An actor that confirms each update of the weights, which keeps every batch on-policy."""

    def on_weights(self, version: int) -> None:
        self.tell(WeightsLoaded, version)


class PPOLearner(PolicyLearner):
    """Synchronous PPO: each actor plays a rollout, then waits for the updated weights."""

    settings: PPOSettings

    def setup(self) -> None:
        self._versions: dict[int, int] = {}
        self._batch: dict[int, Rollout] = {}
        self._losses_left: Iterator[float] = iter(())
        self._steps_left = 0

    def request(self) -> None:
        """No actor plays until all have acknowledged the latest weights."""
        versions = {self._versions.get(actor) for actor in range(self.n_actors)}
        if self._steps_left or self.finished() or versions != {self.published.version}:
            return
        for actor in self.actors:
            if actor not in self._batch and not self.credits[actor]:
                self.give_credit(actor)

    def on_message(self, message: RolloutDone | WeightsLoaded) -> None:
        if isinstance(message, WeightsLoaded):
            self._versions[message.sender.actor] = message.version
            return
        self.record_lag(message.version)
        self._batch[message.sender.actor] = message.experience
        if len(self._batch) == self.n_actors:
            rollout = self.make_batch([self._batch.pop(actor) for actor in range(self.n_actors)])
            self._losses_left = ppo_update(
                self.agent, self.adam, rollout, self.settings, self.rate, self.rng, self.diagnostics
            )
            self._steps_left = self.settings.gradient_steps

    def on_new_actor(self, actor: int) -> None:
        self._versions.pop(actor, None)

    def can_learn(self) -> bool:
        return self._steps_left > 0

    def learn(self) -> float | None:
        loss = next(self._losses_left, None)
        self._steps_left = 0 if loss is None else self._steps_left - 1
        return loss

    def should_publish(self) -> bool:
        return not self._steps_left

    def finished(self) -> bool:
        return super().finished() and not self._batch and not self.credits.total()
