"""Environments in mid-episode, which a policy or their planners advance together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from ..envs import JobFailed, Stage, Tree, batches
from .policies import Caller, Policy, generator, with_tasks

#: The key of an info under which an environment gives its side observation.
SIDE = "side_observation"


@dataclass(frozen=True)
class Acting:
    """Who acts, and on what."""

    #: The name under which the stage holds the policy, or None for the environments' planners.
    policy: str | None
    params: Any = None
    initial_state: Any = None
    #: For each environment, its task as a vector.
    task_vectors: Mapping[int, np.ndarray] | None = None


class Tick(NamedTuple):
    """One step of every lane. ``columns`` is a tree of what was seen and done before it."""

    columns: dict[str, Tree]
    rewards: Sequence[Any]
    terminations: Sequence[Any]
    truncations: Sequence[Any]
    infos: Sequence[dict[str, Any]] | None


class Lanes:
    """Each list has an entry for each environment that is still playing."""

    def __init__(self, stage: Stage, indices: Sequence[int], acting: Acting) -> None:
        self.indices = list(indices)
        self.observations: list[Any] = [None] * len(indices)
        self.sides: list[Any] = [None] * len(indices)
        self.state: Tree = None
        self._rngs: list[Any] = [None] * len(indices)
        self._sided = False
        self.direct(stage, acting)

    def direct(self, stage: Stage, acting: Acting) -> None:
        """Go on under another policy, or with other parameters."""
        self._stage, self._acting = stage, acting
        self.space, actions = stage.spaces(self.indices[0])
        self._action_space: Space = actions
        self._discrete = isinstance(actions, spaces.Discrete)
        policy: Policy | None = stage.kept[acting.policy] if acting.policy else None
        self._caller = None if policy is None else Caller(policy, acting.params, actions)
        self._start = None
        if self._caller and self._caller.recurrent:
            self._start = _stacked([acting.initial_state])
            if self.state is None:
                self.state = batches.take(self._start, [0] * len(self.indices))
        else:
            self.state = None
        self._gather_tasks()

    def reset(self, positions: Sequence[int], seeds: Sequence[int | None]) -> None:
        indices = [self.indices[position] for position in positions]
        steps = self._stage.run("reset", indices, [(seed,) for seed in seeds])
        for position, seed, step in zip(positions, seeds, steps, strict=True):
            self.observations[position] = step[0]
            if SIDE in step[4]:
                self._sided, self.sides[position] = True, _copy(step[4][SIDE])
            if seed is not None:
                self._rngs[position] = seed
            if self._start is not None:
                batches.put(self.state, [position], self._start)

    def keep(self, positions: list[int]) -> None:
        """Drop all other lanes."""
        for name in ("indices", "observations", "sides", "_rngs"):
            setattr(self, name, batches.take(getattr(self, name), positions))
        if self.state is not None:
            self.state = batches.take(self.state, positions)
        self._gather_tasks()

    def view(self, positions: Sequence[int] | None = None) -> dict[str, Tree]:
        """Copies of what the lanes see now."""
        observations, sides = self.observations, self.sides
        if positions is not None:
            observations, sides = ([own[i] for i in positions] for own in (observations, sides))
        try:
            columns = {"observations": batches.stack(self.space, observations)}
            if self._sided:
                columns["side_observations"] = _stacked(sides)
        except Exception as error:
            raise JobFailed.blaming(self.indices, error, "to give its observation") from error
        return columns

    def step(self) -> Tick:
        columns, n = self.view(), len(self.indices)
        if self._caller is None:
            planned = self._stage.run("expert_action", self.indices, [()] * n)
            try:
                actions = batches.stack(self._action_space, planned)
            except Exception as error:
                raise JobFailed.blaming(self.indices, error, "in its planner") from error
        else:
            actions, extras = self._ask(self._caller, columns["observations"], n)
            if extras:
                columns["extras"] = extras
        if self._discrete:  # environments check and use Python's integers faster than NumPy's
            columns["actions"], given = actions, actions.tolist()
        else:  # an environment may change what it is given
            columns["actions"], given = _copied(actions), batches.rows(actions, n)
        steps = self._stage.run("step_next", self.indices, zip(given))
        observations, rewards, terminations, truncations, infos = zip(*steps, strict=True)
        self.observations = list(observations)
        if not any(infos):
            return Tick(columns, rewards, terminations, truncations, None)
        own = [_copy(info) for info in infos]
        if self._sided:
            self.sides = [info.pop(SIDE, None) for info in own]
        return Tick(columns, rewards, terminations, truncations, own)

    def _ask(self, caller: Caller, observations: Tree, n: int) -> tuple[Tree, dict[str, Tree]]:
        try:
            if type(observations) is np.ndarray:
                batch = observations.copy()
            else:
                batch = batches.to_batch(self.space, _copied(observations))
            if self._tasks is not None:
                batch = with_tasks(self.space, batch, self._tasks)
            if caller.wants_rngs:
                self._rngs = [_generator(seed) for seed in self._rngs]
            actions, extras, self.state = caller(batch, n, self._rngs, self.state)
        except Exception as error:
            raise JobFailed.blaming(self.indices, error, "in the policy") from error
        return actions, extras

    def _gather_tasks(self) -> None:
        vectors = self._acting.task_vectors
        self._tasks = np.array([vectors[index] for index in self.indices]) if vectors else None


def _generator(seed: Any) -> np.random.Generator:
    """A lane holds its seed until a policy asks for randomness."""
    return seed if isinstance(seed, np.random.Generator) else generator(seed, 0)


def _stacked(items: Sequence[Any]) -> Tree:
    """The tree of values that have no space."""
    first = items[0]
    if isinstance(first, Mapping):
        return {key: _stacked([item[key] for item in items]) for key in first}
    if isinstance(first, tuple):
        return tuple(_stacked(parts) for parts in zip(*items, strict=True))
    array = (
        np.array(items) if isinstance(first, np.ndarray | np.generic | int | float | list) else None
    )
    return array if array is not None and array.dtype.kind in "biufc" else list(items)


def _copied(tree: Tree) -> Tree:
    return tree.copy() if type(tree) is np.ndarray else batches.each_leaf(_copy, tree)


def _copy(value: Any) -> Any:
    """Deep enough for an environment that reuses its arrays, dicts and lists, and much faster."""
    if type(value) is dict:
        return {key: _copy(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_copy, value))
    return value.copy() if isinstance(value, np.ndarray) else value
