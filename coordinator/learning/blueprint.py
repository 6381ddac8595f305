"""What all parties to a run are built from."""

from __future__ import annotations

import uuid
from dataclasses import dataclass, field

from ...protocol.rules import Rules
from ...workers.models.trainer import Trainer


@dataclass(frozen=True)
class Blueprint:
    rules: Rules
    trainer: Trainer
    seed: int = 0
    publish_estimate: bool = False
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:8])
