"""Users' sources as sites."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, runtime_checkable

from ....cluster.task import task_key
from ....common.sklearn_config import SklearnConfig
from ....workers.models.trainer import Trainer
from ....workers.sites.feeds import Source, SourceFeed, is_data_loader, read_data_loader, read_first
from ....workers.sites.runner import SiteSpec
from .settings import RunSettings

#: Gives the sources' first batches, with so many rows in all.
FirstBatches = Callable[[int], list[Any]]


@runtime_checkable
class FittedFirst(Protocol):
    """A learner that has no shape until it has been fitted on some rows."""

    def _trainer(self, classes: Any, first: FirstBatches, is_scored: bool) -> Trainer:
        """If it isn't fitted, it asks for the sources' first batches.

        In a run that ``is_scored`` it learns only its columns from them, so that they can test it.
        """


@dataclass(frozen=True)
class _Pinned:
    source: Source
    worker: str


def pinned(source: Source, worker: str | int) -> Any:
    """A source that runs on one worker (a name, an address or a host), which has its files."""
    return _Pinned(source, str(worker))


def source_spec(site: int, source: Any, passes: int, name: str | None = None) -> SiteSpec:
    worker = None
    if isinstance(source, _Pinned):
        source, worker = source.source, source.worker
    if is_data_loader(source):
        source = partial(read_data_loader, source)
    if not callable(source):
        raise TypeError(
            f"{name or f'source {site}'} must be a callable that returns an iterable of batches, "
            f"such as a generator function, or a DataLoader; got a {type(source).__name__}"
        )
    return SiteSpec(site, SourceFeed(source, passes), worker=worker)


def first_batches(sources: Any, settings: RunSettings, client: Any, rows: int) -> list[Any]:
    """Each source's first batches, read on a worker if there is a cluster already."""
    if not (isinstance(sources, Sequence) and sources):
        raise ValueError("with no list of sources to fit its columns on, fit the model first")
    specs: list[Any] = [source_spec(site, source, 1) for site, source in enumerate(sources)]
    each = -(-rows // len(specs))
    if settings.backend != "simulator":
        from ....cluster.checks import check_cluster
        from ....cluster.connection import has_ambient_cluster, open_client

        if client is not None or has_ambient_cluster():
            with open_client(client) as client:
                place = [check_cluster(client, s.worker or settings.workers, None) for s in specs]
                read = SklearnConfig().around(read_first)
                futures = [
                    client.submit(read, spec.feed, each, workers=workers, key=task_key("sample"))
                    for spec, workers in zip(specs, place, strict=True)
                ]
                return [batch for batches in client.gather(futures) for batch in batches]
    return [batch for spec in specs for batch in read_first(spec.feed, each)]
