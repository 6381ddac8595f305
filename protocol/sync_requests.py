"""Requests to get all that the sites have learnt into E."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .roster import SiteRecord


class SyncRequests:
    """Follows the tickets of `Coordinator.sync`. They rise, and a ticket stands for all before it.

    A ticket is *due* once the sites have taken the steps that it names, *collected* once a round
    ends after that, and *served* once E holds that round's drifts in full.
    """

    def __init__(self) -> None:
        self.served = 0
        self._collected = 0
        self._due = 0
        self._requested = 0
        self._steps: Sequence[int] = ()

    def request(self, ticket: int, steps: Sequence[int]) -> None:
        self._requested, self._steps = ticket, steps

    def check_steps(self, records: Mapping[int, SiteRecord]) -> None:
        """Make the latest ticket due, if the sites have come far enough."""
        if self._requested <= self._due:
            return
        if all(records[site].steps >= steps for site, steps in enumerate(self._steps)):
            self._due = self._requested

    def pending(self) -> bool:
        """Whether a ticket is due, and not yet served."""
        return self._due > self.served

    def collect(self) -> None:
        self._collected = self._due

    def serve_collected(self) -> None:
        self.served = self._collected

    def serve_due(self) -> None:
        """Serve without a round, as no site has a drift to give."""
        self.served = self._due

    def roll_back(self) -> None:
        """Make open tickets wait for their steps again, as a site is lost with its drift."""
        self._due = self._collected = self.served
