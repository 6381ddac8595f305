"""Environments in mid-episode, which a policy or their planners advance together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from ..envs import JobContext, JobFailed, Tree, batches, masks
from .policies import CheckedPolicy, Policy, generator, with_tasks

#: The key of an info under which an environment gives its side observation.
SIDE = "side_observation"


@dataclass(frozen=True)
class PolicySpec:
    """The policy that a job plays, and its inputs apart from the observations."""

    #: The policy's key in the job's cache, or None for the environments' planners.
    key: str | None
    params: Any = None
    initial_state: Any = None
    #: For each environment, its task as a vector.
    task_vectors: Mapping[int, np.ndarray] | None = None


class Timestep(NamedTuple):
    """One step of every environment. ``columns`` has the observations acted on, and the actions."""

    columns: dict[str, Tree]
    rewards: Sequence[Any]
    terminations: Sequence[Any]
    truncations: Sequence[Any]
    infos: Sequence[dict[str, Any]] | None


class EnvBatch:
    """Environments that step together. Each list has an entry for each one that is still playing.

    A *position* is a place in those lists, and an *index* is an environment's in the fleet.
    """

    def __init__(self, context: JobContext, indices: Sequence[int], spec: PolicySpec) -> None:
        self.indices = list(indices)
        self.observations: list[Any] = [None] * len(indices)
        self.sides: list[Any] = [None] * len(indices)
        self.state: Tree = None
        self._rngs: list[Any] = [None] * len(indices)
        self._infos: list[Any] = [{}] * len(indices)
        self._has_sides: bool | None = None  # as the first reset shows
        self._has_masks: bool | None = None  # as the first step of a policy that takes them shows
        self.set_policy(context, spec)

    def set_policy(self, context: JobContext, spec: PolicySpec) -> None:
        """Set the policy, or change it without ending the episodes."""
        self._context, self._spec = context, spec
        self.space, actions = context.spaces(self.indices[0])
        self._action_space: Space = actions
        self._discrete = isinstance(actions, spaces.Discrete)
        policy: Policy | None = context.cache[spec.key] if spec.key else None
        self._policy = None if policy is None else CheckedPolicy(policy, spec.params, actions)
        self._initial_state = None
        if self._policy and self._policy.recurrent:
            self._initial_state = _stacked([spec.initial_state])
            if self.state is None:
                self.state = batches.take(self._initial_state, [0] * len(self.indices))
        else:
            self.state = None
        self._gather_tasks()

    def reset(self, positions: Sequence[int], seeds: Sequence[int | None]) -> None:
        indices = [self.indices[position] for position in positions]
        steps = self._context.run("reset", indices, [(seed,) for seed in seeds])
        if self._has_sides is None:  # a key that comes only later is an info like any other
            self._has_sides = all(SIDE in step[4] for step in steps)
        for position, seed, step in zip(positions, seeds, steps, strict=True):
            self.observations[position], self._infos[position] = step[0], step[4]
            if self._has_sides and SIDE in step[4]:
                self.sides[position] = _copy(step[4][SIDE])
            if seed is not None:
                self._rngs[position] = seed
            if self._initial_state is not None:
                batches.put(self.state, [position], self._initial_state)

    def keep(self, positions: list[int]) -> None:
        """Drop the environments at all other positions."""
        for name in ("indices", "observations", "sides", "_rngs", "_infos"):
            setattr(self, name, batches.take(getattr(self, name), positions))
        if self.state is not None:
            self.state = batches.take(self.state, positions)
        self._gather_tasks()

    def observe(self, positions: Sequence[int] | None = None) -> dict[str, Tree]:
        """Copies of the current observations and side observations."""
        observations, sides = self.observations, self.sides
        if positions is not None:
            observations, sides = ([own[i] for i in positions] for own in (observations, sides))
        try:
            columns = {"observations": batches.stack(self.space, observations)}
            if self._has_sides:
                columns["side_observations"] = _stacked(sides)
        except Exception as error:
            raise JobFailed.of_all(self.indices, error, "to give its observation") from error
        return columns

    def step(self) -> Timestep:
        columns, n = self.observe(), len(self.indices)
        if self._policy is None:
            planned = self._context.run("expert_action", self.indices, [()] * n)
            try:
                actions = batches.stack(self._action_space, planned)
            except Exception as error:
                raise JobFailed.of_all(self.indices, error, "in its planner") from error
        else:
            actions, extras = self._call_policy(self._policy, columns["observations"], n)
            if extras:
                columns["extras"] = extras
        if self._discrete:  # environments check and use Python's integers faster than NumPy's
            columns["actions"], given = actions, actions.tolist()
        else:  # an environment may change what it is given
            columns["actions"], given = _copy(actions), batches.rows(actions, n)
        steps = self._context.run("step_next", self.indices, zip(given))
        observations, rewards, terminations, truncations, infos = zip(*steps, strict=True)
        self.observations, self._infos = list(observations), list(infos)
        if not any(infos):
            return Timestep(columns, rewards, terminations, truncations, None)
        own = [_copy(info) for info in infos]
        if self._has_sides:
            self.sides = [info.pop(SIDE, None) for info in own]
        return Timestep(columns, rewards, terminations, truncations, own)

    def _call_policy(
        self, policy: CheckedPolicy, observations: Tree, n: int
    ) -> tuple[Tree, dict[str, Tree]]:
        allowed = self._action_masks() if policy.wants_masks else None
        try:
            batch = batches.to_batch(self.space, _copy(observations))
            if self._tasks is not None:
                batch = with_tasks(self.space, batch, self._tasks)
            if policy.wants_rngs:
                self._rngs = [_generator(seed) for seed in self._rngs]
            actions, extras, self.state = policy(batch, n, self._rngs, self.state, allowed)
        except Exception as error:
            raise JobFailed.of_all(self.indices, error, "in the policy") from error
        return actions, extras

    def _action_masks(self) -> np.ndarray | None:
        if self._has_masks is False or not masks.choice_counts(self._action_space):
            return None
        given = [info.get(masks.MASK) for info in self._infos]
        if any(mask is None for mask in given):
            asked = [(masks.given_mask, ({masks.MASK: mask},)) for mask in given]
            given = self._context.run("apply", self.indices, asked)
        self._has_masks = self._has_masks or any(mask is not None for mask in given)
        if not self._has_masks:
            return None
        try:
            return np.array([masks.flat_mask(self._action_space, mask) for mask in given])
        except ValueError as error:
            raise JobFailed.of_all(self.indices, error, "to give its action mask") from error

    def _gather_tasks(self) -> None:
        vectors = self._spec.task_vectors
        self._tasks = np.array([vectors[index] for index in self.indices]) if vectors else None


def _generator(seed: Any) -> np.random.Generator:
    """The generator for an entry of `_rngs`, which is just a seed until a policy needs one."""
    return seed if isinstance(seed, np.random.Generator) else generator(seed, 0)


def _stacked(items: Sequence[Any]) -> Tree:
    """As `batches.stack`, for values that have no space."""
    first = items[0]
    if isinstance(first, Mapping):
        return {key: _stacked([item[key] for item in items]) for key in first}
    if isinstance(first, tuple):
        return tuple(_stacked(parts) for parts in zip(*items, strict=True))
    array = (
        np.array(items) if isinstance(first, np.ndarray | np.generic | int | float | list) else None
    )
    return array if array is not None and array.dtype.kind in "biufc" else list(items)


def _copy(value: Any) -> Any:
    """Copy the arrays, dicts and lists that an environment may reuse, in half `deepcopy`'s time."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if type(value) is dict:
        return {key: _copy(item) for key, item in value.items()}
    return type(value)(map(_copy, value)) if type(value) in (list, tuple) else value
