"""How far a site may train before it must hear from the coordinator."""

from __future__ import annotations

import math
import sys
from typing import NamedTuple

from .rules import Rules

NO_LIMIT = sys.maxsize


class _Wait(NamedTuple):
    """Until ``counter`` is acknowledged, the site stops at this step, or at this φ."""

    counter: float
    step: int
    phi: float


class Allowance:
    """The last step that a site may take. Steps count from the start of the run.

    A site has something to wait for from each rise of its counter until that is acknowledged, from
    its answer to a poll until the next θ, from sending its drift until the next E, and at the pace
    limit. In each case it may first run ahead by the lag.
    """

    def __init__(self, rules: Rules) -> None:
        #: The pace limit, or 0 for none. It applies to the site's steps plus its ``offset``.
        self.limit = self.offset = 0
        #: Whether the site is so short of data that it has no part in the pace.
        self.excused = False
        #: The steps that the coordinator has been told of.
        self.reported = 0
        self._rules = rules
        self._began = self._period = 0
        self._waits: list[_Wait] = []

    def start_round(self, steps_in_estimate: int, period: int) -> None:
        self._began, self._period = steps_in_estimate, period

    def start_subround(self, limit: int) -> None:
        self.limit, self._waits = limit, []

    def wait(self, step: int, phi: float, counter: float = math.inf, lag: bool = True) -> None:
        """From this step on, wait for ``counter`` to be acknowledged, or for the next subround.

        Running ahead also ends when the site's φ reaches ``phi``.
        """
        self._waits.append(_Wait(counter, step + self._lag(step) * lag, phi))

    def acknowledge(self, counter: int, limit: int) -> None:
        self.limit, self._waits = limit, [wait for wait in self._waits if wait.counter > counter]

    def must_report(self, steps: int) -> bool:
        """Whether the site has reached the pace limit without the coordinator knowing."""
        return bool(self.limit) and not self.excused and self.reported < self._own_limit <= steps

    @property
    def last_step(self) -> int:
        paced = self._last_paced_step() if self.limit and not self.excused else NO_LIMIT
        return min(paced, self.last_unanswered_step)

    @property
    def last_unanswered_step(self) -> int:
        """The last step, if no answer comes and the pace doesn't matter."""
        return min([wait.step for wait in self._waits]) if self._waits else NO_LIMIT

    @property
    def last_phi(self) -> float:
        """The φ at which the site stops, if no answer comes."""
        return min([wait.phi for wait in self._waits]) if self._waits else math.inf

    @property
    def _own_limit(self) -> int:
        return self.limit - self.offset

    def _last_paced_step(self) -> int:
        rules, last = self._rules, self._own_limit
        if self.reported < last:
            return last
        last += self._lag(last)
        if rules.stopping:  # the end of a pass is never passed
            last = min(last, self.limit + -self.limit % rules.stopping.pass_steps)
        return last

    def _lag(self, step: int) -> int:
        return self._rules.lag(max(0, step - self._began), self._period)
