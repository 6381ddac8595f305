"""What a run begins with: random weights, a stored policy, or its own earlier state."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from ...workers.rl.agent import Design
from ...workers.rl.messages import Counts, SavedState
from ...workers.rl.settings import PolicySettings
from ..sampling import EpisodeSampler
from .configuration import settings_from
from .designs import initial_agent, initial_state, network_named
from .directory import BEST, Best, PolicyReader
from .environments import Environments, with_masks
from .monitor import EarlierProgress
from .warm_start import warm_start


class PolicyOrigin:
    def __init__(
        self,
        earlier: PolicyReader | None,
        init: object,
        network: Any,
        network_kwargs: Mapping[str, Any] | None,
    ) -> None:
        self._earlier, self._network = earlier, (network_named(network), network_kwargs)
        # Once a run has weights of its own, the call that began it can be repeated to resume it.
        is_cold = init is None or (earlier and earlier.has(BEST))
        self._warm = None if is_cold else warm_start(init, *self._network)

    def settings(self, values: Mapping[str, Any]) -> PolicySettings:
        values = self._warm.with_fixed(values) if self._warm else values
        return settings_from(values, resuming=self._earlier.settings() if self._earlier else None)

    def design(self, settings: PolicySettings, sampler: EpisodeSampler) -> Design:
        """``sampler`` has the training environment."""
        if self._earlier:
            if not settings.has_learner:
                self._earlier.check_checkpoint()
            return self._earlier.design_to_resume(*self._network)
        spaces = sampler.observation_space, sampler.action_space
        design = (self._warm or initial_agent(settings, *spaces, *self._network)).design
        return with_masks(dataclasses.replace(design, seed=settings.seed), settings, sampler)

    def start(
        self, design: Design, settings: PolicySettings, environments: Environments, began: float
    ) -> tuple[SavedState, EarlierProgress]:
        earlier, warm = self._earlier, self._warm
        best, start = (earlier.best(), earlier.last()) if earlier else (None, None)
        if start is None:  # a run that ended before its first save has at most its best
            known = best or warm
            state = initial_state(design, settings, known.state if known else None)
            start = SavedState(Counts(), state, extras=warm.extras if warm else None)
        if warm:
            best = Best(start.state, 0, math.nan)
        elif best and environments.scores_differently(settings):
            best = best._replace(evaluation=math.nan)
        if earlier is None:
            return start, EarlierProgress(began, best=best)
        history = [one for one in earlier.history() if one.steps <= start.counts.steps]
        report = earlier.report()
        totals = (report.lost_sites, report.evaluation_bytes) if report else ()
        return start, EarlierProgress(began, history, best, *totals)
