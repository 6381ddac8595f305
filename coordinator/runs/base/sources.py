"""Users' sources as sites."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ....workers.sites.feeds import Source, SourceFeed
from ....workers.sites.runner import SiteSpec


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
    if not callable(source):
        raise TypeError(
            f"{name or f'source {site}'} must be a callable that returns an iterable of batches, "
            f"such as a generator function; got a {type(source).__name__}"
        )
    return SiteSpec(site, SourceFeed(source, passes), worker=worker)
