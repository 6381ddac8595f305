"""What a run is built from."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from ....cluster.task import PrintedLine
from ....common.sklearn_config import SklearnConfig
from ....protocol.rules import Rules
from ....workers.models.trainer import Trainer
from ....workers.monitoring import Monitoring
from ....workers.sites.runner import SiteSpec
from .checkpoint import Checkpointer, held_folder
from .feeder import Feeder
from .journal import RunSnapshot
from .live import Alarm
from .report import RoundSummary
from .settings import RunSettings
from .timing import Timing


@dataclass(frozen=True)
class RunPlan:
    """What the client, the coordinator and the sites all know of a run."""

    rules: Rules
    trainer: Trainer
    seed: int = 0
    publish_estimate: bool = False
    #: Plain values that whoever started the run keeps with it.
    about: Mapping[str, Any] | None = None
    checkpointer: Checkpointer | None = None
    #: How often a site reads its source, one that is added later included.
    passes: int = 1
    monitoring: Monitoring = field(default_factory=Monitoring)
    sklearn_config: SklearnConfig = field(default_factory=SklearnConfig)
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:8])


@dataclass(frozen=True)
class Launch:
    """A plan, with the data and the state to start it from. It stays with the client."""

    plan: RunPlan
    data: Sequence[SiteSpec] | Feeder
    start: RunSnapshot
    settings: RunSettings
    #: The ``time.monotonic()`` of the user's call.
    began: float
    #: The latest rounds before ``start``, for a run that is resumed.
    history: Sequence[RoundSummary] = ()
    #: For a simulated run, if it isn't the default.
    timing: Timing | None = None
    #: If given, each site runs in a process of its own, and this takes what they print.
    on_output: Callable[[PrintedLine], None] | None = None
    #: Whether the run's directory writer holds the checkpoint's folder already.
    is_folder_held: bool = False
    on_alarm: Callable[[Alarm], Any] | None = None

    def hold_folder(self, stack: ExitStack) -> None:
        """Keep other runs out of the checkpoint's folder until the stack closes."""
        if checkpointer := self.plan.checkpointer:
            stack.enter_context(held_folder(checkpointer.folder, joining=self.is_folder_held))

    @property
    def in_own_process(self) -> bool:
        return self.on_output is not None

    @property
    def feeder(self) -> Feeder | None:
        return self.data if isinstance(self.data, Feeder) else None

    @property
    def n_sites(self) -> int | None:
        """None if there is to be one for each worker."""
        if isinstance(self.data, Feeder):
            return self.data.n_sites(self.start.commit)
        return len(self.data)

    def sites(self, default_count: int) -> Sequence[SiteSpec]:
        if isinstance(self.data, Feeder):
            return self.data.open(default_count, self.start.commit)
        return self.data
