"""Settles what a run's agents are built from, and refuses what can't be trained."""

from __future__ import annotations

import math
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from ...common.errors import InputError
from ...common.parameters import parameter
from ...workers.envs.recipes import Recipe, Source, recipe
from ...workers.rl.agent import Agent, Design
from ...workers.rl.heads import GaussianHead, head_for
from ...workers.rl.inputs import network_space
from ...workers.rl.networks import Network, RecurrentNetwork
from ...workers.rl.previous import WithPrevious
from ...workers.rl.settings import ALGORITHMS, PolicySettings

#: A run directory names these, and not their modules, which may move.
DEFAULT_NETWORKS: dict[str | None, Callable[..., Any]] = {
    "default": Network,
    "default-lstm": RecurrentNetwork,
}


def recipe_for(env: Source | Recipe, algo: str) -> Recipe:
    """The environment with the wrappers that the algorithm needs."""
    return recipe(env).extended([WithPrevious] if ALGORITHMS[algo].sees_previous else [])


def own_space(algo: str, seen: Any) -> Space:
    """The environment's own observation space, given that of its `recipe_for`."""
    is_wrapped = ALGORITHMS[algo].sees_previous and isinstance(seen, spaces.Dict)
    return network_space(seen["observation"] if is_wrapped else seen)


def network_named(network: Any) -> Any:
    if not isinstance(network, str):
        if hasattr(network, "state_dict") and not isinstance(network, type):
            raise TypeError("each site builds its own network, so pass its class, not an instance")
        return network
    try:
        return pkgutil.resolve_name(network)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"can't import the network {network}: {error}") from error


def initial_agent(
    settings: PolicySettings,
    seen: Space,
    actions: Space,
    network: Callable[..., Any] | None,
    network_kwargs: Mapping[str, Any] | None,
) -> Agent:
    kwargs = dict(network_kwargs or {})
    if network is None:
        kwargs = settings.network_options() | kwargs
        if settings.lstm_units:
            kwargs["lstm"] = settings.lstm_units
        network = RecurrentNetwork if settings.lstm_units else Network
    elif settings.lstm_units:
        raise InputError(
            f"{parameter('lstm')} shapes the default network: "
            "give your own an initial_state instead"
        )
    algo, normalize = settings.algo, settings.normalize_observations
    try:
        head_for(actions, algo)
        observations = own_space(algo, seen)
    except ValueError as error:
        raise InputError(str(error)) from None
    agent = Agent(Design(algo, observations, actions, network, kwargs, normalize, settings.seed))
    agent.check()
    return agent


def initial_state(design: Design, settings: PolicySettings, state: np.ndarray | None) -> np.ndarray:
    """What a new run starts from: a stored policy's ``state``, or else random weights."""
    agent = Agent(design, state)
    if spread := getattr(settings, "initial_std", None):
        if not isinstance(agent.head, GaussianHead):
            raise InputError(
                f"{parameter('initial_std')} is for continuous actions, not {design.action_space}"
            )
        agent.head.log_std.data.fill_(math.log(spread))
    return agent.get_state()
