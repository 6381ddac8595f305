"""Early stopping: ending a run once further passes no longer lower the sites' loss.

This is sound only for a model whose loss is measured on rows that it hasn't trained on. No site
starts a pass until all have finished the one before, so a round never spans two passes, and each
pass's loss is over the same rows.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

#: A run stops once it has made this many times the passes up to its last gain, and this many more.
_PATIENCE_FACTOR, _PATIENCE = 2, 1


@dataclass(frozen=True)
class StoppingRule:
    #: The steps of one pass, which are the same at every site.
    pass_steps: int
    #: It is no gain if the loss falls by less than ``absolute`` plus this share of itself.
    relative: float
    absolute: float


@dataclass(frozen=True)
class PassLosses:
    """The mean loss of each pass so far, and E after the best one. It is committed with E."""

    losses: tuple[float, ...] = ()
    #: None once the run has ended with it.
    best: np.ndarray | None = field(default=None, repr=False, compare=False)
    #: The summed loss of the pass that is under way, and the weight of its rows.
    total: float = 0.0
    weight: float = 0.0

    @property
    def kept_pass(self) -> int | None:
        """The pass, counted from 1, whose E the run ended with. None while it goes on."""
        has_ended = self.losses and self.best is None
        return self.losses.index(min(self.losses)) + 1 if has_ended else None

    def after_round(self, site_losses: Iterable[tuple[float, float]]) -> PassLosses:
        """Add each site's mean loss, with the weight of the rows behind it."""
        total, weight = self.total, self.weight
        for loss, rows in site_losses:
            total, weight = total + loss * rows, weight + rows
        return replace(self, total=total, weight=weight)

    def after_pass(self, estimate: np.ndarray) -> PassLosses:
        if not self.weight:
            return self
        loss = self.total / self.weight
        is_best = loss < min(self.losses, default=math.inf)
        return PassLosses((*self.losses, loss), estimate if is_best else self.best)

    def has_stalled(self, rule: StoppingRule) -> bool:
        last_gain, level = 0, math.inf
        for number, loss in enumerate(self.losses, 1):
            if loss * (1 + rule.relative) + rule.absolute < level:
                last_gain, level = number, loss
        return len(self.losses) >= _PATIENCE_FACTOR * last_gain + _PATIENCE


class EarlyStopping:
    """Follows a run's passes, and says when it is over. With no ``rule`` that is never."""

    def __init__(
        self, rule: StoppingRule | None, passes: PassLosses | None, slowest: int | None
    ) -> None:
        #: None if there is no rule.
        self.passes = (passes or PassLosses()) if rule else None
        #: The step at which the current pass ends, or 0 if sites needn't wait there.
        self.pass_end = 0
        self._rule = rule
        self._start_pass(slowest or 0)

    def update(
        self, site_losses: Iterable[tuple[float, float]], slowest: int | None, estimate: np.ndarray
    ) -> np.ndarray | None:
        """Take a closed round. If the run is over, returns the E to end it with.

        ``slowest`` is the fewest steps that E holds of any site with rows left, if there is one.
        """
        if self._rule is None or self.passes is None:
            return None
        self.passes = self.passes.after_round(site_losses)
        if slowest is not None and slowest < self.pass_end:
            return None
        self.passes = self.passes.after_pass(estimate)
        if slowest is None or self.passes.has_stalled(self._rule):
            best, self.passes = self.passes.best, PassLosses(self.passes.losses)
            return best
        self._start_pass(slowest)
        return None

    def _start_pass(self, slowest: int) -> None:
        if self._rule:
            self.pass_end = (slowest // self._rule.pass_steps + 1) * self._rule.pass_steps
