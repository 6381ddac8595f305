"""`Episodes`: whole episodes as padded arrays."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from ...workers.envs import batches
from ...workers.envs.batches import Tree
from . import archive

#: The trees with a row for each step, and those with one for each episode.
_BY_STEP = ("observations", "actions", "rewards", "extras", "side_observations")
_BY_EPISODE = (
    *("lengths", "terminated", "truncated", "cut_off", "seeds", "env_indices"),
    *("final_observations", "final_side_observations", "task_vectors", "infos", "tasks"),
)


class Transition(NamedTuple):
    observation: Any
    action: Any
    reward: float
    next_observation: Any
    terminated: bool
    truncated: bool
    info: dict[str, Any]


class Episode(NamedTuple):
    """One of `Episodes`, without padding."""

    observations: Any
    actions: Any
    rewards: np.ndarray
    returns: np.ndarray
    infos: list[dict[str, Any]]
    extras: dict[str, Any]
    side_observations: Any
    final_observation: Any
    length: int
    terminated: bool
    truncated: bool
    seed: int
    task: Any


@dataclass(frozen=True, eq=False, repr=False)
class Episodes:
    """Whole episodes. Arrays are ``[time, episode, …]``, padded with zeros, or ``[episode, …]``.

    Where a space is a Dict or a Tuple, so is the field, with arrays inside. What isn't numeric
    is in arrays of objects. ``episodes[i]`` is an `Episode`; a slice or a mask gives `Episodes`.
    """

    #: What each action was chosen on.
    observations: Any
    actions: Any
    rewards: np.ndarray
    #: What the policy returned beside its actions.
    extras: dict[str, Any]
    side_observations: Any
    lengths: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    #: Whether it was truncated because it reached ``max_steps``.
    cut_off: np.ndarray
    #: What each was reset with, and which environment played it.
    seeds: np.ndarray
    env_indices: np.ndarray
    #: What followed the last action.
    final_observations: Any
    final_side_observations: Any
    task_vectors: np.ndarray | None
    #: ``infos[episode][time]`` is what that step returned.
    infos: list[list[dict[str, Any]]]
    tasks: list[Any]
    gamma: float

    @cached_property
    def mask(self) -> np.ndarray:
        """True for real steps, and False for padding."""
        return np.arange(len(self.rewards))[:, None] < self.lengths

    @cached_property
    def returns(self) -> np.ndarray:
        """The discounted sum of the rewards from each step to its episode's end."""
        returns = self.rewards.copy()
        for t in range(len(returns) - 2, -1, -1):
            returns[t] += self.gamma * returns[t + 1]
        return returns

    @property
    def total_rewards(self) -> np.ndarray:
        """Each episode's plain sum of rewards."""
        return self.rewards.sum(axis=0)

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[Episode]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, which: Any) -> Any:
        if isinstance(which, Integral):
            return self._episode(range(len(self))[int(which)])
        chosen = np.arange(len(self))[which].tolist()
        longest = self.lengths[chosen].max(initial=0)
        steps = {n: _each(lambda a: a[:longest, chosen], getattr(self, n)) for n in _BY_STEP}
        rest = {n: _each(lambda a: batches.take(a, chosen), getattr(self, n)) for n in _BY_EPISODE}
        return dataclasses.replace(self, **steps, **rest)

    def __repr__(self) -> str:
        mean = f", mean return {self.total_rewards.mean():.4g}" if len(self) else ""
        return f"<Episodes: {len(self)} episodes, {self.lengths.sum()} steps{mean}>"

    def transitions(self) -> list[Transition]:
        """Every step, episode after episode."""
        flat = []
        for one in self:
            seen = [*batches.rows(one.observations, one.length), one.final_observation]
            for t, action in enumerate(batches.rows(one.actions, one.length)):
                last = t == one.length - 1
                ending = last and one.terminated, last and one.truncated
                reward = float(one.rewards[t])
                flat.append(Transition(seen[t], action, reward, seen[t + 1], *ending, one.infos[t]))
        return flat

    def reversed(self) -> Episodes:
        """The episodes backwards in time, so that taking apart teaches building.

        Each step has its observation and its successor swapped, and keeps its action and reward.
        The step that was the first is the terminal one.
        """
        time = np.arange(len(self.rewards))[:, None]
        source = np.where(self.mask, self.lengths - 1 - time, time), np.arange(len(self))

        def successors(seen: np.ndarray, final: np.ndarray) -> np.ndarray:
            following = _blank(seen.shape, seen.dtype)
            following[:-1] = seen[1:]
            following[self.lengths - 1, source[1]] = final
            return following[source]

        changes: dict[str, Any] = {
            name: _each(lambda a: a[source], getattr(self, name))
            for name in ("actions", "rewards", "extras")
        }
        for name in ("observations", "side_observations"):
            seen, final = getattr(self, name), getattr(self, f"final_{name}")
            changes[name] = _each(successors, seen, final)
            changes[f"final_{name}"] = _each(lambda a: a[0].copy(), seen) if len(self) else final
        no = np.zeros(len(self), np.bool_)
        infos = [own[::-1] for own in self.infos]
        return dataclasses.replace(
            self, **changes, infos=infos, terminated=~no, truncated=no, cut_off=no.copy()
        )

    def save(self, path: str | os.PathLike[str], *, infos: bool = True) -> None:
        """Write an ``.npz`` file, without pickle. ``infos=False`` leaves the infos out."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        if not infos or not any(map(any, self.infos)):
            fields["infos"] = None
        archive.write(path, fields)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Episodes:
        fields = archive.read(path, [field.name for field in dataclasses.fields(cls)])
        if fields["infos"] is None:
            fields["infos"] = [[{} for _ in range(length)] for length in fields["lengths"]]
        return cls(**fields)

    def _episode(self, i: int) -> Episode:
        length = int(self.lengths[i])
        steps = {name: _each(lambda a: a[:length, i], getattr(self, name)) for name in _BY_STEP}
        return Episode(
            **steps,
            returns=self.returns[:length, i],
            infos=self.infos[i],
            final_observation=_each(lambda a: a[i], self.final_observations),
            length=length,
            terminated=bool(self.terminated[i]),
            truncated=bool(self.truncated[i]),
            seed=int(self.seeds[i]),
            task=self.tasks[i],
        )


def concatenated(parts: Sequence[Episodes]) -> Episodes:
    longest = max(len(part.rewards) for part in parts)

    def side_by_side(*arrays: np.ndarray) -> np.ndarray:
        shape = (longest, sum(array.shape[1] for array in arrays), *arrays[0].shape[2:])
        whole, start = _blank(shape, np.result_type(*arrays)), 0
        for array in arrays:
            whole[: len(array), start : (start := start + array.shape[1])] = array
        return whole

    fields = {n: _each(side_by_side, *(getattr(p, n) for p in parts)) for n in _BY_STEP}
    for name in _BY_EPISODE:
        trees = [getattr(part, name) for part in parts]
        fields[name] = None if trees[0] is None else batches.join(trees)
    return Episodes(**fields, gamma=parts[0].gamma)


def padded(flat: Tree, where: tuple[np.ndarray, ...], shape: tuple[int, ...]) -> Tree:
    """The rows of ``flat`` at their places in arrays of ``shape``."""

    def spread(leaf: Any) -> np.ndarray:
        rows = as_array(leaf)
        array = _blank((*shape, *rows.shape[1:]), rows.dtype)
        array[where] = rows
        return array

    return _each(spread, flat)


def as_array(leaf: Any) -> np.ndarray:
    return leaf if isinstance(leaf, np.ndarray) else np.fromiter(leaf, object, len(leaf))


def _blank(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.full(shape, None) if dtype.hasobject else np.zeros(shape, dtype)


def _each(function: Any, tree: Tree, *others: Tree) -> Tree:
    return None if tree is None else batches.each_leaf(function, tree, *others)
