"""An agent as a policy for the sampler, with its state as the params."""

from __future__ import annotations

from typing import Any

import numpy as np

from .agent import Agent, Design


class GreedyPolicy:
    """Takes the likeliest action. It builds its agent on the host, at the first call."""

    def __init__(self, design: Design) -> None:
        self._design = design
        self._agent: Agent | None = None
        self._loaded: np.ndarray | None = None

    def __call__(self, observations: Any, params: np.ndarray) -> Any:
        return self._act(observations, params, None)[0]

    def _act(self, observations: Any, params: np.ndarray, state: Any) -> tuple[Any, Any]:
        agent = self._agent = self._agent or Agent(self._design)
        if params is not self._loaded:
            agent.set_state(params)
            self._loaded = params
        outputs, _, state = agent.infer(agent.inputs.numeric(observations), state)
        return agent.head.actions(agent.head.best(outputs)), state


class RecurrentGreedyPolicy(GreedyPolicy):
    def __call__(self, observations: Any, params: np.ndarray, state: Any = None) -> Any:
        actions, state = self._act(observations, params, state)
        return actions, {"state": state}
