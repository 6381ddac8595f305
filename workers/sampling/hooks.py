"""Functions that the sampler applies to an environment on its host."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
from gymnasium.utils import seeding


def hook(env: gym.Env, name: str) -> Any:
    """A method or an attribute that the environment or one of its wrappers must have."""
    if not env.has_wrapper_attr(name):
        raise AttributeError(f"{type(env.unwrapped).__name__} has no {name}, which this call needs")
    return env.get_wrapper_attr(name)


def sample_tasks(env: gym.Env, n: int, seed: int | None, options: Mapping[str, Any]) -> list[Any]:
    """Draw ``n`` tasks. With a seed, the environment's own generator is left as it was."""
    core, draw = env.unwrapped, hook(env, "sample_tasks")
    own = core._np_random
    if seed is not None:
        core._np_random = seeding.np_random(seed)[0]
    try:
        return list(draw(n, **options))
    finally:
        if seed is not None:
            core._np_random = own


def generate(env: gym.Env, job: Callable[..., Any] | str, number: int, seed: int) -> Any:
    env.reset(seed=seed)
    return hook(env, job)(number) if isinstance(job, str) else job(env, number)


def reset_task(env: gym.Env, task: Any) -> None:
    hook(env, "reset_task")(task)
