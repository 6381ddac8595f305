"""Plays whole episodes with a policy's weights, in a sampler of its `recipe_for`."""

from __future__ import annotations

import warnings
from typing import NamedTuple

import numpy as np

from ...common.errors import InputError
from ...workers.envs import batches
from ...workers.rl.acting import AgentPolicy, RecurrentAgentPolicy
from ...workers.rl.agent import Agent, Design
from ..sampling import Episodes, EpisodeSampler
from .designs import own_space


class MeanReturns(NamedTuple):
    """Mean returns with the likeliest actions and with drawn ones, where they were measured."""

    greedy: float | None = None
    sampled: float | None = None
    #: The episodes that didn't end by themselves.
    cut_off: int = 0

    @property
    def best(self) -> float:
        return max(mean for mean in (self.greedy, self.sampled) if mean is not None)


def check_spaces(sampler: EpisodeSampler, design: Design, name: str = "the environment") -> None:
    """Refuse an environment that these weights don't fit."""
    seen = own_space(design.algo, sampler.observation_space)
    actions = sampler.action_space
    alike = batches.layout(seen) == batches.layout(design.observation_space)
    if not alike or actions != design.action_space:
        raise InputError(
            f"the policy is for the spaces {design.observation_space} and "
            f"{design.action_space}, and {name} has {seen} and {actions}"
        )


class Evaluator:
    def __init__(self, sampler: EpisodeSampler, design: Design, agent: Agent) -> None:
        """``agent`` is any of that design, and gives the first recurrent state."""
        self._sampler, self._design = sampler, design
        self._memory = agent.initial_state(1)

    def play(self, state: np.ndarray, n_episodes: int, seed: int, sampled: bool) -> Episodes:
        memory = self._memory
        policy = (AgentPolicy if memory is None else RecurrentAgentPolicy)(self._design, sampled)
        first = memory and tuple(part[0] for part in memory)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* were cut off")  # its advice is the sampler's
            return self._sampler.sample(policy, n_episodes, state, seed=seed, initial_state=first)

    def score(self, state: np.ndarray, n_episodes: int, seed: int, actions: str) -> MeanReturns:
        """``actions`` is a value of ``eval_actions``. Both kinds play from the same starts."""
        played = {
            kind: self.play(state, n_episodes, seed, kind == "sampled")
            for kind in ("greedy", "sampled")
            if actions in (kind, "both")
        }
        means = {kind: float(one.total_rewards.mean()) for kind, one in played.items()}
        return MeanReturns(**means, cut_off=sum(int(one.cut_off.sum()) for one in played.values()))


def warn_of_endless_episodes(steps: int, bound: str) -> None:
    """For episodes that ran to the default limit. One that the user has set needs no warning."""
    warnings.warn(
        f"evaluation is slow, since episodes don't end and are cut off only after {steps:,} steps: "
        f"set {bound}, or give the environment max_episode_steps",
        RuntimeWarning,
        stacklevel=3,
    )
