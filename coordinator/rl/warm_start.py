"""``init``: a new run that starts from a trained policy."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...common.errors import InputError
from ...common.parameters import parameter
from ...workers.rl.agent import Design
from ...workers.rl.settings import ALGORITHMS
from .designs import DEFAULT_NETWORKS
from .directory import PolicyReader
from .policy import Policy, load_policy

#: The settings that shape the default network.
_SHAPE = "hidden", "activation", "lstm"
#: So many steps are taken to be behind the statistics of a policy that doesn't say.
_ASSUMED_STEPS = 100_000


class WarmStart(NamedTuple):
    design: Design
    state: np.ndarray
    #: What its learner had beside the policy, such as critics. Only a run directory has that.
    extras: dict[str, np.ndarray] | None
    #: The settings that the new run has to share with it.
    fixed: dict[str, Any]

    def with_fixed(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The user's settings, with those that the policy decides."""
        for name, value in self.fixed.items():
            given = values.get(name, value)
            if (tuple(given) if isinstance(given, list) else given) != value:
                raise InputError(
                    f"{parameter('init')} has {parameter(name, value)}, and can't go on with "
                    f"{parameter(name, given)}"
                )
        return {**values, **self.fixed}


def warm_start(init: object, network: Any, network_kwargs: Mapping[str, Any] | None) -> WarmStart:
    if not isinstance(init, Policy | str | os.PathLike):
        raise TypeError(f"init must be a Policy or its run directory, got {init!r}")
    if isinstance(init, Policy):
        policy, steps, extras = init, init.report.steps if init.report else _ASSUMED_STEPS, None
    else:
        reader = PolicyReader(init)
        moved = None if reader.run.get("network") in DEFAULT_NETWORKS else network
        policy, last = load_policy(init, network=moved), reader.last()
        steps, extras = (last.counts.steps, last.extras) if last else (_ASSUMED_STEPS, None)
    design, kwargs = policy._design, dict(policy._design.network_kwargs)
    if network not in (None, design.network) or kwargs | dict(network_kwargs or {}) != kwargs:
        raise InputError(
            f"{parameter('init')} brings its own network: "
            f"leave out {parameter('network')} and {parameter('network_kwargs')}"
        )
    fixed = {"algo": design.algo, "normalize_observations": design.normalize}
    if design.network in DEFAULT_NETWORKS.values():
        shape = {**kwargs, "hidden": tuple(kwargs["hidden"]), "lstm": kwargs.get("lstm", 0)}
        declared = ALGORITHMS[design.algo].settings.declarations()
        fixed |= {name: shape[name] for name in _SHAPE if name in declared}
    elif extras:  # the settings have shaped those, though not the policy's network
        stored = reader.settings()
        fixed |= {"hidden": stored.hidden, "activation": stored.activation}
    design = dataclasses.replace(design, inherited_steps=design.inherited_steps + steps)
    return WarmStart(design, policy._agent.get_state(), extras, fixed)
