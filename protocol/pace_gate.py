"""Holding sites at the pace limit, and letting them go on when it rises."""

from __future__ import annotations

from .roster import Roster


class PaceGate:
    """Tracks each site's step limit, and which sites are waiting at theirs.

    A site hears of a new limit only when it needs one, so a rise costs no broadcast.
    """

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._granted: dict[int, int] = {}
        self._waiting: set[int] = set()
        self._checked_at = 0  # the limit at which all that wait were last looked at

    def grant_all(self, paced: bool = True) -> int:
        """The limit to broadcast as a subround starts. Unless ``paced``, the sites ignore it."""
        roster, limit = self._roster, self._roster.pace.limit
        self._granted = dict.fromkeys(roster.members, limit if paced else 0)
        self._waiting = {s for s in roster.unfinished if 0 < limit <= roster.records[s].steps}
        self._checked_at = limit
        return limit

    def grant(self, site: int) -> int:
        """The limit to send to one site."""
        self._granted[site] = limit = self._roster.pace.limit
        return limit

    def release(self, site: int) -> list[int]:
        """The waiting members that may go on, now that the roster has this site's latest steps."""
        roster = self._roster
        if 0 < self._granted[site] <= roster.records[site].steps and site in roster.unfinished:
            self._waiting.add(site)
        if not self._waiting:
            return []
        limit = roster.pace.limit
        # Until the limit moves, nothing has changed for the others.
        candidates = self._waiting & {site} if limit == self._checked_at else self._waiting
        released = sorted(s for s in candidates if roster.records[s].steps < limit)
        self._waiting.difference_update(released)
        self._checked_at = limit
        return released
