"""Noticing that a site's data has changed.

The loss of the model in training won't do for that: it falls as the model learns, and jumps when a
round brings a new E. So the detector watches frozen copies, whose loss only the data can move. A
copy grows stale, so new ones are made, ever more rarely, and each is watched beside the one before
until it has a history of its own.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ...protocol.messages import Change
from ..models import Block, FrozenLoss, Trainer

if TYPE_CHECKING:
    from .adwin import Adwin

#: The most false alarms to be expected in a row, if rows are independent and nothing changes.
FALSE_ALARMS = 1e-6
#: A test is made after every so many rows.
_STEP_ROWS = 32
#: A copy's first losses show their usual size. They are at least so many, and of so many rows.
_USUAL_LOSSES, _USUAL_ROWS = 4, 64
#: Losses are squeezed on this share of their mean deviation. ADWIN's bound is tightest for values
#: that use the whole range from 0 to 1.
_SPREAD = 0.2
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
        self._first = np.empty(0)  # the losses that are to show what is usual
        self._adwin: Adwin | None = None

    def see(self, block: Block, start: int, stop: int, rows: int) -> Change | None:
        """Take minibatches that end with the site's row ``rows``."""
        losses = self._loss(block, start, stop)
        self.count += len(losses)
        rows_each = (rows - self._start) / max(1, self.count)
        if self._adwin is None:
            losses = self._first = np.append(self._first, losses)
            if rows - self._start < _USUAL_ROWS or self.count < _USUAL_LOSSES:
                return None
            self._adwin = _test_for(losses, rows_each)
        if (cut := self._adwin.add(losses)) is None:
            return None
        row, noticed = (self._start + round(rows_each * at) for at in (cut.place, cut.noticed))
        return Change(row, noticed, cut.before, cut.after)


def _test_for(losses: np.ndarray, rows_each: float) -> Adwin:
    from .adwin import Adwin  # only a process that watches for changes imports numba

    step, centre = max(1, round(_STEP_ROWS / rows_each)), float(losses.mean())
    # Two copies may be watched at once, so each gets half of the false alarms.
    delta = min(0.01, FALSE_ALARMS * step * rows_each / 2)
    spread = _SPREAD * float(np.abs(losses - centre).mean())
    return Adwin(delta, step, centre, max(spread, 1e-12))


class Detector:
    """Watches a site's rows from its row ``start`` on, until it has found a change.

    It looks at rows just before they are trained on. So training can stop at the very minibatch at
    which a change is noticed, though one call of it goes through many.
    """

    def __init__(self, trainer: Trainer, start: int) -> None:
        #: The row up to which it has looked, or at which it has noticed `change`.
        self.reach = start
        self.change: Change | None = None
        self._trainer, self._start = trainer, start
        self._watches: list[_Watch] = []
        self._next_copy = start + _FIRST_ROWS
        self._longest_pause = 0

    def look_ahead(self, block: Block, start: int, most_rows: int) -> None:
        """Look at some minibatches from ``start`` on. The model has had all rows up to `reach`."""
        if self.reach >= self._next_copy:
            self._copy_model()
        stop = block.index_after(start, min(most_rows, self._next_copy - self.reach))
        self.reach += block.rows_between(start, stop)
        changes = (watch.see(block, start, stop, self.reach) for watch in self._watches)
        if change := min(filter(None, changes), key=lambda one: one.noticed, default=None):
            self.change, self.reach = change, min(change.noticed, self.reach)
        elif self._watches and self._watches[-1].count >= _HISTORY:
            del self._watches[:-1]

    def _copy_model(self) -> None:
        self._watches = [*self._watches[-1:], _Watch(self._trainer.freeze(), self.reach)]
        self._longest_pause = self._longest_pause or max(
            _LONGEST_PAUSE, len(self._trainer.get_state()) // _WEIGHTS_A_ROW
        )
        self._next_copy = self.reach + min(self.reach - self._start, self._longest_pause)
