"""The job that plays whole episodes."""

from __future__ import annotations

import itertools
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..envs import JobContext, Tree, batches
from .env_batch import EnvBatch, PolicySpec, Timestep


class Ending(NamedTuple):
    """How an episode ended."""

    number: int
    terminated: bool
    truncated: bool
    #: It reached ``max_steps``.
    cut_off: bool
    #: A tree of one row: what was seen after the last step.
    final: dict[str, Tree]


class Chunk(NamedTuple):
    """Steps in the order that they were taken, with a row for each, and the episodes that ended."""

    numbers: np.ndarray
    columns: dict[str, Tree]
    infos: list[dict[str, Any] | None] | None
    endings: list[Ending]


@dataclass(frozen=True)
class PlayEpisodes:
    """Plays the episodes that were assigned to each environment, each to its end.

    Since they are assigned beforehand, short episodes aren't favoured, and the number of hosts
    makes no difference.
    """

    #: For each environment, the numbers of its episodes. Episode j is reset with ``seed + j``.
    numbers: Mapping[int, Sequence[int]]
    seed: int
    max_steps: int
    spec: PolicySpec

    def run(self, context: JobContext) -> Chunk | None:
        chunk = _ChunkBuilder()
        try:
            self._play(context, chunk)
        except Exception:
            context.emit(chunk.take())  # the episodes that have ended are good
            raise
        return chunk.take()

    def _play(self, context: JobContext, chunk: _ChunkBuilder) -> None:
        queues = {index: deque(own) for index, own in self.numbers.items()}
        envs = EnvBatch(context, list(queues), self.spec)
        numbers = [queue.popleft() for queue in queues.values()]
        envs.reset(range(len(numbers)), [self.seed + number for number in numbers])
        limits = [self.max_steps] * len(numbers)  # the step at which each episode is cut off
        next_limit, due = self.max_steps, time.monotonic() + context.interval
        for count in itertools.count(1):
            step = envs.step()
            chunk.steps.append((numbers, step))
            if count >= next_limit or any(step.terminations) or any(step.truncations):
                numbers, to_reset, playing = list(numbers), [], []
                for position, index in enumerate(envs.indices):
                    ended = bool(step.terminations[position]), bool(step.truncations[position])
                    cut_off = count >= limits[position] and not any(ended)
                    if cut_off or any(ended):
                        final = envs.observe([position])
                        chunk.endings.append(
                            Ending(numbers[position], ended[0], ended[1] or cut_off, cut_off, final)
                        )
                        if not queues[index]:
                            continue
                        numbers[position] = queues[index].popleft()
                        limits[position] = count + self.max_steps
                        to_reset.append(position)
                    playing.append(position)
                if not playing:
                    return
                if to_reset:
                    envs.reset(to_reset, [self.seed + numbers[position] for position in to_reset])
                if len(playing) < len(numbers):
                    envs.keep(playing)
                    numbers, limits = batches.take(numbers, playing), batches.take(limits, playing)
                next_limit = min(limits)
            if time.monotonic() >= due:
                context.emit(chunk.take())
                due = time.monotonic() + context.interval


class _ChunkBuilder:
    """Collects steps and endings until they are taken as a `Chunk`."""

    def __init__(self) -> None:
        self.steps: list[tuple[list[int], Timestep]] = []
        self.endings: list[Ending] = []

    def take(self) -> Chunk | None:
        if not self.steps:
            return None
        numbers, steps = zip(*self.steps, strict=True)
        endings, self.steps, self.endings = self.endings, [], []
        return Chunk(np.fromiter(itertools.chain(*numbers), int), *joined(steps), endings)


def joined(steps: Sequence[Timestep]) -> tuple[dict[str, Tree], list[Any] | None]:
    """The steps' rows one after the other: their columns with the rewards, and their infos."""
    try:
        columns = batches.join([step.columns for step in steps])
    except (KeyError, ValueError) as error:
        raise ValueError(
            f"extras and side observations must keep their keys and shapes at every step: {error}"
        ) from error
    rewards = itertools.chain.from_iterable(step.rewards for step in steps)
    try:
        columns["rewards"] = np.fromiter(rewards, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"a reward must be one number; a two-player environment needs opponent= ({error})"
        ) from error
    if not any(step.infos for step in steps):
        return columns, None
    empty: list[Any] = [None]
    each = [step.infos or empty * len(step.rewards) for step in steps]
    return columns, list(itertools.chain(*each))
