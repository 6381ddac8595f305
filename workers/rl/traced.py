"""An agent as one torch module, from raw observations to actions, for `torch.export`."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from ..envs import Tree, batches, masks
from .agent import Agent, Design
from .heads import torch_dtype
from .masking import MASKED
from .previous import no_action, with_previous


class TracedPolicy(nn.Module):
    """Takes the entries of `example_inputs` in order. It returns actions, and any next state."""

    def __init__(self, design: Design, state: np.ndarray, sample: bool) -> None:
        super().__init__()
        self._design, self._agent = design, Agent(design.unmasked(), state)
        self._sample = sample and not design.algorithm.q_values
        self.network, self.head = self._agent.network, self._agent.head
        for parameter in self.parameters():  # each is saved alone, and not as a view of the rest
            parameter.requires_grad_(False).data = parameter.data.clone()
        self._names = list(self.example_inputs(1))

    def example_inputs(self, n: int) -> dict[str, Tree]:
        """A valid batch of every input, by name."""
        design, agent = self._design, self._agent
        inputs = {
            "observation": batches.each_space(lambda s: _filled(s, n), design.observation_space)
        }
        if design.masked:
            inputs[masks.MASK] = torch.ones(n, agent.head.n_outputs, dtype=torch.bool)
        if design.algorithm.sees_previous:
            inputs["previous_action"] = _filled(design.action_space, n)
            inputs["reward"] = torch.zeros(n)
            inputs["episode_start"] = torch.ones(n, dtype=torch.bool)
        if memory := agent.initial_state(n):
            inputs["state"] = tuple(map(torch.tensor, memory))
        return inputs

    def forward(self, *inputs: Tree) -> Any:
        return self._act(**dict(zip(self._names, inputs, strict=True)))

    def _act(
        self,
        observation: Tree,
        action_mask: Tensor | None = None,
        previous_action: Any = None,
        reward: Any = None,
        episode_start: Any = None,
        state: tuple[Tensor, ...] | None = None,
    ) -> Any:
        if self._design.algorithm.sees_previous:
            space = self._design.action_space
            fresh = episode_start.reshape(-1, *[1] * len(space.shape or ()))
            # Not every ONNX runtime can select among narrow integers.
            wide = torch.int64 if masks.choice_counts(space) else previous_action.dtype
            action = torch.where(fresh, _filled(space, 1).to(wide), previous_action.to(wide))
            reward = torch.where(episode_start, 0, reward.clamp(-1, 1))
            observation = with_previous(observation, action, reward)
        inputs = self._agent.inputs.traced(observation)
        if state is None:
            outputs = self.network(inputs)[0]
        else:
            inputs = batches.each_leaf(lambda leaf: leaf[None], inputs)
            (outputs,), _, state = self.network(inputs, state, episode_start[None])
        if action_mask is not None:
            outputs = outputs.masked_fill(~action_mask.bool(), MASKED)
        actions = self.head.traced(outputs, self._sample)
        return actions if state is None else (actions, tuple(state))


def _filled(space: Space, n: int) -> Tensor:
    """``n`` rows of one value of the space. A text is a row of code points."""
    if isinstance(space, spaces.Text):
        return torch.zeros(n, space.max_length, dtype=torch.int64)
    return torch.tensor(np.array([no_action(space)] * n), dtype=torch_dtype(space.dtype))
