"""Holding sites at the pace limit, and letting them go on when it rises."""

from __future__ import annotations

from .roster import Roster


class PaceGate:
    """Tracks each site's limit, and which sites have reached theirs.

    A site hears of a new limit only when it needs one, so a rise costs no broadcast.
    """

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._granted: dict[int, int] = {}
        self._waiting: set[int] = set()
        self._unlimited: set[int] = set()  # those that need a limit as soon as there is one
        self._checked_at = 0  # the limit at which all that wait were last looked at

    def grant_all(self, paced: bool = True) -> int:
        """The limit to broadcast as a subround starts. Unless it is ``paced``, there is none."""
        roster = self._roster
        self._checked_at = limit = roster.pace.limit if paced else 0
        self._granted = dict.fromkeys(roster.members, limit)
        self._waiting = {s for s in roster.unfinished if 0 < limit <= roster.records[s].place}
        self._unlimited = set(roster.members if paced and not limit else ())
        return limit

    def grant(self, site: int) -> int:
        """The limit to send to one site."""
        self._granted[site] = limit = self._roster.pace.limit
        (self._unlimited.discard if limit else self._unlimited.add)(site)
        return limit

    def is_waiting(self, site: int) -> bool:
        return site in self._waiting

    def release(self, site: int) -> list[int]:
        """The members that need a new limit, now that the roster has this site's latest steps."""
        roster, limit = self._roster, self._roster.pace.limit
        if 0 < self._granted[site] <= roster.records[site].place and site in roster.unfinished:
            self._waiting.add(site)
        # Until the limit moves, nothing has changed for the others.
        candidates = self._waiting & {site} if limit == self._checked_at else self._waiting
        released = {s for s in candidates if not 0 < limit <= roster.records[s].place}
        self._waiting -= released
        self._checked_at = limit
        if limit and self._unlimited:
            released |= self._unlimited
            self._waiting |= {s for s in self._unlimited if limit <= roster.records[s].place}
        return sorted(released)
