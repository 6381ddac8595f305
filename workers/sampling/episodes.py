"""The job that plays whole episodes."""

from __future__ import annotations

import itertools
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..envs import Stage, Tree, batches
from .lanes import Acting, Lanes, Tick


class Ending(NamedTuple):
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
    """Which environment plays which episode is settled beforehand, and each is played to its end.

    So short episodes aren't favoured, and the number of hosts makes no difference.
    """

    #: For each environment, the numbers of its episodes. Episode j is reset with ``seed + j``.
    numbers: Mapping[int, Sequence[int]]
    seed: int
    max_steps: int
    acting: Acting

    def run(self, stage: Stage) -> Chunk | None:
        log = _Log()
        try:
            self._play(stage, log)
        except Exception:
            stage.emit(log.take())  # the episodes that have ended are good
            raise
        return log.take()

    def _play(self, stage: Stage, log: _Log) -> None:
        queues = {index: deque(own) for index, own in self.numbers.items()}
        lanes = Lanes(stage, list(queues), self.acting)
        numbers = [queue.popleft() for queue in queues.values()]
        lanes.reset(range(len(numbers)), [self.seed + number for number in numbers])
        limits = [self.max_steps] * len(numbers)  # the tick at which each lane is cut off
        soonest, due = self.max_steps, time.monotonic() + stage.interval
        for count in itertools.count(1):
            tick = lanes.step()
            log.ticks.append((numbers, tick))
            if count >= soonest or any(tick.terminations) or any(tick.truncations):
                numbers, again, playing = list(numbers), [], []
                for position, index in enumerate(lanes.indices):
                    ended = bool(tick.terminations[position]), bool(tick.truncations[position])
                    cut_off = count >= limits[position] and not any(ended)
                    if cut_off or any(ended):
                        final = lanes.view([position])
                        log.endings.append(
                            Ending(numbers[position], ended[0], ended[1] or cut_off, cut_off, final)
                        )
                        if not queues[index]:
                            continue
                        numbers[position] = queues[index].popleft()
                        limits[position] = count + self.max_steps
                        again.append(position)
                    playing.append(position)
                if not playing:
                    return
                if again:
                    lanes.reset(again, [self.seed + numbers[position] for position in again])
                if len(playing) < len(numbers):
                    lanes.keep(playing)
                    numbers, limits = batches.take(numbers, playing), batches.take(limits, playing)
                soonest = min(limits)
            if time.monotonic() >= due:
                stage.emit(log.take())
                due = time.monotonic() + stage.interval


class _Log:
    def __init__(self) -> None:
        self.ticks: list[tuple[list[int], Tick]] = []
        self.endings: list[Ending] = []

    def take(self) -> Chunk | None:
        if not self.ticks:
            return None
        numbers, ticks = zip(*self.ticks, strict=True)
        endings, self.ticks, self.endings = self.endings, [], []
        return Chunk(np.fromiter(itertools.chain(*numbers), int), *joined(ticks), endings)


def joined(ticks: Sequence[Tick]) -> tuple[dict[str, Tree], list[Any] | None]:
    """The ticks' rows one after the other: their columns with the rewards, and their infos."""
    try:
        columns = batches.join([tick.columns for tick in ticks])
    except (KeyError, ValueError) as error:
        raise ValueError(
            f"extras and side observations must keep their keys and shapes at every step: {error}"
        ) from error
    rewards = itertools.chain.from_iterable(tick.rewards for tick in ticks)
    try:
        columns["rewards"] = np.fromiter(rewards, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"a reward must be one number; a two-player environment needs opponent= ({error})"
        ) from error
    if not any(tick.infos for tick in ticks):
        return columns, None
    empty: list[Any] = [None]
    each = [tick.infos or empty * len(tick.rewards) for tick in ticks]
    return columns, list(itertools.chain(*each))
