"""The sums behind a run's live scores. They travel with the drifts, and are committed with E.

A tally is a vector that adds up over rows, and whose first entry counts them. A row is in the
coordinator's tallies just when it is in E, so a recovery neither drops it nor counts it twice.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from . import messages as m
from . import vectors

#: A site's recent rows are at least this many, once it has had them.
RECENT_ROWS = 1000


class RowMonitor(Protocol):
    """What a site has found in the rows that aren't in E yet."""

    @property
    def has_alarm(self) -> bool: ...

    def take(self) -> tuple[bytes, m.Changes]:
        """The packed tally and the changes in the data since the last call, to go with a drift."""

    def take_back(self) -> None:
        """What was last taken never got into E."""

    def forget(self) -> None:
        """The site goes back to an earlier row."""


@dataclass(frozen=True, eq=False)
class SiteTally:
    """A site's tally of all its rows, and those of its latest ones."""

    overall: np.ndarray
    #: Oldest first. Each but the last has at least half of `RECENT_ROWS`.
    buckets: tuple[np.ndarray, ...]
    #: The rows of all sites' tallies when this one last grew.
    grew_at: int

    @cached_property
    def recent(self) -> np.ndarray:
        return sum(self.buckets[1:], self.buckets[0])

    def plus(self, tally: np.ndarray, now: int) -> SiteTally:
        *buckets, last = self.buckets
        buckets += [last + tally] if 2 * last[0] < RECENT_ROWS else [last, tally]
        while sum(bucket[0] for bucket in buckets[1:]) >= RECENT_ROWS:
            del buckets[0]
        return SiteTally(self.overall + tally, tuple(buckets), now)


Tallies = Mapping[int, SiteTally]


def with_rows(tallies: Tallies, packed: Mapping[int, bytes]) -> Tallies:
    """The tallies, with what these sites have sent. Neither is changed."""
    added = {site: vectors.unpack([tally]) for site, tally in packed.items() if tally}
    if not added:
        return tallies
    now = _rows(tallies) + int(sum(tally[0] for tally in added.values()))
    grown = {
        site: tallies[site].plus(tally, now) if site in tallies else SiteTally(tally, (tally,), now)
        for site, tally in added.items()
    }
    return dict(sorted({**tallies, **grown}.items()))


def current_sites(tallies: Tallies) -> list[int]:
    """The sites whose latest rows are recent ones of the run too: the others have fallen silent."""
    since = _rows(tallies) - RECENT_ROWS * len(tallies)
    return [site for site, tally in tallies.items() if tally.grew_at >= since]


def _rows(tallies: Tallies) -> int:
    return int(sum(tally.overall[0] for tally in tallies.values()))
