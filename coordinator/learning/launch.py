"""Starting a run, on Dask or on the simulator."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...protocol.roster import Commit
from ...workers.learning.feeds import ShareFeed, Source, SourceFeed
from ...workers.learning.rows import Rows, Share
from ...workers.learning.runner import SiteSpec
from ...workers.models.choose import make_trainer
from ...workers.models.trainer import Trainer
from .blueprint import Blueprint
from .journal import Snapshot
from .run import Run
from .settings import Settings

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class _Pinned:
    source: Source
    worker: str


def pinned(source: Source, worker: str | int) -> Any:
    """A source that runs on one worker (a name, an address or a host), which has its files."""
    return _Pinned(source, str(worker))


def start_run(
    learner: Any,
    sources: Iterable[Source],
    *,
    classes: Iterable[Any] | None = None,
    client: Client | None = None,
    **settings: Any,
) -> Run:
    """Train ``learner`` with one site for each source, and return at once.

    A source is a callable that runs on its site's worker, and returns an iterable of batches.
    The keywords are those of `FGMClassifier`; see docs/reference.md.

    >>> import numpy as np
    >>> from functools import partial
    >>> from sklearn.linear_model import SGDClassifier
    >>> def batches(seed):
    ...     for X in np.random.default_rng(seed).normal(size=(50, 32, 5)):
    ...         yield X, X[:, 0] > 0
    >>> sources = [partial(batches, seed) for seed in range(4)]
    >>> run = start_run(SGDClassifier(), sources, classes=[False, True], backend="simulator")
    >>> run.result().predict([[1, 0, 0, 0, 0]]), run.report.rows
    (array([ True]), 6400)
    """
    began = time.monotonic()
    checked = Settings.from_keywords(settings)
    trainer = make_trainer(learner, classes)
    if not isinstance(sources, Iterable) or not (sources := list(sources)):
        raise ValueError(f"sources must be a list with a source for each site; got {sources!r}")
    specs = [_source_spec(site, source, checked.passes) for site, source in enumerate(sources)]
    blueprint = _blueprint(trainer, checked)
    start = Snapshot(Commit(estimate=trainer.initial_state()))
    return _start(blueprint, specs, start, checked, client, began)


def start_on_shares(
    trainer: Trainer,
    shares: Sequence[Share],
    settings: Settings,
    *,
    client: Client | None,
    sample: Rows,
    began: float,
) -> Run:
    """Train on rows whose number is known. ``sample`` shows their width and dtype."""
    sizes = [share.n_rows for share in shares]
    steps = settings.steps_per_pass(sizes)
    blueprint = _blueprint(trainer, settings, sizes)
    seed = blueprint.seed if settings.shuffle else None
    specs = [
        SiteSpec(
            site, ShareFeed(share, steps, settings.passes, seed, site), share.name, share.worker
        )
        for site, share in enumerate(shares)
    ]
    start = Snapshot(Commit(estimate=trainer.initial_state(trainer.prepare(sample)[0])))
    return _start(blueprint, specs, start, settings, client, began)


def _source_spec(site: int, source: Any, passes: int) -> SiteSpec:
    worker = None
    if isinstance(source, _Pinned):
        source, worker = source.source, source.worker
    if not callable(source):
        raise TypeError(
            f"source {site} must be a callable that returns an iterable of batches, such as a "
            f"generator function; got a {type(source).__name__}"
        )
    return SiteSpec(site, SourceFeed(source, passes), worker=worker)


def _blueprint(trainer: Trainer, settings: Settings, shares: Sequence[int] = ()) -> Blueprint:
    rules = settings.rules(trainer, shares)
    return Blueprint(rules, trainer, settings.draw_seed(), settings.publish_estimate)


def _start(
    blueprint: Blueprint,
    specs: Sequence[SiteSpec],
    start: Snapshot,
    settings: Settings,
    client: Client | None,
    began: float,
) -> Run:
    if (estimate := start.commit.estimate) is not None:
        blueprint.rules.zone(estimate, blueprint.trainer.weights)  # tries a user's safe function
    if settings.backend == "simulator":
        from ..simulator.run import SimulatedRun

        return SimulatedRun(blueprint, specs, start, began)
    from ..driver.run import ClusterRun

    return ClusterRun(blueprint, specs, start, settings, client, began)
