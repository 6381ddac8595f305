"""The handle that a user's loop holds."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

from ...common.settings import POSITIVE
from ..models import TorchState, torch
from .steps import StepWatch, unwrapped

#: "index/count", for the processes that a launched script spawns, such as a DataLoader's.
SITE_VARIABLE = "DRIFTSYNC_SITE"


class RunLink:
    """What a site passes on to its run. This one, a lone site's, has no run."""

    has_run = False

    def share(self, state: TorchState) -> None: ...

    def set_weight(self, weight: float) -> None: ...

    def use_optimizers(self, optimizers: list[Any]) -> None: ...

    def note_steps_were_read(self) -> None: ...

    def step(self) -> None: ...

    def log(self, values: dict[str, Any]) -> None: ...

    def finish(self) -> None: ...


class LoopSite:
    """One site of a run of `start_loop` or ``driftsync launch``, or else a lone one.

    Attributes
    ----------
    index : int
        From 0 to ``count - 1``. Use it to pick the site's share of the data.
    count : int
        The number of sites.
    """

    def __init__(self, index: int, count: int, steps: int, link: RunLink) -> None:
        self.index, self.count = index, count
        self._link = link
        self._steps = steps
        self._state: TorchState | None = None
        self._watch: StepWatch | None = None

    def __repr__(self) -> str:
        return f"<site {self.index} of {self.count}, after {self._steps} steps>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, such as a DataLoader's worker gets with its dataset, has no part in the run."""
        return LoopSite, (self.index, self.count, self._steps, RunLink())

    @property
    def steps(self) -> int:
        """The optimiser steps of this site that are in the model.

        It starts above zero in a site that replaces a lost one, or that resumes a checkpoint.
        """
        self._link.note_steps_were_read()
        return self._steps

    def share(self, model: Any, optimizer: Any, weight: float | None = None) -> None:
        """Load the run's model into ``model``, and keep the two together at every step.

        Parameters
        ----------
        model : torch.nn.Module
            On the device and in the precision in which it will train.
        optimizer : torch.optim.Optimizer, or a list of them
            Of several, a step of the last one counts as the site's step, so it must step last.
            To go on with another optimiser for the same parameters, call `share` again.
        weight : float, optional
            This site's weight in the mean, such as its number of rows. Only the ratios matter.
            It is 1 until it is given.
        """
        if weight is not None:
            POSITIVE.check("weight", weight)
            self._link.set_weight(float(weight))
        optimizers = unwrapped(optimizer)
        state, before = TorchState.of(_uncompiled(model), optimizers), self._state
        if before and list(map(id, state.weights)) != list(map(id, before.weights)):
            raise RuntimeError("share was called before, with other parameters to train")
        if self._watch:
            self._watch.close()
        guarded = state.weights if self._link.has_run else []
        self._state, self._watch = state, StepWatch(optimizers, guarded, self._on_step)
        self._link.use_optimizers(optimizers)
        if not before:
            self._link.share(state)

    def log(self, **values: Any) -> None:
        """Report numbers, or tensors of one value. A round's summary has the mean of each.

        The one named ``loss`` is the run's loss. A tensor isn't read until the round ends.
        """
        self._link.log({name: _loggable(name, value) for name, value in values.items()})

    def finish(self) -> None:
        """Take no more steps, wait for the other sites, and load the run's final model.

        It is needed only to go on with that model at the site, as in saving or scoring it.
        """
        if not self._watch:
            raise RuntimeError("finish needs a model: call share first")
        self._watch.close()
        self._link.finish()

    def _on_step(self) -> None:
        self._steps += 1
        self._link.step()


def _uncompiled(model: Any) -> Any:
    """The module within what `torch.compile` returns, whose state dict has the plain names."""
    return getattr(model, "_orig_mod", model)


def _loggable(name: str, value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.numel() == 1:
        return value.detach().to(torch.float32, copy=True).reshape(())
    if isinstance(value, Real):
        return float(value)
    shape = f" of shape {tuple(value.shape)}" if hasattr(value, "shape") else ""
    raise TypeError(f"log takes single numbers, but {name} is a {type(value).__name__}{shape}")


class _Current(threading.local):
    """A thread's own site, if it runs one. The class holds the site of the whole process."""

    site: LoopSite | None = None


_current = _Current()


def current_site() -> LoopSite:
    """The site that is running this code. Outside a run it is a lone one, which shares nothing.

    >>> site = current_site()
    >>> site.index, site.count, site.steps
    (0, 1, 0)
    """
    if _current.site is None:
        index, count = map(int, os.environ.get(SITE_VARIABLE, "0/1").split("/"))
        _Current.site = _LoneSite(index, count, 0, RunLink())
    assert _current.site is not None
    return _current.site


class _LoneSite(LoopSite):
    def share(self, model: Any, optimizer: Any, weight: float | None = None) -> None:
        """A process may train many models in turn, as in a notebook. Each starts at step 0."""
        if self._state and self._state.module is not _uncompiled(model):
            self._steps = 0
        self._state = None
        super().share(model, optimizer, weight)


@contextmanager
def in_this_thread(site: LoopSite) -> Iterator[None]:
    """Make it this thread's site. Afterwards its optimiser is an ordinary one again."""
    _current.site = site
    try:
        yield
    finally:
        del _current.site
        if site._watch:
            site._watch.close()


def take_over_process(site: LoopSite) -> None:
    """Make it the site of every thread, and tell the processes that are spawned from here."""
    _Current.site = site
    os.environ[SITE_VARIABLE] = f"{site.index}/{site.count}"
