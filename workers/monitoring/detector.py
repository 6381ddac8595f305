"""Noticing that a site's data has changed.

The loss of the model in training won't do for that: it falls as the model learns, and jumps when a
round brings a new E. So the detector watches frozen copies, whose loss only the data can move. A
copy grows stale, so new ones are made, ever more rarely, and each is watched beside the one before
until it has a history of its own.
"""

from __future__ import annotations

import math

import numpy as np

from ...protocol.messages import Change
from ..models import Block, FrozenLoss, Trainer
from .adwin import Adwin

#: The most false alarms to be expected in a row, if rows are independent and nothing changes.
FALSE_ALARMS = 1e-6
#: A test is made after every so many rows, and losses wait to be tested until they are of so many.
_STEP_ROWS, _WAITING_ROWS = 32, 64
#: The rows before the first copy, and the most between two, unless the model is large.
_FIRST_ROWS, _LONGEST_PAUSE = 128, 8192
#: Copying a model costs little beside training it on a row for every so many of its weights.
_WEIGHTS_A_ROW = 8
#: The losses that make a copy's own history.
_HISTORY = 1024


class _Watch:
    """A frozen copy, and the test of its losses on the rows from ``start`` on."""

    def __init__(self, loss: FrozenLoss, start: int) -> None:
        self.count = 0
        self._loss, self._start = loss, start
        self._waiting: list[np.ndarray] = []
        self._tested = start
        self._adwin: Adwin | None = None
        self._centre = self._spread = 0.0

    def see(self, block: Block, start: int, stop: int, rows: int) -> Change | None:
        """Take minibatches that end with the site's row ``rows``."""
        self._waiting.append(losses := self._loss(block, start, stop))
        self.count += len(losses)
        if rows < self._tested + _WAITING_ROWS or self.count < 4:
            return None
        raw, self._waiting, self._tested = np.concatenate(self._waiting), [], rows
        rows_each = (rows - self._start) / self.count
        if self._adwin is None:
            self._centre = float(raw.mean())
            self._spread = max(float(np.abs(raw - self._centre).mean()), 1e-12)
            step = max(1, round(_STEP_ROWS / rows_each))
            # Two copies may be watched at once, so each gets half of the false alarms.
            self._adwin = Adwin(min(0.01, FALSE_ALARMS * step * rows_each / 2), step)
        # ADWIN needs values from 0 to 1, and a loss has no bounds.
        bounded = np.arctan((raw - self._centre) / self._spread) / math.pi + 0.5
        if (cut := self._adwin.add(bounded, raw)) is None:
            return None
        row, noticed = (self._start + round(rows_each * at) for at in (cut.place, cut.noticed))
        return Change(row, noticed, cut.before, cut.after)


class Detector:
    """Watches a site's rows from its row ``start`` on, until it has found a change."""

    def __init__(self, trainer: Trainer, start: int) -> None:
        self._trainer, self._start = trainer, start
        self._watches: list[_Watch] = []
        self._next_copy = start + _FIRST_ROWS
        self._longest_pause = 0

    def see(self, block: Block, start: int, stop: int, rows: int) -> Change | None:
        """Take minibatches that were just trained on, and end with the site's row ``rows``."""
        for watch in self._watches:
            if change := watch.see(block, start, stop, rows):
                return change
        if self._watches and self._watches[-1].count >= _HISTORY:
            del self._watches[:-1]
        if rows >= self._next_copy:
            self._watches = [*self._watches[-1:], _Watch(self._trainer.freeze(), rows)]
            self._longest_pause = self._longest_pause or max(
                _LONGEST_PAUSE, len(self._trainer.get_state()) // _WEIGHTS_A_ROW
            )
            self._next_copy = rows + min(rows - self._start, self._longest_pause)
        return None
