"""A site's scores and alarms, from its training until they travel with a drift."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...protocol import vectors
from ...protocol.messages import Changes
from ..models import Block, Predictions, Trained, Trainer
from .detector import Detector
from .metrics import Scoring

#: A monitor looks at the rows after about so many at most, which bounds its memory and its delay.
_MOST_ROWS = 2048


@dataclass(frozen=True)
class Monitoring:
    """What a run watches for."""

    scoring: Scoring | None = None
    alarms: bool = False

    def __bool__(self) -> bool:
        return self.alarms or self.scoring is not None


class SiteMonitor:
    """The protocol's `RowMonitor`. It trains in its trainer's place, on rows that are new."""

    _waiting: list[Predictions]
    _tally: np.ndarray | None
    _changes: Changes
    _taken: tuple[bytes, Changes]
    _detector: Detector | None

    def __init__(self, monitoring: Monitoring, trainer: Trainer) -> None:
        self._scoring, self._alarms, self._trainer = monitoring.scoring, monitoring.alarms, trainer
        #: Whether there are scores that nobody has been told.
        self.has_news = False
        #: Whether the site's latest rows were its turn of one stream's. See `Change`.
        self.is_dealt = False
        self.forget()

    @property
    def has_alarm(self) -> bool:
        return bool(self._changes)

    def train(self, block: Block, start: int, stop: int, phi_limit: float, rows: int) -> Trained:
        """As `Trainer.train`, at a site that has had so many ``rows``."""
        trainer, reach = self._trainer, rows + _MOST_ROWS
        trainer.tests_first = self._scoring is not None
        if self._alarms and rows >= trainer.known_rows:
            detector = self._detector = self._detector or Detector(trainer, rows)
            if rows >= detector.reach:
                detector.look_ahead(block, start, _MOST_ROWS)
            reach = detector.reach
        stop = min(stop, block.index_after(start, reach - rows))
        trained = trainer.train(block, start, stop, phi_limit)
        trainer.tests_first = False
        if trained.predictions and len(trained.predictions.y):
            self._keep(trained.predictions)
        change = self._detector and self._detector.change
        if change and rows + block.rows_between(start, start + trained.steps) >= reach:
            self._changes += (change._replace(is_dealt=self.is_dealt),)
            self._detector = None
        return trained

    def peek(self) -> bytes:
        """The packed tally that `take` would give."""
        self._add_up()
        self.has_news = False
        return b"" if self._tally is None else vectors.pack_piece(self._tally)

    def take(self) -> tuple[bytes, Changes]:
        self._taken = self.peek(), self._changes
        self._tally, self._changes = None, ()
        return self._taken

    def take_back(self) -> None:
        (packed, changes), self._taken = self._taken, (b"", ())
        self._changes = changes + self._changes
        if packed:
            self._add(vectors.unpack([packed]))

    def forget(self) -> None:
        self._waiting, self._waiting_rows = [], 0
        self._tally, self._changes, self._taken = None, (), (b"", ())
        self._detector = None

    def _keep(self, predictions: Predictions) -> None:
        """A tally costs much the same for few rows as for many, so they wait."""
        self._waiting.append(predictions)
        self._waiting_rows += len(predictions.y)
        self.has_news = True
        if self._waiting_rows >= _MOST_ROWS:
            self._add_up()

    def _add_up(self) -> None:
        if self._scoring and self._waiting:
            self._add(self._scoring.tally(Predictions.join(self._waiting)))
            self._waiting, self._waiting_rows = [], 0

    def _add(self, tally: np.ndarray) -> None:
        self._tally = tally if self._tally is None else self._tally + tally
