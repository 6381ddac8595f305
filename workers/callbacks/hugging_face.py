"""A site for the ``Trainer`` of Hugging Face's transformers."""

from __future__ import annotations

from contextlib import suppress
from numbers import Real
from typing import Any

from transformers import TrainerCallback

from ..loops import LoopSite, current_site
from ..models import advance_scheduler


class HuggingFaceCallback(TrainerCallback):
    """Shares the model of a ``Trainer(..., callbacks=[HuggingFaceCallback()])`` with the run.

    After ``train()`` the model is the run's final one. ``weight`` is as in `LoopSite.share`.
    """

    _site: LoopSite

    def __init__(self, weight: float = 1.0) -> None:
        self._weight = weight

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._site = site = current_site()
        if args.load_best_model_at_end and site.count > 1:
            raise ValueError(
                "load_best_model_at_end would be ignored, since every site ends with the run's "
                "final model: turn it off"
            )
        site.share(parts["model"], parts["optimizer"], self._weight)
        if (done := site.steps - state.global_step) > 0:  # it replaces a lost site
            advance_scheduler(parts["lr_scheduler"], done)
            _skip_steps(parts["train_dataloader"], done, args.gradient_accumulation_steps)

    def on_step_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        control.should_training_stop |= self._site.steps >= state.max_steps

    def on_epoch_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        parts["train_dataloader"].skip_batches = 0

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **parts: Any) -> None:
        numbers = {name: value for name, value in (logs or {}).items() if isinstance(value, Real)}
        current_site().log(**numbers)

    def on_train_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._site.finish()


def _skip_steps(loader: Any, steps: int, batches_in_a_step: int) -> None:
    """Have Accelerate's loader start within its epoch, as a resumed ``Trainer`` does."""
    with suppress(TypeError):  # an iterable dataset has no epochs
        steps %= -(-len(loader) // batches_in_a_step)
    loader.skip_batches = steps * batches_in_a_step
