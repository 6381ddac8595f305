"""The pace limit, which keeps any site from running far ahead of the others in its data."""

from __future__ import annotations

from collections import Counter

from .rules import Rules

#: How far a site may be ahead of the slowest, as a share of a round, so that each site has about
#: the same part in it. `Rules.lead` bounds that, or `_LONGEST_LEAD` for data of unknown length.
_SHARE_OF_A_ROUND = 0.25
#: A lead costs two messages, which would outweigh a small model. So the share rises as a model's
#: bytes fall, and is a whole round at this many.
_SMALL_MODEL = 2000
_LONGEST_LEAD = 1024


class Pace:
    """The place of the slowest site that is waited for, plus a lead. Its cost doesn't grow with k.

    A site's place is its steps, plus any that it was let off because it lacked data.
    """

    def __init__(self, rules: Rules) -> None:
        #: None if no site is waited for.
        self.slowest: int | None = None
        self._rules = rules
        self._places: dict[int, int] = {}
        self._sites_at: Counter[int] = Counter()
        self._ceiling = self._period = 0
        self._round_began = self._last_round = 0  # the slowest's place then, and its steps
        self._share = _SHARE_OF_A_ROUND

    def __contains__(self, site: int) -> bool:
        return site in self._places

    def start_round(self, last_round: int, ceiling: int, period: int, model_bytes: float) -> None:
        """No site may pass a ``ceiling``. A fixed ``period`` keeps the sites level by itself."""
        self._round_began, self._last_round = self.slowest or 0, last_round
        self._ceiling, self._period = ceiling, period
        self._share = max(_SHARE_OF_A_ROUND, _SMALL_MODEL / max(model_bytes, _SMALL_MODEL))

    @property
    def tolerance(self) -> int:
        """How many steps apart two sites may be, and still count as level."""
        return max(self._rules.lead, self._lead(_SHARE_OF_A_ROUND))

    def _lead(self, share: float) -> int:
        rules = self._rules
        if rules.max_lag == 0 and not rules.open_ended:
            return rules.lead
        length = max(self._last_round, (self.slowest or 0) - self._round_began)
        lead = max(rules.least_lead, int(share * length))
        return min(lead, _LONGEST_LEAD if rules.open_ended else rules.lead)

    @property
    def limit(self) -> int:
        """0 means no limit."""
        slowest, lead = self.slowest, self._lead(self._share)
        if slowest is None or (self._rules.open_ended and len(self._places) == 1):
            return 0
        reach = slowest + lead + 2 * self._period
        return min(reach, self._ceiling or reach)

    @property
    def all_at_ceiling(self) -> bool:
        return self.slowest is not None and 0 < self._ceiling <= self.slowest

    def note(self, site: int, place: int | None) -> None:
        """Record a site's place, or with None that nobody need wait for it."""
        before = self._places.get(site)
        if not self._rules.lead or place == before:
            return
        if place is None:
            del self._places[site]
        else:
            self._places[site] = place
            self._sites_at[place] += 1
            self.slowest = place if self.slowest is None else min(self.slowest, place)
        if before is not None:
            self._sites_at[before] -= 1
            if not self._sites_at[before]:
                del self._sites_at[before]
                if before == self.slowest:
                    self.slowest = min(self._sites_at, default=None)
