"""A site for Lightning's ``Trainer``."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from ..loops import LoopSite, current_site
from ..models import advance_scheduler

# Lightning is published under two names, and each refuses the other's callbacks.
if not TYPE_CHECKING and "pytorch_lightning" in sys.modules and "lightning" not in sys.modules:
    from pytorch_lightning import Callback
else:
    from lightning.pytorch import Callback


class LightningCallback(Callback):
    """Shares a ``LightningModule`` with the run: ``Trainer(callbacks=[LightningCallback()])``.

    After ``fit()`` the module is the run's final one. ``weight`` is as in `LoopSite.share`.
    """

    _site: LoopSite

    def __init__(self, weight: float = 1.0) -> None:
        self._weight = weight

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._site = site = current_site()
        site.share(module, trainer.optimizers, self._weight)
        if (done := site.steps - trainer.global_step) > 0:  # it replaces a lost site
            _count_as_done(trainer, done)

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *batch: Any) -> None:
        if isinstance(outputs, dict) and (loss := outputs.get("loss")) is not None:
            self._site.log(loss=loss * trainer.accumulate_grad_batches)  # Lightning has divided it

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if not trainer.sanity_checking:
            _log_metrics(trainer)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        _log_metrics(trainer)

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._site.finish()


def _log_metrics(trainer: Any) -> None:
    metrics = trainer.callback_metrics.items()
    current_site().log(**{name: value for name, value in metrics if value.numel() == 1})


def _count_as_done(trainer: Any, steps: int) -> None:
    """Move the schedulers on by so many steps, and end the fit that much sooner."""
    in_an_epoch = -(-trainer.num_training_batches // trainer.accumulate_grad_batches)
    for config in trainer.lr_scheduler_configs:
        done = steps if config.interval == "step" else steps // in_an_epoch
        advance_scheduler(config.scheduler, int(done // config.frequency) if done > 0 else 0)
    if (total := trainer.estimated_stepping_batches) > 0:  # it is -1 for a fit without end
        trainer.fit_loop.epoch_loop.max_steps = max(0, total - steps)
