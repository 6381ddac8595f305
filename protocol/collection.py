"""Collecting the drifts of a round, and taking their mean."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from . import arrays, vectors
from . import messages as m
from .rules import Rules

#: A larger model's drifts are summed in its own precision, which saves memory and time.
_WIDE_SUMS = 2**16
#: A source that has ended counts in k until the others are this many leads past its end.
_LEADS_OF_GRACE = 3


class RoundStart(NamedTuple):
    """Where the members stand as a round begins."""

    #: What E holds of each one's rows, and its place in the pace at that mark.
    marks: Mapping[int, m.Mark]
    places: Mapping[int, int]
    lead: int
    #: Whether any is known to have trained beyond its mark.
    has_steps: bool


@dataclass(frozen=True)
class MeanDrift:
    """Δ = ΣXᵢ/k, or Σwᵢ·Xᵢ/Σwᵢ if the sites have weights, with the work that went into it."""

    #: Δ is ``vector + shrink * E``.
    vector: np.ndarray
    shrink: float
    #: The messages that it was made from, in the order of their sites. Their drifts are gone.
    messages: list[m.Xs]
    #: Each Xᵢ. Only ``threshold="auto"`` needs them, so otherwise they aren't kept.
    drifts: dict[int, np.ndarray]
    #: The rows of all sites in this round, and the most steps that one of them took.
    rows: int
    most_steps: int
    #: Over the k sites that count in the mean.
    mean_steps: float
    mean_rows: float
    k: int

    @property
    def losses(self) -> dict[int, tuple[float, float]]:
        return {xs.site: (xs.loss, xs.loss_weight) for xs in self.messages if xs.loss_weight}


class DriftCollection:
    """The drifts of one round, as they arrive. It is made as the round starts."""

    def __init__(self, rules: Rules, start: RoundStart, with_errors: Collection[int]) -> None:
        """The sites ``with_errors`` have kept back some of their last drifts."""
        self.received: dict[int, m.Xs] = {}
        #: The latest tallies of sites that have told them ahead of their drifts.
        self.early_tallies: dict[int, bytes] = {}
        #: Whether any member has reported a step that isn't in E.
        self.trained = start.has_steps
        self._rules = rules
        self._marks, self._places = start.marks, start.places
        self._grace = _LEADS_OF_GRACE * start.lead
        self._with_buffers = set(with_errors if rules.density else ())

    def note(self, notice: m.Notice) -> None:
        """Record the steps that each of a member's messages carries."""
        if self._steps(notice) > 0:
            self.trained = True

    def add(self, xs: m.Xs) -> None:
        self.received[xs.site] = xs

    def discard(self, site: int) -> None:
        """Forget a lost site's drift. Its next incarnation will train on those rows again."""
        self.received.pop(site, None)
        self.early_tallies.pop(site, None)

    def take_mean(self, estimate: np.ndarray) -> MeanDrift:
        """Average the drifts from this E, and leave the collection empty."""
        # A fixed order keeps the sum from depending on which drift arrived first.
        messages = [self.received.pop(site) for site in sorted(self.received)]
        vector = np.zeros(len(estimate), float if len(estimate) <= _WIDE_SUMS else estimate.dtype)
        drifts = {}
        heaviest = max(xs.weight or 1 for xs in messages)
        weights = {xs.site: (xs.weight or 1) / heaviest for xs in messages}
        for xs in messages:
            if self._rules.auto:
                drifts[xs.site] = vectors.unpack(xs.drift)
                arrays.add_multiple(drifts[xs.site], xs.shrink, estimate)
            # Each piece is freed as it is added, so the sum takes the place of the first drift.
            vectors.add(vector, (xs.drift.pop(0) for _ in range(len(xs.drift))), weights[xs.site])
        steps = list(map(self._steps, messages))
        behind = min((self._places[xs.site] for xs in messages if self._steps(xs)), default=0)
        counted = [weights[xs.site] for xs in messages if self._counts_in_mean(xs, behind)] or [1]
        k, total = len(counted), sum(counted)
        vector /= total
        shrink = sum(weights[xs.site] * xs.shrink for xs in messages) / total
        rows = sum(xs.rows - self._marks[xs.site].rows for xs in messages)
        return MeanDrift(
            vector, shrink, messages, drifts, rows, max(steps), sum(steps) / k, rows / k, k
        )

    def _steps(self, notice: m.Notice) -> int:
        """The steps that the sender has taken in this round."""
        return notice.steps - self._marks[notice.site].steps

    def _counts_in_mean(self, xs: m.Xs, behind: int) -> bool:
        """Whether the site counts in k. One that had no data all round would only hold E back.

        One that has finished counts, so that the others' last rows weigh as much as its own did.
        A source does so only until the others, of which the last began the round at the place
        ``behind``, turn out to be longer.
        """
        if self._steps(xs) > 0 or xs.status is m.Status.ACTIVE:
            return True
        if xs.site in self._with_buffers and not xs.error:  # it has emptied its buffer
            return True
        if not (self._rules.lead and xs.steps):
            return False
        is_near = xs.status is m.Status.DONE and behind <= self._places[xs.site] + self._grace
        return is_near or not self._rules.open_ended
