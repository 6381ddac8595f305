"""A trained agent's actions, and the agent as a policy for the sampler."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .agent import Agent, Design
from .masking import MASKED


def actions_for(agent: Agent, outputs: np.ndarray, mask: np.ndarray | None, rng: Any) -> Any:
    """The likeliest allowed actions, or with ``rng`` draws. Q-values are never drawn from."""
    if mask is not None:
        outputs = np.where(mask, outputs, MASKED)
    is_greedy = rng is None or agent.design.algorithm.q_values
    head = agent.head
    return head.actions(head.best(outputs) if is_greedy else head.draw(outputs, rng)[0])


class _RowGenerators:
    """Draws each row from its own episode's generator, so that its batch makes no difference."""

    def __init__(self, rngs: Sequence[np.random.Generator]) -> None:
        self._rngs = rngs

    def gumbel(self, size: tuple[int, ...]) -> np.ndarray:
        return np.array([rng.gumbel(size=size[1:]) for rng in self._rngs])

    def standard_normal(self, size: tuple[int, ...], dtype: Any) -> np.ndarray:
        return np.array([rng.standard_normal(size[1:], dtype) for rng in self._rngs])


class AgentPolicy:
    """Its params are an agent's state. It builds the agent on the host, at the first call."""

    def __init__(self, design: Design, sampled: bool) -> None:
        self.masked = design.masked or design.obeys_masks
        self._design, self._sampled = design.unmasked(), sampled
        self._agent: Agent | None = None
        self._loaded: np.ndarray | None = None

    def __call__(self, observations: Any, params: Any, rngs: Any, action_mask: Any = None) -> Any:
        return self._act(observations, params, rngs, action_mask, None)[0]

    def _act(self, observations: Any, params: Any, rngs: Any, mask: Any, state: Any) -> Any:
        agent = self._agent = self._agent or Agent(self._design)
        if params is not self._loaded:
            agent.set_state(params)
            self._loaded = params
        outputs, _, state = agent.infer(agent.inputs.numeric(observations), state)
        rng = _RowGenerators(rngs) if self._sampled else None
        return actions_for(agent, outputs, mask, rng), state


class RecurrentAgentPolicy(AgentPolicy):
    def __call__(
        self, observations: Any, params: Any, rngs: Any, action_mask: Any = None, state: Any = None
    ) -> Any:
        actions, state = self._act(observations, params, rngs, action_mask, state)
        return actions, {"state": state}
