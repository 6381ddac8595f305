"""Starting a run of a user's own loop."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...common.errors import InputError
from ...common.parameters import parameter
from ...common.settings import COUNT
from ...workers.sites.runner import SiteSpec
from ..runs import ROW_SETTINGS, Origin, Run, RunSettings, Timing, start_on_feeds

if TYPE_CHECKING:
    from distributed import Client

    from ...workers.loops.site import LoopSite

#: In the simulator a network's step takes far longer than a message does, as within one cluster.
_TIMING = Timing(step=0.01)
#: A loop's ``max_round_seconds``. A large model may take longer to travel than a stream's limit.
ROUND_SECONDS = 300.0


def start_loop(
    train: Callable[[LoopSite], Any], n_sites: int, *, client: Client | None = None, **settings: Any
) -> Run:
    """Call ``train(site)`` at each of ``n_sites`` sites, and return at once.

    ``train`` is an ordinary PyTorch loop that calls ``site.share(model, optimizer)`` before its
    first step. `Run.result` gives the model's state dict, and a row in the run's figures is one
    optimiser step. The other keywords are those of `start_run`.

    >>> import torch
    >>> def train(site):
    ...     model = torch.nn.Linear(1, 1)
    ...     optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    ...     site.share(model, optimizer)
    ...     for X in torch.randn(100, 32, 1):
    ...         optimizer.zero_grad()
    ...         torch.nn.functional.mse_loss(model(X), 3 * X).backward()
    ...         optimizer.step()
    >>> start_loop(train, n_sites=2, backend="simulator").result()["weight"].round(decimals=2)
    tensor([[3.]])
    """
    if not callable(train):
        raise TypeError(f"train must be a function that takes a site, got a {type(train).__name__}")
    for name in ROW_SETTINGS:
        if name in settings:
            raise InputError(f"{parameter(name)} has no effect on a loop, which reads its own data")
    checked = loop_settings(settings)
    return start_on_sites(train, n_sites, checked, Origin.find(checked), client=client)


def loop_settings(keywords: dict[str, Any]) -> RunSettings:
    return RunSettings.from_keywords({"max_round_seconds": ROUND_SECONDS} | keywords)


def start_on_sites(
    train: Callable[[LoopSite], Any],
    n_sites: int,
    settings: RunSettings,
    origin: Origin,
    **options: Any,
) -> Run:
    """The ``options`` are those of `start_on_feeds`."""
    began = time.monotonic()
    from ...workers.loops.trainer import LoopTrainer, StepFeed  # they need torch

    COUNT.check("n_sites", n_sites)
    settings, origin = origin.seeded(settings), origin.with_identity({"the input": "a loop"})
    trainer = LoopTrainer(train, int(n_sites), settings.draw_seed())
    sites = [SiteSpec(site, StepFeed()) for site in range(n_sites)]
    return start_on_feeds(
        trainer, sites, settings, began=began, origin=origin, timing=_TIMING, **options
    )
