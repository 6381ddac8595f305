"""Collecting rows that come one at a time, at a small part of the cost of checking each in full.

A buffer takes only rows that are plainly right. Any other is for `Trainer.prepare`, which knows
every form that a row may have, and says what is wrong with it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

#: A float32 holds any number below this.
LARGEST_PLAIN = 1e30


class RowBuffer(Protocol):
    def add(self, x: Any, y: Any) -> bool:
        """Copy a row and its target, if `prepare` is sure to accept them. Returns whether."""

    def take(self) -> tuple[Any, np.ndarray] | None:
        """The rows since the last call, as a batch, if there are any."""


class Labelled:
    """The targets of a `RowBuffer`."""

    def __init__(self, classes: np.ndarray | None) -> None:
        self._classes = classes
        self._places = {} if classes is None else {c: i for i, c in enumerate(classes.tolist())}
        self._targets: list[float] = []

    def _add_target(self, y: Any) -> bool:
        try:
            if self._classes is not None:
                self._targets.append(self._places[y])
            elif math.hypot(y) < LARGEST_PLAIN:
                self._targets.append(float(y))
            else:
                return False
        except (KeyError, TypeError, OverflowError):
            return False
        return True

    def _take_targets(self) -> np.ndarray:
        targets, self._targets = np.array(self._targets), []
        return targets if self._classes is None else self._classes[targets]


class NumberRows(Labelled):
    """A `RowBuffer` of finite numbers: in an array, a list, or a dict by the columns' ``names``."""

    def __init__(
        self, classes: np.ndarray | None, width: int, names: Sequence[Any] | None = None
    ) -> None:
        super().__init__(classes)
        self._width, self._names = width, names
        self._values: list[float] = []

    def add(self, x: Any, y: Any) -> bool:
        try:
            if type(x) is np.ndarray and x.dtype.kind in "biuf":
                x = x.tolist()
            elif type(x) is dict and self._names and len(x) == self._width:
                x = [x[name] for name in self._names]
            elif type(x) not in (list, tuple):
                return False
            is_plain = len(x) == self._width and math.hypot(*x) < LARGEST_PLAIN
        except (KeyError, TypeError, OverflowError):
            return False
        if not (is_plain and self._add_target(y)):
            return False
        self._values += x
        return True

    def take(self) -> tuple[Any, np.ndarray] | None:
        if not self._values:
            return None
        values, self._values = self._values, []
        return np.array(values, float).reshape(-1, self._width), self._take_targets()
