"""Turns a user's ids, specs and factories into the pickled plans that hosts build from."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ...common.pickling import pickled
from ...common.settings import whole_number
from ...workers.envs.recipes import Recipe, Source, recipe
from .dispatch import EnvPlan

Arguments = Mapping[str, Any] | Sequence[Mapping[str, Any] | None] | None


def env_plans(
    envs: Source | Recipe | Iterable[Source],
    n_envs: int | None,
    env_kwargs: Arguments,
    planner: Callable[..., Any] | None,
) -> list[EnvPlan]:
    if isinstance(envs, Iterable) and not isinstance(envs, str | Mapping | type):
        sources: list[Any] = list(envs)
        if not sources or n_envs not in (None, len(sources)):
            wanted = "at least one environment" if n_envs is None else f"n_envs={n_envs!r}"
            raise ValueError(f"expected {wanted}, got a list of {len(sources)}")
    else:
        sources = [envs] * (1 if n_envs is None else whole_number("n_envs", n_envs, 1))
    if planner is not None and not callable(planner):
        raise TypeError(f"planner must be a function of the environment, got {planner!r}")
    pickled_planner = None if planner is None else pickled(planner, "the planner")
    recipes: dict[int, bytes] = {}
    for index, source in enumerate(sources):
        if id(source) not in recipes:
            recipes[id(source)] = pickled(recipe(source), f"the factory of environment {index}")
    return [
        EnvPlan(recipes[id(source)], kwargs, pickled_planner)
        for source, kwargs in zip(sources, _kwargs_of_each(env_kwargs, len(sources)), strict=True)
    ]


def revised_plans(plans: list[EnvPlan], env: Source | None, env_kwargs: Arguments) -> list[EnvPlan]:
    """The plans with new arguments, or with a new factory and its arguments."""
    if env is not None:
        pickled_recipe = pickled(recipe(env), "the factory")
        plans = [plan._replace(recipe=pickled_recipe) for plan in plans]
    elif env_kwargs is None:
        return plans
    pairs = zip(plans, _kwargs_of_each(env_kwargs, len(plans)), strict=True)
    return [plan._replace(kwargs=kwargs) for plan, kwargs in pairs]


def _kwargs_of_each(env_kwargs: Arguments, n: int) -> list[dict[str, Any] | None]:
    if env_kwargs is None or isinstance(env_kwargs, Mapping):
        env_kwargs = [env_kwargs] * n
    if len(env_kwargs) != n:
        raise ValueError(
            f"env_kwargs must be a dict, or one for each of {n} environments, got {len(env_kwargs)}"
        )
    if not all(kwargs is None or isinstance(kwargs, Mapping) for kwargs in env_kwargs):
        raise ValueError(f"env_kwargs must be a dict or a list of dicts, got {env_kwargs!r}")
    return [dict(kwargs) if kwargs else None for kwargs in env_kwargs]
