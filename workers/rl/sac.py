"""Soft actor-critic (Haarnoja et al., 2018), with a temperature that is learnt.

Actors draw from the policy, and keep what they play in their shards of the replay. On each batch
the learner fits two critics to the soft Bellman target, moves the policy toward the actions that
the lower of them values, and steers the temperature to the target entropy. Only the policy travels.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

from ..envs import Tree
from .adam import Adam, FlatWeights
from .agent import Agent, seeded
from .diagnostics import LearningFigures, explained_variance
from .networks import ACTIVATIONS, Features
from .off_policy import ReplayLearner
from .replay import Transitions
from .settings import SACSettings


class Critics(nn.Module):
    """Two estimates of Q(s, a), of shape ``(2, n)``. A layer of both is one batched product."""

    def __init__(
        self, space: Space, action_size: int, hidden: Sequence[int], activation: str
    ) -> None:
        super().__init__()
        self.features = Features(space)
        self.activation = ACTIVATIONS[activation]()
        self.matrices, self.biases = nn.ParameterList(), nn.ParameterList()
        for before, after in pairwise([self.features.size + action_size, *hidden, 1]):
            bound = 1 / math.sqrt(before)
            self.matrices.append(torch.empty(2, before, after).uniform_(-bound, bound))
            self.biases.append(torch.empty(2, 1, after).uniform_(-bound, bound))
        self._layers = list(zip(self.matrices, self.biases, strict=True))

    def forward(self, observations: Tree, draws: Tensor) -> Tensor:
        values = torch.cat([self.features(observations), draws], -1).expand(2, -1, -1)
        for depth, (matrix, bias) in enumerate(self._layers):
            values = torch.baddbmm(bias, self.activation(values) if depth else values, matrix)
        return values.squeeze(-1)


class SoftActorCritic:
    """The critics and the temperature that train an agent."""

    def __init__(self, agent: Agent, adam: Adam, settings: SACSettings) -> None:
        self._agent, self._adam, self._settings = agent, adam, settings
        size, device = agent.head.size, agent.device
        with seeded(settings.seed):
            critics = Critics(agent.design.input_space, size, settings.hidden, settings.activation)
        self.critics = critics.to(device)
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        # The temperature's gradient is apart from the critics', so that they can share an Adam.
        self.log_temperature = nn.Parameter(agent.tensor([math.log(settings.temperature)]))
        self._trained = FlatWeights([*self.critics.parameters(), self.log_temperature])
        self._averages = FlatWeights(self.targets.parameters()).weights
        self._critics_adam = Adam(self._trained, settings.max_grad_norm)
        # This shares the critics' weights, and spares the policy's step their gradients.
        self._judge = copy.deepcopy(self.targets)
        nn.utils.vector_to_parameters(self._trained.weights[:-1], self._judge.parameters())
        self._entropy = -size if settings.target_entropy is None else settings.target_entropy

    def step(
        self,
        batch: Transitions,
        rate: float,
        rng: np.random.Generator,
        diagnostics: LearningFigures,
    ) -> tuple[float, np.ndarray]:
        """One gradient step of all three. Returns the critics' loss and TD errors."""
        agent, temperature = self._agent, math.exp(self.log_temperature.item())
        seen, following = agent.tensors(batch.observations), agent.tensors(batch.following)
        noise = agent.tensor(rng.standard_normal((2, *batch.actions.shape), np.float32))

        with torch.no_grad():
            draws, log_probs = agent.head.squash(agent.forward(following)[0], noise[0])
            later = self.targets(following, draws).amin(0) - temperature * log_probs
            targets = agent.tensor(batch.sums) + agent.tensor(batch.discounts) * later
        draws, log_probs = agent.head.squash(agent.forward(seen)[0], noise[1])
        entropy = -log_probs.detach().mean().item()

        q = self.critics(seen, agent.tensor(batch.actions))
        loss = (q - targets).square().mean()
        self._critics_adam.step(loss + self.log_temperature[0] * (entropy - self._entropy), rate)
        self._averages.lerp_(self._trained.weights[:-1], self._settings.tau)

        self._adam.step((temperature * log_probs - self._judge(seen, draws).amin(0)).mean(), rate)

        predicted, wanted = q[0].detach().cpu().numpy(), targets.cpu().numpy()
        explained = explained_variance(predicted, wanted)
        diagnostics.add(entropy=entropy, temperature=temperature, explained_variance=explained)
        return loss.item(), predicted - wanted

    def get_state(self) -> dict[str, np.ndarray]:
        return {
            "critics": self._trained.weights.cpu().numpy().copy(),
            "target_critics": self._averages.cpu().numpy().copy(),
            "critics_moments": self._critics_adam.get_moments(),
            "critics_updates": np.array(self._critics_adam.count),
        }

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        self._trained.weights.copy_(torch.tensor(state["critics"]))
        self._averages.copy_(torch.tensor(state["target_critics"]))
        self._critics_adam.set_moments(state["critics_moments"], int(state["critics_updates"]))


class SACLearner(ReplayLearner):
    settings: SACSettings

    def setup(self) -> None:
        super().setup()
        self._sac = SoftActorCritic(self.agent, self.adam, self.settings)

    def learn_from(self, batch: Transitions, priorities: np.ndarray) -> tuple[float, np.ndarray]:
        return self._sac.step(batch, self.rate, self.rng, self.diagnostics)

    def extras(self) -> dict[str, np.ndarray]:
        return self._sac.get_state()

    def restore(self, extras: dict[str, np.ndarray]) -> None:
        self._sac.set_state(extras)
