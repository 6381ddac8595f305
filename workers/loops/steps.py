"""Hearing of a loop's steps, through its optimiser's hooks."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from ..models import torch

_thread = threading.local()


class StepWatch:
    """Calls ``on_step`` after each step of the last optimiser, until it is closed.

    It raises if some other optimiser of this thread trains any of the ``weights`` in its place.
    """

    def __init__(
        self, optimizers: list[Any], weights: list[Any], on_step: Callable[[], None]
    ) -> None:
        self._optimizers, self._weights, self._on_step = optimizers, set(map(id, weights)), on_step
        self._is_stepping = self._another_has_stepped = False
        self._hooks = [
            optimizers[-1].register_step_pre_hook(torch.compiler.disable(self._before_step)),
            optimizers[-1].register_step_post_hook(torch.compiler.disable(self._after_step)),
        ]
        if weights:
            _thread.watch = self
            _hook_every_optimizer()

    def close(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()
        self._optimizers, self._weights, self._on_step = [], set(), lambda: None

    def note_any_step(self, optimizer: Any) -> None:
        """One between two of the site's steps is allowed, since it may be a wrapper's."""
        if any(optimizer is own for own in self._optimizers):
            return
        if any(id(p) in self._weights for group in optimizer.param_groups for p in group["params"]):
            if self._another_has_stepped:
                raise RuntimeError(
                    f"the shared model is being trained by a {type(optimizer).__name__} that share "
                    "wasn't given: call share again with it"
                )
            self._another_has_stepped = True

    def _before_step(self, *arguments: Any) -> None:
        self._is_stepping = True

    def _after_step(self, *arguments: Any) -> None:
        if self._is_stepping:  # the hooks run twice for a step that calls ``super().step()``
            self._is_stepping = self._another_has_stepped = False
            self._on_step()


@cache
def _hook_every_optimizer() -> None:
    """It is never removed, since another thread may be going through torch's hooks."""
    from torch.optim.optimizer import register_optimizer_step_post_hook

    def hook(optimizer: Any, *arguments: Any) -> None:
        if watch := getattr(_thread, "watch", None):
            watch.note_any_step(optimizer)

    register_optimizer_step_post_hook(torch.compiler.disable(hook))


def unwrapped(given: Any) -> list[Any]:
    """One optimiser or several, as a list of torch's own."""
    found = []
    for one in given if isinstance(given, Sequence) and given else [given]:
        while isinstance(getattr(one, "optimizer", None), torch.optim.Optimizer):
            one = one.optimizer  # the wrappers of Accelerate and Lightning call no hooks themselves
        if not isinstance(one, torch.optim.Optimizer):
            raise TypeError(
                "optimizer must be a torch.optim.Optimizer, or a list of them; "
                f"got a {type(one).__name__}"
            )
        found.append(one)
    return found
