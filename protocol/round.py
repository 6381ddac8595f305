"""One round of Functional Geometric Monitoring (Samoladas and Garofalakis, EDBT 2019).

Site i has the drift Xᵢ, and ψ = Σφ(Xᵢ) over the k sites. As φ is convex, ψ < 0 puts the mean drift
inside the safe zone. A round watches ψ in subrounds, without collecting any drift:

1. Every site adopts E, so ψ = kφ(0).
2. A subround starts with the quantum θ = −ψ/(2k) and the counter c = 0. Site i notes zᵢ = φ(Xᵢ),
   and sets its own counter cᵢ = 0.
3. When Xᵢ changes, cᵢ ← max(cᵢ, ⌊(φ(Xᵢ) − zᵢ)/θ⌋), and the site sends any increase.
4. The coordinator adds each increase to c. Once c > k, it polls every site for φ(Xᵢ).
5. If their sum ψ is below ε·kφ(0), go to step 2. Otherwise the round is over.

While c ≤ k, ψ stays below zero, because φ(Xᵢ) < zᵢ + (cᵢ + 1)θ at every site, and so

    ψ < Σzᵢ + (c + k)θ ≤ −2kθ + 2kθ = 0.

`Round` is the coordinator's side of this, and `SiteCounter` a site's. They hold the arithmetic
alone: messages, members and faults are for the state machines that use them.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from .safe_functions import Zone
from .wire import round_up

#: ε: a round ends when less than this share of its safe zone is left.
EPSILON = 0.01


class Round:
    """The coordinator's side of one round: ψ, θ and the counter c."""

    def __init__(self, zone: Zone, k: int) -> None:
        self.zone = zone
        self.k = k
        #: ψ as the current subround began.
        self.psi = k * zone.phi_zero
        #: 0 until the first subround starts, and infinite if the round isn't monitored.
        self.theta = 0.0
        self.c = 0
        #: Each site's cᵢ, as far as it has reported.
        self.counters: dict[int, int] = defaultdict(int)
        #: Whether a poll has found no room for another subround.
        self.used_up = False
        self._phis: dict[int, float] = {}

    def opening_psi(self, lengths: Sequence[float] = ()) -> float | None:
        """Step 1: ψ = kφ(0), unless some sites start with drifts of these ``lengths``.

        Under compression they do: rounding left that much of their last drifts behind.
        Returns None if φ depends on more than a drift's length, so that only a poll can tell.
        """
        phis = [self.zone.phi_at_length(length) for length in lengths]
        if None in phis:
            return None
        return math.fsum(filter(None, phis)) + (self.k - len(phis)) * self.zone.phi_zero

    def start_subround(self, psi: float) -> None:
        """Step 2: θ = −ψ/(2k), rounded down to the float32 that travels."""
        self.psi = psi
        self.theta = -round_up(psi / (2 * self.k))
        self.c = 0
        self.counters.clear()
        self._phis.clear()

    def count(self, site: int, increase: int) -> None:
        """Step 4: add a site's increase to c."""
        self.c += increase
        self.counters[site] += increase

    def needs_poll(self) -> bool:
        """Step 4: past k, the counters no longer show that ψ < 0."""
        return self.c > self.k

    def record_phi(self, site: int, phi: float) -> None:
        """Step 4: note a site's answer to the poll."""
        self._phis[site] = phi

    def poll_is_complete(self) -> bool:
        return len(self._phis) == self.k

    def finish_poll(self, pays: Callable[[float], bool] = lambda room: True) -> None:
        """Step 5: start another subround if there is room for one, or else be `used_up`.

        ``pays`` may refuse one, given the share of the zone that is left.
        """
        psi = math.fsum(self._phis.values())
        if self.has_room(psi) and pays(psi / (self.k * self.zone.phi_zero)):
            self.start_subround(psi)
        else:
            self.used_up = True

    def has_room(self, psi: float) -> bool:
        """Step 5: ψ < ε·kφ(0)."""
        return psi < EPSILON * self.k * self.zone.phi_zero

    def expected_room(self, active: int) -> float:
        """The share of the zone that a poll would find left, with so many sites training.

        The site whose counter rose last has just passed a multiple of θ, and each other one is
        half a θ past its own on average.
        """
        psi = self.psi + (self.c + max(0, active - 1) / 2) * self.theta
        return psi / (self.k * self.zone.phi_zero)

    def leave_unmonitored(self) -> None:
        """Have no subrounds, as in a warm-up or a baseline: no counter rises under θ = ∞."""
        self.theta = math.inf

    @property
    def monitored(self) -> bool:
        return self.theta < math.inf

    @property
    def zone_used(self) -> float:
        """1 − ψ/(kφ(0)), as far as the counters tell."""
        if not (self.theta and self.monitored):
            return 0.0
        psi = self.psi + self.c * self.theta
        return min(1.0, max(0.0, 1 - psi / (self.k * self.zone.phi_zero)))


class SiteCounter:
    """A site's side of one subround: zᵢ and the counter cᵢ.

    The argument for ψ < 0 takes every increase to reach the coordinator at once. So that it holds
    under any delay, a site goes no more than its lag past an increase that isn't acknowledged.
    """

    def __init__(self, theta: float, z: float, k: int) -> None:
        self.theta = theta
        self.z = z
        self.value = 0
        # Any increase above k ends the subround, so a larger one needn't travel.
        self._largest_increase = k + 1

    def update(self, phi: float) -> int:
        """Step 3: cᵢ ← max(cᵢ, ⌊(φ − zᵢ)/θ⌋). Returns the increase."""
        increase = (phi - self.z) / self.theta - self.value
        if increase < 1:
            return 0
        increase = math.floor(min(increase, self._largest_increase))
        self.value += increase
        return increase

    def next_phi(self) -> float:
        """The φ at which the counter rises next."""
        return self.z + (self.value + 1) * self.theta
