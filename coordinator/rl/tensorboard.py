"""A run's metrics as TensorBoard's event files."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path

from ...common.errors import InputError
from ...common.parameters import parameter
from .directory import TENSORBOARD, PolicyWriter
from .monitor import Listener
from .report import Metrics

LogsAsked = bool | str | os.PathLike[str]


def log_folder(asked: LogsAsked, writer: PolicyWriter | None) -> Path | None:
    """Where to log. A resumed run that logged goes on doing so, unasked."""
    before = None
    if writer and writer.earlier:
        before = writer.earlier.run.get("tensorboard") or (writer.directory / TENSORBOARD).is_dir()
    if not (asked or before):
        return None
    if not find_spec("tensorboard"):
        missing = "TensorBoard logs need the package tensorboard"
        if asked:
            raise InputError(f"{missing}: install it")
        warnings.warn(f"{missing}, so this run's will have a gap", RuntimeWarning, stacklevel=3)
        return None
    asked = asked or before or False
    if not isinstance(asked, bool):
        return Path(asked).absolute()
    if writer is None:
        raise InputError(
            f"TensorBoard logs need a folder: name one, or a run directory as {parameter('out')}"
        )
    return writer.directory / TENSORBOARD


@contextmanager
def tensorboard_logger(folder: Path, history: Sequence[Metrics]) -> Iterator[Listener]:
    """Its curves go on from ``history``. What a killed run logged after that is hidden."""
    from torch.utils.tensorboard import SummaryWriter

    is_new = not any(folder.glob("*tfevents*"))
    purge = history[-1].steps + 1 if history and not is_new else None
    with closing(SummaryWriter(str(folder), purge_step=purge)) as writer:

        def log(metrics: Metrics) -> None:
            for name, value in vars(metrics).items():
                if value is not None and name != "steps":
                    writer.add_scalar(name, value, metrics.steps)
            writer.flush()

        for metrics in history if is_new else ():
            log(metrics)
        yield log
