"""The weights that ``eval_every`` has asked for, until it is their turn."""

from __future__ import annotations

import os
import pickle
from typing import IO, NamedTuple

import numpy as np

from ...workers.rl.messages import Counts
from ...workers.rl.rollouts import Outcome


class Milestone(NamedTuple):
    """A run as it was at a multiple of ``eval_every``, with its figures since the one before."""

    counts: Counts
    state: np.ndarray
    outcomes: list[Outcome]
    diagnostics: dict[str, float]


class MilestoneQueue:
    """A queue in a file, since training may get any number of evaluations ahead."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._head, self._length = file, 0, 0

    def __len__(self) -> int:
        return self._length

    def append(self, milestone: Milestone) -> None:
        self._file.seek(0, os.SEEK_END)
        pickle.dump(milestone, self._file)
        self._length += 1

    def popleft(self) -> Milestone:
        self._file.seek(self._head)
        milestone: Milestone = pickle.load(self._file)
        self._head, self._length = self._file.tell(), self._length - 1
        if not self._length:
            self._head = self._file.truncate(0)
        return milestone
