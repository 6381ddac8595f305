"""What the coordinator and the sites agree on before a run starts."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from .link_probe import NEAR_PERIOD
from .safe_functions import SafeFunction, Zone
from .stopping import StoppingRule

DIVERGED = (
    "the model diverged: its weights are no longer finite. "
    "Scale the features and the target, or use a smaller learning rate"
)

_LAG_IN_ZONES = 0.25


class DivergedError(FloatingPointError):
    """A model's weights stopped being finite."""

    def __init__(self, message: str = DIVERGED) -> None:
        super().__init__(message)


@dataclass(frozen=True)
class Rules:
    """The settings that the state machines read, with every default resolved."""

    sync: str = "fgm"
    #: A ``budget`` starts from it, and ``auto`` ignores it.
    threshold: float = 0.2
    auto: bool = False
    #: Whether the zone is sized by `DriftScale`, and not by a threshold.
    measured: bool = False
    #: The bytes to spend on a row, or 0 for no budget.
    budget: float = 0.0
    #: The rows of the whole run, or 0 if that isn't known.
    rows: int = 0
    safe_function: str | SafeFunction = "ball"
    min_radius: float = 1e-3
    #: Minibatches in a round, under ``sync="periodic"``.
    period: int = 1
    #: How many steps a site may be ahead of the slowest, or 0 for no limit. See `Pace`.
    lead: int = 0
    #: Short rounds lower the lead, but not below this.
    least_lead: int = 1
    #: Whether the sites' data has no known length. A site that lacks data isn't waited for then.
    open_ended: bool = False
    #: Whether a lost site is waited for even so, because it will come back with its data.
    awaits_lost_sites: bool = False
    #: How many steps a site may take while it awaits an answer. None stands for "auto".
    max_lag: int | None = 0
    correction: bool = False
    #: β of the momentum on E, or 0 for none.
    momentum: float = 0.0
    #: Whether the user didn't ask for it, so that it is dropped if it does harm.
    momentum_is_tentative: bool = False
    outer_rate: float = 1.0
    #: The bits of a compressed value, or 0 to send values exactly.
    bits: int = 0
    #: The share of the values that top-k sends, or 0 to send all. It needs ``bits``.
    density: float = 0.0
    #: Whether top-k's own schedule has short rounds if the sites are near. See `LinkProbe`.
    probes_links: bool = False
    warm_up: bool = True
    max_round_seconds: float | None = None
    #: A site that is silent for this long is dropped.
    site_timeout: float = 60.0
    #: With one, the run may end before its last pass. It needs a ``lead``.
    stopping: StoppingRule | None = None

    @property
    def tuned(self) -> bool:
        """Whether the coordinator chooses each round's threshold."""
        return self.sync == "fgm" and (self.auto or self.budget > 0)

    @property
    def has_top_k_schedule(self) -> bool:
        """Whether the user chose top-k and left the schedule to it."""
        return self.measured and self.density > 0

    def lag(self, steps: int, period: int) -> int:
        """How far a site may run ahead of what it sends after ``steps`` steps of a round."""
        if self.max_lag is not None:
            return min(self.max_lag, period) if self.sync == "periodic" else self.max_lag
        if self.probes_links and period == NEAR_PERIOD:
            return 0
        # Top-k's rounds are short, so a slow link takes most of one. More costs accuracy.
        return max(steps // 2, period * 7 // 8 if self.has_top_k_schedule else 0)

    @property
    def lag_in_zones(self) -> float:
        """How far a site's φ may rise while it runs ahead, as a share of −φ(0).

        After a concept drift a few steps leave the zone, and the new E shouldn't wait for more.
        """
        is_bounded = self.max_lag is None and not self.has_top_k_schedule
        return _LAG_IN_ZONES if is_bounded else math.inf

    def packed_bytes(self, estimate: np.ndarray) -> float:
        """About what a change in all of this model's weights takes on a link."""
        return len(estimate) * (self.density or self.bits / 8 or estimate.itemsize)

    def zone(self, estimate: np.ndarray, weights: int | None, radius: float = 0.0) -> Zone:
        """The zone of this ``radius``, or else of the fixed threshold."""
        if radius:
            return Zone(self.safe_function, estimate, 0.0, radius, weights)
        return Zone(self.safe_function, estimate, self.threshold, self.min_radius, weights)
