"""What ``driftsync rollout`` does through a sampler: whole episodes, and a policy's steps."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np
from gymnasium import Space
from gymnasium.vector.utils import concatenate, create_empty_array

from ..workers.sampling.policies import Policy, takes
from .display import Display
from .rl_checks import import_named
from .rollout_steps import RolloutDisplay, RolloutTotals

if TYPE_CHECKING:
    from ..coordinator import Episodes, EpisodeSampler

#: The most steps of each environment that are held at once.
_UNROLL_STEPS = 128


class RandomPolicy:
    """Draws each action from its own episode's generator."""

    def __init__(self, space: Space) -> None:
        self._space = space

    def __call__(self, observations: Any, params: Any, rngs: Sequence[np.random.Generator]) -> Any:
        space, actions = self._space, []
        for rng in rngs:
            space.seed(int(rng.integers(2**62)))
            actions.append(space.sample())
        batch: Any = create_empty_array(space, len(rngs))
        return concatenate(space, actions, batch)


def load_policy(name: str) -> Policy:
    """Import a policy. Workers that are started later inherit ``sys.path``, and find it too."""
    sys.path.append(os.getcwd())
    policy = import_named("--policy", name, "MODULE:FUNCTION, such as agent:act")
    if not callable(policy) or isinstance(policy, type):
        raise click.UsageError(f"--policy {name} must be a function of (observations, params)")
    if takes(policy, "state") and getattr(policy, "initial_state", None) is None:
        raise click.UsageError(f"--policy {name} takes state=, so give it an initial_state")
    return policy


def play_episodes(
    sampler: EpisodeSampler, policy: Policy | None, n: int, totals: RolloutTotals, seed: int
) -> Episodes:
    def progress(done: int) -> None:
        totals.sampled = done, n

    progress(0)
    began = time.perf_counter()
    chosen = RandomPolicy(sampler.action_space) if policy is None else policy
    episodes = sampler.sample(chosen, n, seed=seed, progress=progress)
    totals.seconds = time.perf_counter() - began
    totals.add_episodes(episodes.total_rewards, episodes.lengths)
    totals.restarts[:] = sampler.fleet.restarts
    return episodes


def play_steps(
    sampler: EpisodeSampler,
    policy: Policy,
    totals: RolloutTotals,
    seed: int,
    display: RolloutDisplay,
) -> None:
    """Play the policy until ``totals`` has its steps. The last unroll's others aren't counted."""
    n, began = sampler.n_envs, time.perf_counter()
    while (left := totals.total - totals.steps) > 0:
        length = min(_UNROLL_STEPS, -(-left // n))
        unroll = sampler.unroll(policy, length, seed=None if totals.steps else seed)
        for index in np.flatnonzero(totals.restarts < sampler.fleet.restarts).tolist():
            display.restarted(index)
        totals.restarts[:] = sampler.fleet.restarts
        totals.begin(unroll.starts[0])
        for rewards, ended in zip(unroll.rewards, unroll.starts[1:], strict=True):
            counted = totals.total - totals.steps
            totals.add(rewards[:counted], ended[:counted], [])
        totals.seconds = time.perf_counter() - began


def save_episodes(episodes: Episodes, path: Path, display: Display) -> None:
    try:
        episodes.save(path)
    except TypeError:
        episodes.save(path, infos=False)  # it raises again if the infos weren't the cause
        display.notice(f"the infos aren't plain data, so {path} has none")
