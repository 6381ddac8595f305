"""A run in progress, as its monitor sees it, whichever way it trains."""

from __future__ import annotations

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...common.signals import Interrupts
from ...workers.rl.diagnostics import LearningFigures
from ...workers.rl.messages import Counts, SavedState
from ...workers.rl.rollouts import Outcome
from ..runs import LostSite, RunSettings
from .backlog import Milestone, MilestoneQueue


@dataclass(frozen=True)
class PolicyPlacement:
    """Where a run's tasks go. ``workers`` and ``resources`` are for its sites or actors."""

    workers: Any = None
    resources: Mapping[str, float] | None = None
    learner_workers: Any = None
    learner_resources: Mapping[str, float] | None = None
    device: str = "cpu"
    max_restarts: int = 5
    site_timeout: float = RunSettings.site_timeout


class PolicyTraining(ABC):
    def __init__(self, counts: Counts, stack: ExitStack) -> None:
        self.counts = counts
        self.subrounds = self.evaluation_bytes = 0
        self.backlog = MilestoneQueue(stack.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115
        self.diagnostics = LearningFigures()
        self.drift: float | None = None
        #: The episodes that have ended, for the monitor to take.
        self.outcomes: list[Outcome] = []
        #: The monitor holds Ctrl-C back during each call, so a long wait must deliver it.
        self.interrupts = Interrupts(enabled=True)

    def milestone(self, counts: Counts, state: np.ndarray) -> Milestone:
        """The run now. It takes the episodes and the diagnostics that have come since the last."""
        outcomes, self.outcomes = self.outcomes, []
        return Milestone(counts, state, outcomes, self.diagnostics.take())

    @abstractmethod
    def poll(self) -> bool:
        """Wait a moment, and update the figures. False once the run has ended without error."""

    @abstractmethod
    def snapshot(self) -> SavedState:
        """The weights now, or at the end."""

    @abstractmethod
    def stop(self) -> None:
        """Ask the run to end early. `poll` says when it has."""

    @abstractmethod
    def lost_sites(self) -> tuple[LostSite, ...]: ...
