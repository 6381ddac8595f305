"""What ``max_restarts`` means."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable


class RestartLimit:
    """Allows each task or environment ``most`` restarts since it last committed progress.

    An environment commits none, since its episode dies with it.
    """

    def __init__(self, most: float) -> None:
        self.most = most
        self.counts: Counter[Hashable] = Counter()

    def allow(self, lost: Collection[Hashable]) -> bool:
        """Count a restart of all these, unless that is one too many for any of them."""
        if not all(map(self.has_room, lost)):
            return False
        self.counts.update(lost)
        return True

    def has_room(self, one: Hashable) -> bool:
        return self.counts[one] < self.most

    def note_progress(self, one: Hashable) -> None:
        del self.counts[one]
