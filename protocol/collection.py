"""Collecting the drifts of a round, and taking their mean."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from . import messages as m
from . import vectors
from .rules import Rules


@dataclass(frozen=True)
class MeanDrift:
    """Δ = ΣXᵢ/k, with the work that went into it."""

    vector: np.ndarray
    #: The messages that it was made from, in the order of their sites.
    messages: list[m.Xs]
    #: Each Xᵢ. Only ``threshold="auto"`` needs them, so otherwise they aren't kept.
    drifts: dict[int, np.ndarray]
    #: The rows of all sites in this round, and the most steps that one of them took.
    rows: int
    most_steps: int
    #: Over the k sites that count in the mean.
    mean_steps: float
    mean_rows: float

    @property
    def losses(self) -> dict[int, tuple[float, float]]:
        return {xs.site: (xs.loss, xs.loss_weight) for xs in self.messages if xs.loss_weight}


class DriftCollection:
    """The drifts of one round, as they arrive."""

    def __init__(self, rules: Rules, marks: Mapping[int, m.Mark]) -> None:
        self.received: dict[int, m.Xs] = {}
        #: Whether any member has reported a step in this round.
        self.trained = False
        self._rules = rules
        self._marks = marks  # where each member stood as the round began

    def note(self, notice: m.Notice) -> None:
        """Record the steps that each of a member's messages carries."""
        if self._steps(notice) > 0:
            self.trained = True

    def add(self, xs: m.Xs) -> None:
        self.received[xs.site] = xs

    def discard(self, site: int) -> None:
        """Forget a lost site's drift. Its next incarnation will train on those rows again."""
        self.received.pop(site, None)

    def take_mean(self, size: int) -> MeanDrift:
        """Average the drifts, which have ``size`` entries, and leave the collection empty."""
        # A fixed order keeps the sum from depending on which drift arrived first.
        messages = [self.received.pop(site) for site in sorted(self.received)]
        vector, drifts = np.zeros(size), {}
        for xs in messages:
            drift = vectors.unpack(xs.drift)
            vector += drift
            if self._rules.auto:
                drifts[xs.site] = drift
        k = max(1, sum(map(self._counts_in_mean, messages)))
        vector /= k
        steps = list(map(self._steps, messages))
        rows = sum(xs.rows - self._marks[xs.site].rows for xs in messages)
        return MeanDrift(vector, messages, drifts, rows, max(steps), sum(steps) / k, rows / k)

    def _steps(self, notice: m.Notice) -> int:
        """The steps that the sender has taken in this round."""
        return notice.steps - self._marks[notice.site].steps

    def _counts_in_mean(self, xs: m.Xs) -> bool:
        """Whether the site counts in k. One that had no data all round would only hold E back.

        One that has finished a paced share counts, so that the others' last rows weigh as much as
        its own did.
        """
        paced = bool(self._rules.lead and xs.steps)
        return self._steps(xs) > 0 or xs.status is m.Status.ACTIVE or paced
