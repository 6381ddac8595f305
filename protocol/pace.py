"""The pace limit, which keeps any site from running far ahead of the others in its data."""

from __future__ import annotations

from collections import Counter


class Pace:
    """The slowest unfinished site's steps plus ``lead``, at a cost that doesn't grow with k."""

    def __init__(self, lead: int) -> None:
        self._lead = lead
        self._steps: dict[int, int] = {}
        self._sites_at: Counter[int] = Counter()
        self._reach = 0  # the slowest site's steps plus the lead, or 0
        #: A step that no site may pass, wherever the slowest is. 0 for none.
        self.ceiling = 0

    @property
    def limit(self) -> int:
        """0 means no limit."""
        return min(self._reach, self.ceiling or self._reach)

    @property
    def all_at_ceiling(self) -> bool:
        return 0 < self.ceiling <= self._reach - self._lead

    def note(self, site: int, steps: int | None) -> None:
        """Record a site's steps, or with None that nobody need wait for it."""
        before = self._steps.get(site)
        if not self._lead or steps == before:
            return
        if steps is None:
            del self._steps[site]
        else:
            self._steps[site] = steps
            self._sites_at[steps] += 1
            self._reach = min(self._reach or steps + self._lead, steps + self._lead)
        if before is not None:
            self._sites_at[before] -= 1
            if not self._sites_at[before]:
                del self._sites_at[before]
                if before + self._lead == self._reach:
                    self._reach = min(self._sites_at) + self._lead if self._sites_at else 0
