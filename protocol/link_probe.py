"""Whether the sites are so near that they may as well wait for each new E."""

from __future__ import annotations

#: A round of near sites. On sites with different labels, longer rounds cost much accuracy, and so
#: does running ahead by even one step.
NEAR_PERIOD = 2

_NEAR_SECONDS = 0.025
#: A busy machine can delay a poll, but nothing can speed one up. So the quickest of these counts.
_POLLS = 4
#: A larger model takes too long to pack, whatever the link.
_MOST_WEIGHTS = 2**20


class LinkProbe:
    """Times a poll at the start of the first few rounds, while the sites are idle."""

    def __init__(self, enabled: bool, weights: int) -> None:
        #: True until the polls have shown otherwise.
        self.is_near = enabled and weights <= _MOST_WEIGHTS
        self._polls_left = _POLLS * self.is_near
        self._started_at = 0.0

    @property
    def wants_poll(self) -> bool:
        return self._polls_left > 0

    def poll_started(self, now: float) -> None:
        self._started_at = now

    def poll_ended(self, now: float) -> None:
        if self._polls_left:
            is_quick = now - self._started_at <= _NEAR_SECONDS
            self._polls_left = 0 if is_quick else self._polls_left - 1
            self.is_near = is_quick or self.wants_poll
