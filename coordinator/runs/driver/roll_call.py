"""Telling slow sites from silent ones."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from ....protocol import messages as m

#: A minibatch that takes longer than this, or than the timeout, gets a notice.
_SLOW_SECONDS = 10.0
_ROLL_CALLS = 4


class RollCall:
    """A site is silent once it has missed a timeout's worth of roll calls in a row.

    Counting calls rather than seconds means that a coordinator that stalls blames no site for it.
    """

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._incarnations: dict[int, int] = {}
        self._missed: Counter[int] = Counter()
        self._slow_at: dict[int, int] = {}
        self._next_call = 0.0

    def expect(self, incarnations: dict[int, int]) -> None:
        self._incarnations = incarnations

    def hear(self, notice: m.Notice) -> float:
        """Returns the seconds that the site has spent on a minibatch, once for each slow one."""
        if notice.incarnation < self._incarnations.get(notice.site, 0):
            return 0.0
        self._missed[notice.site] = 0
        if not isinstance(notice, m.Heartbeat) or self._slow_at.get(notice.site) == notice.steps:
            return 0.0
        if notice.busy < min(_SLOW_SECONDS, self._timeout):
            return 0.0
        self._slow_at[notice.site] = notice.steps
        return notice.busy

    def silent(self, now: float, sites: Iterable[int]) -> list[int]:
        if now < self._next_call:
            return []
        self._next_call = now + self._timeout / _ROLL_CALLS
        self._missed.update(iter(sites))
        return [site for site, missed in self._missed.items() if missed > _ROLL_CALLS]
