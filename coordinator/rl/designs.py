"""Settles what a run's agents are built from, and refuses what can't be trained."""

from __future__ import annotations

import dataclasses
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from gymnasium import Space, spaces

from ...common.errors import InputError
from ...workers.envs.recipes import Recipe, Source, recipe
from ...workers.rl.agent import Agent, Design
from ...workers.rl.heads import head_for
from ...workers.rl.inputs import standard
from ...workers.rl.networks import Network, RecurrentNetwork
from ...workers.rl.previous import WithPrevious
from ...workers.rl.settings import PolicySettings

#: A run directory names these, and not their modules, which may move.
DEFAULT_NETWORKS: dict[str | None, Callable[..., Any]] = {
    "default": Network,
    "default-lstm": RecurrentNetwork,
}


def recipe_for(env: Source | Recipe, algo: str) -> Recipe:
    base = recipe(env)
    if algo != "impala":
        return base
    return dataclasses.replace(base, wrappers=(*base.wrappers, WithPrevious))


def own_space(algo: str, seen: Space) -> Space:
    """The environment's own observation space, given that of its `recipe_for`."""
    return standard(
        seen["observation"] if algo == "impala" and isinstance(seen, spaces.Dict) else seen
    )


def network_named(network: Any) -> Any:
    if not isinstance(network, str):
        if hasattr(network, "state_dict") and not isinstance(network, type):
            raise TypeError("each site builds its own network, so pass its class, not an instance")
        return network
    try:
        return pkgutil.resolve_name(network)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"can't import the network {network}: {error}") from error


def first_agent(
    settings: PolicySettings,
    seen: Space,
    actions: Space,
    network: Callable[..., Any] | None,
    network_kwargs: Mapping[str, Any] | None,
) -> Agent:
    kwargs = dict(network_kwargs or {})
    if network is None:
        kwargs = {"hidden": list(settings.hidden), "activation": settings.activation} | kwargs
        if lstm := getattr(settings, "lstm", 0):
            kwargs["lstm"] = lstm
        network = RecurrentNetwork if lstm else Network
    elif getattr(settings, "lstm", 0):
        raise InputError("lstm shapes the default network: give your own an initial_state instead")
    algo, normalize = settings.algo, settings.normalize_observations
    try:
        head_for(actions, algo)
        observations = own_space(algo, seen)
    except ValueError as error:
        raise InputError(str(error)) from None
    agent = Agent(Design(algo, observations, actions, network, kwargs, normalize, settings.seed))
    agent.check()
    return agent
