"""A run's metrics as TensorBoard's event files."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from .monitor import Listener
from .report import Metrics


@contextmanager
def tensorboard_logger(folder: Path) -> Iterator[Listener]:
    from torch.utils.tensorboard import SummaryWriter

    with closing(SummaryWriter(str(folder), flush_secs=5)) as writer:

        def log(metrics: Metrics) -> None:
            for name, value in vars(metrics).items():
                if value is not None and name != "steps":
                    writer.add_scalar(name, value, metrics.steps)

        yield log
