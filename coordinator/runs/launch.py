"""Starting a run, on Dask or on the simulator."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from ...cluster.task import PrintedLine
from ...common.settings import COUNT, NONE
from ...protocol.roster import Commit
from ...protocol.stopping import StoppingRule
from ...workers.models.choose import make_trainer
from ...workers.models.rows import Rows, Share
from ...workers.models.trainer import Trainer
from ...workers.monitoring import Monitoring
from ...workers.sites.feeds import ShareFeed, Source, is_data_loader
from ...workers.sites.runner import SiteSpec
from .base.feeder import Feeder
from .base.identity import describe_classes, describe_learner
from .base.journal import RunSnapshot
from .base.live import Alarm
from .base.origin import Origin
from .base.plan import Launch, RunPlan
from .base.run import Run
from .base.settings import RunSettings
from .base.sources import FittedFirst, first_batches, source_spec
from .base.timing import Timing
from .base.watching import metric_names, plan_monitoring, should_adapt

if TYPE_CHECKING:
    from distributed import Client


def start_run(
    learner: Any,
    sources: Iterable[Source] | None = None,
    *,
    classes: Iterable[Any] | None = None,
    n_sites: int | None = None,
    client: Client | None = None,
    metrics: str | Iterable[str] | None = None,
    positive: Any = None,
    alarms: bool | str = "auto",
    on_alarm: Callable[[Alarm], Any] | None = None,
    adapt: bool | str = "auto",
    **settings: Any,
) -> Run:
    """Train ``learner`` with one site for each source, and return at once.

    A source is a callable that runs on its site's worker, and returns an iterable of batches,
    or else a torch DataLoader.
    With no sources, ``n_sites`` sites (by default one per worker) wait for `Run.feed`.
    Sites score each minibatch on ``metrics`` before they learn from it, and ``on_alarm`` is called
    when a site's data changes: see docs/live.md. docs/reference.md lists the other keywords.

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
    checked = RunSettings.from_keywords(settings)
    origin = Origin.find(checked)
    checked = origin.seeded(checked)
    classes = list(classes) if isinstance(classes, Iterator) else classes
    sources = list(sources) if isinstance(sources, Iterator) else sources
    metrics = metric_names(metrics)
    if is_data_loader(one := sources):
        sources = [cast(Source, one)]
    if isinstance(learner, FittedFirst):
        first = partial(first_batches, sources, checked, client)
        trainer = learner._trainer(classes, first, is_scored=bool(metrics))
        origin = origin.with_identity({"the fitted model": trainer.initial_state()})
    elif "sklearn.pipeline" in sys.modules and isinstance(
        learner, sys.modules["sklearn.pipeline"].Pipeline
    ):
        from .base.pipelines import pipeline_trainer

        first = partial(first_batches, sources, checked, client)
        trainer = pipeline_trainer(learner, classes, checked.draw_seed(), first)
    else:
        trainer = make_trainer(learner, classes, checked.draw_seed())
    monitoring = plan_monitoring(trainer, metrics, positive, alarms, on_alarm)
    is_watched = bool(metrics or on_alarm or alarms is True)
    trainer.adapts = should_adapt(trainer, adapt, is_watched and checked.passes == 1)
    if origin.folder:
        origin = origin.with_identity({"the input": "run.feed" if sources is None else "sources"})
        origin = origin.with_identity(describe_learner(learner) | describe_classes(classes))
    data: Sequence[SiteSpec] | Feeder
    if sources is None:
        (COUNT | NONE).check("n_sites", n_sites)
        if checked.detach or checked.passes > 1:
            raise ValueError("a run without sources needs its client, and makes one pass")
        if n_sites := origin.sites(n_sites):
            origin.check_sites(n_sites)
        data = Feeder(trainer, checked.batch_size, n_sites, checked.backend != "simulator")
    elif not isinstance(sources, Iterable) or not (sources := list(sources)):
        raise ValueError(
            f"sources must be a list with a source for each site, or None to use run.feed; "
            f"got {sources!r}"
        )
    elif n_sites not in (None, len(sources)):
        raise ValueError(f"n_sites is {n_sites}, but each of the {len(sources)} sources is a site")
    else:
        data = [source_spec(site, source, checked.passes) for site, source in enumerate(sources)]
    options: dict[str, Any] = {"origin": origin, "monitoring": monitoring, "on_alarm": on_alarm}
    return start_on_feeds(trainer, data, checked, client=client, began=began, **options)


def start_on_shares(
    trainer: Trainer, shares: Sequence[Share], settings: RunSettings, **options: Any
) -> Run:
    """Train on rows whose number is known. The ``options`` are those of `start_on_feeds`."""
    # The seed is drawn once, for both the shuffle and the run.
    settings = replace(settings, random_state=settings.draw_seed())
    sizes = [share.n_rows for share in shares]
    return start_on_feeds(trainer, share_sites(shares, settings), settings, sizes=sizes, **options)


def share_sites(shares: Sequence[Share], settings: RunSettings) -> list[SiteSpec]:
    steps = settings.steps_per_pass([share.n_rows for share in shares])
    passes, seed = settings.passes, settings.draw_seed() if settings.shuffle else None
    return [
        SiteSpec(site, ShareFeed(share, steps, passes, seed, site), share.name, share.worker)
        for site, share in enumerate(shares)
    ]


def start_on_feeds(
    trainer: Trainer,
    data: Sequence[SiteSpec] | Feeder,
    settings: RunSettings,
    *,
    client: Client | None,
    began: float,
    sample: Rows | None = None,
    sizes: Sequence[int] = (),
    lead: int = 0,
    stopping: StoppingRule | None = None,
    about: Mapping[str, Any] | None = None,
    origin: Origin | None = None,
    timing: Timing | None = None,
    on_output: Callable[[PrintedLine], None] | None = None,
    monitoring: Monitoring | None = None,
    on_alarm: Callable[[Alarm], Any] | None = None,
) -> Run:
    """Plan a run, and start it on its backend. Every run starts here.

    ``sample`` shows the rows' width and dtype, and ``sizes`` are the sites' numbers of rows, if
    those are known. For feeds of equal length, ``lead`` is how many steps one may run ahead.
    With ``stopping``, a run on shares may end before its last pass. `Launch` explains the rest.
    """
    origin = origin or Origin.find(settings)
    settings = origin.continued(settings)
    rules = replace(settings.rules(trainer, sizes), stopping=stopping)
    if lead and settings.sync == "fgm":
        rules = replace(rules, lead=lead, open_ended=False)
    plan = RunPlan(rules, trainer, settings.draw_seed(), settings.publish_estimate, about)
    plan = replace(plan, passes=settings.passes, monitoring=monitoring or Monitoring())
    estimate = trainer.initial_state(None if sample is None else trainer.prepare(sample)[0])
    if estimate is not None:
        rules.zone(estimate, trainer.weights)  # a bad safe function fails here, and not on a worker
    start = RunSnapshot(Commit(estimate=estimate))
    launch = Launch(plan, data, start, settings, began, (), timing, on_output, on_alarm=on_alarm)
    launch = origin.apply(launch)
    if settings.backend == "simulator":
        from .simulator.run import SimulatedRun

        return SimulatedRun(launch)
    from .driver.start import start_on_cluster

    return start_on_cluster(launch, client)
