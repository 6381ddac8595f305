"""Plays whole episodes with a policy's weights, in a sampler of its `recipe_for`."""

from __future__ import annotations

import warnings

import numpy as np

from ...common.errors import InputError
from ...workers.envs import batches
from ...workers.rl.agent import Agent, Design
from ...workers.rl.greedy import GreedyPolicy, RecurrentGreedyPolicy
from ..sampling import Episodes, EpisodeSampler
from .designs import own_space


def check_spaces(sampler: EpisodeSampler, design: Design) -> None:
    """Refuse an environment that these weights don't fit."""
    seen = own_space(design.algo, sampler.observation_space)
    actions = sampler.action_space
    alike = batches.layout(seen) == batches.layout(design.observation_space)
    if not alike or actions != design.action_space:
        raise InputError(
            f"the policy is for the spaces {design.observation_space} and "
            f"{design.action_space}, and the environment has {seen} and {actions}"
        )


def play_greedily(
    sampler: EpisodeSampler, agent: Agent, state: np.ndarray, n_episodes: int, seed: int
) -> Episodes:
    memory = agent.initial_state(1)
    policy = (GreedyPolicy if memory is None else RecurrentGreedyPolicy)(agent.design)
    first = memory and tuple(part[0] for part in memory)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* were cut off")  # its advice is the sampler's
        played = sampler.sample(policy, n_episodes, state, seed=seed, initial_state=first)
    if played.cut_off.any():
        warnings.warn(
            f"evaluation is slow, since episodes don't end and are cut off only after "
            f"{sampler.max_steps:,} steps: give the environment max_episode_steps",
            RuntimeWarning,
            stacklevel=2,
        )
    return played
