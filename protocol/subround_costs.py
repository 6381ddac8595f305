"""Whether another subround is worth its round trip."""

from __future__ import annotations

#: The weight of the latest measurement in a running mean.
_WEIGHT = 0.3
#: While no poll measures the round trip, it is taken to fall by this factor a round. So a poll that
#: was slow by chance doesn't put an end to all subrounds.
_DOUBT = 0.99
#: A model is charged for at least this many bytes a second, since bytes count on any link.
_FASTEST = 1e9


class SubroundCosts:
    """Compares the time of a poll with the time that a subround saves by putting off a round.

    If the share r of the zone is left, a subround makes the round r/(1 − r) longer, and so saves
    that part of an exchange of models. Until both times are known, every subround pays.
    """

    def __init__(self) -> None:
        self._poll: float | None = None
        self._collection: float | None = None
        self._asked_at: float | None = None

    def pays(self, room: float, model_bytes: float) -> bool:
        if self._poll is None or self._collection is None:
            return True
        # Collecting is a round trip and one model's transfer. The new E takes as long again.
        transfer = max(self._collection - self._poll, model_bytes / _FASTEST)
        return room * (self._poll + 2 * transfer) > (1 - room) * self._poll

    def ask(self, now: float | None) -> None:
        """Every site is asked for its φ or its drift. None if this one mustn't be timed."""
        self._asked_at = now

    def poll_ended(self, now: float) -> None:
        self._poll = self._updated(self._poll, now)

    def collection_ended(self, now: float) -> None:
        self._collection = self._updated(self._collection, now)
        if self._poll is not None:
            self._poll *= _DOUBT

    def _updated(self, mean: float | None, now: float) -> float | None:
        asked_at, self._asked_at = self._asked_at, None
        if asked_at is None:
            return mean
        return now - asked_at if mean is None else mean + _WEIGHT * (now - asked_at - mean)
