"""PPO's update, one gradient step at a time."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch

from ..envs import batches
from .adam import Adam
from .agent import Agent
from .returns import gae
from .rollouts import Rollout, flat
from .settings import PPOSettings


def ppo_steps(
    agent: Agent,
    adam: Adam,
    rollout: Rollout,
    settings: PPOSettings,
    rate: float,
    rng: np.random.Generator,
) -> Iterator[float]:
    """Each gradient step's loss. The weights may be replaced between two steps."""
    length, width = rollout.rewards.shape
    seen = flat(rollout.observations)
    values = agent.look(seen)[1].reshape(length + 1, width)
    steps = rollout.steps(agent.inputs if settings.normalize_rewards else None)
    gains = gae(steps, values, rollout.bootstraps(agent), settings.gamma, settings.gae_lambda)
    targets = agent.tensor(flat(gains + values[:-1]), torch.float32)
    advantages = agent.tensor(flat((gains - gains.mean()) / (gains.std() + 1e-8)), torch.float32)
    draws = agent.tensor(flat(rollout.draws))
    behaviour = agent.tensor(flat(rollout.scores), torch.float32)
    for _ in range(settings.epochs):
        for chosen in np.array_split(rng.permutation(length * width), settings.minibatches):
            rows = agent.tensor(chosen)
            inputs = agent.tensors(batches.take(seen, chosen))
            outputs, estimates = agent.network(inputs)
            log_probs, entropy = agent.head.score(outputs, draws[rows])
            # Weights from other sites can make a step far likelier than it was when taken.
            ratios = (log_probs - behaviour[rows]).clamp(max=2.0).exp()
            clipped = ratios.clamp(1 - settings.clip, 1 + settings.clip)
            advantage = advantages[rows]
            loss = -torch.minimum(ratios * advantage, clipped * advantage).mean()
            loss += settings.value_weight * torch.nn.functional.mse_loss(estimates, targets[rows])
            if settings.entropy_weight:
                loss -= settings.entropy_weight * entropy
            adam.step(loss, rate)
            yield loss.item()
