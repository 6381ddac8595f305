"""Puts what the hosts send together, as `Episodes` and as `Unroll`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...workers.envs import batches
from ...workers.envs.batches import Tree
from ...workers.sampling.episodes import Chunk, Ending
from ...workers.sampling.unrolls import UnrollPart
from .episodes import Episodes, as_array, padded


@dataclass(frozen=True, eq=False, repr=False)
class Unroll:
    """T steps of every environment, as ``[time, environment, …]`` arrays.

    Every step is a real one: where an episode ends, the next observation begins another.
    """

    #: These three have T + 1 rows. The last is the next unroll's first.
    observations: Any
    side_observations: Any
    #: Whether the observation is an episode's first.
    starts: np.ndarray
    actions: Any
    rewards: np.ndarray
    terminations: np.ndarray
    truncations: np.ndarray
    #: The sum of the episode's rewards so far, this step's and earlier unrolls' included.
    running_returns: np.ndarray
    extras: dict[str, Any]
    #: The policy's recurrent state before the first step, as ``[environment, …]``.
    state: Any
    #: By ``(time, environment)``, the observation that an episode ended with.
    final_observations: dict[tuple[int, int], Any]
    #: ``infos[environment][time]`` is what that step returned.
    infos: list[list[dict[str, Any]]]

    @property
    def episode_returns(self) -> np.ndarray:
        """The returns of the episodes that ended in it."""
        return self.running_returns[self.terminations | self.truncations]

    def __len__(self) -> int:
        return len(self.rewards)

    def __repr__(self) -> str:
        return "<Unroll: {} steps of {} environments>".format(*self.rewards.shape)


def unroll_of(parts: Sequence[UnrollPart], n_steps: int) -> Unroll:
    """The hosts' parts side by side. They come in the order of their environments."""

    def by_time(part: UnrollPart) -> dict[str, Tree]:
        columns = dict(part.columns)
        columns |= batches.join([{name: columns[name] for name in part.last}, part.last])
        n = len(part.indices)
        return batches.each_leaf(lambda leaf: _grid(as_array(leaf), n), columns)

    columns = batches.each_leaf(lambda *leaves: np.concatenate(leaves, 1), *map(by_time, parts))
    infos = [
        [info or {} for info in (part.infos or [None] * n_steps * n)[position::n]]
        for part in parts
        for n in [len(part.indices)]
        for position in range(n)
    ]
    return Unroll(
        **{"side_observations": None, "extras": {}} | columns,
        state=None if parts[0].state is None else batches.join([p.state for p in parts]),
        final_observations={at: seen for part in parts for at, seen in part.finals.items()},
        infos=infos,
    )


def _grid(rows: np.ndarray, n: int) -> np.ndarray:
    """Time-major rows of ``n`` environments as ``[time, environment, …]``."""
    return rows.reshape(len(rows) // n, n, *rows.shape[1:])


def finished(chunks: Sequence[Chunk]) -> list[Chunk]:
    """One attempt's chunks, without the steps of episodes that it didn't finish."""
    ended = [ending.number for chunk in chunks for ending in chunk.endings]
    kept = []
    for chunk in chunks:
        whole = np.isin(chunk.numbers, ended)
        if whole.all():
            kept.append(chunk)
        elif rows := np.flatnonzero(whole).tolist():
            infos = chunk.infos and batches.take(chunk.infos, rows)
            columns = batches.take(chunk.columns, rows)
            kept.append(Chunk(chunk.numbers[rows], columns, infos, chunk.endings))
    return kept


def episodes_of(
    chunks: Sequence[Chunk],
    numbers: range,
    seed: int,
    gamma: float,
    tasks: Sequence[Any],
    vectors: Mapping[int, np.ndarray] | None,
) -> Episodes:
    """The episodes ``numbers``, from chunks with all their steps. ``tasks`` is by environment."""
    n = len(numbers)
    episode = np.concatenate([chunk.numbers for chunk in chunks]) - numbers.start
    lengths = np.bincount(episode, minlength=n)
    order = np.argsort(episode, kind="stable")
    starts = np.cumsum(lengths) - lengths
    time = np.empty_like(episode)
    time[order] = np.arange(len(episode)) - np.repeat(starts, lengths)
    flat = batches.join([chunk.columns for chunk in chunks])
    columns = padded(flat, (time, episode), (lengths.max(), n))
    endings: list[Ending] = sorted(e for chunk in chunks for e in chunk.endings)
    finals = batches.each_leaf(as_array, batches.join([ending.final for ending in endings]))
    if any(chunk.infos for chunk in chunks):
        given = [info for chunk in chunks for info in chunk.infos or [None] * len(chunk.numbers)]
        rows = [given[row] or {} for row in order.tolist()]
        infos = [rows[start:stop] for start, stop in zip(starts, starts + lengths, strict=True)]
    else:
        infos = [[{} for _ in range(length)] for length in lengths.tolist()]
    indices = np.array(numbers) % len(tasks)
    return Episodes(
        **{"side_observations": None, "extras": {}} | columns,
        lengths=lengths,
        terminated=np.array([ending.terminated for ending in endings]),
        truncated=np.array([ending.truncated for ending in endings]),
        cut_off=np.array([ending.cut_off for ending in endings]),
        seeds=seed + np.array(numbers),
        env_indices=indices,
        final_observations=finals["observations"],
        final_side_observations=finals.get("side_observations"),
        task_vectors=np.array([vectors[index] for index in indices]) if vectors else None,
        infos=infos,
        tasks=[tasks[index] for index in indices],
        gamma=gamma,
    )
