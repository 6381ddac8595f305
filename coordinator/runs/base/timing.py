"""How long things take in the simulator."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Timing:
    """Simulated durations, in seconds. None of them depends on the real clock."""

    #: A minibatch at a site of middling speed.
    step: float = 2e-5
    #: Sites are up to this many times slower or faster than that.
    spread: float = 1.2
    #: A message takes ``delay``, and an exponentially distributed ``jitter`` more.
    delay: float = 1e-4
    jitter: float = 5e-5
    #: The bytes a second that each site's link carries, in each direction.
    rate: float = math.inf
    #: How soon a site asks again when its feed has nothing.
    idle: float = 1e-3
    #: The most minibatches that a site trains on between two looks at its messages.
    burst: int = 64
