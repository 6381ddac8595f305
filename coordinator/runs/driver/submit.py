"""Sending a site to its worker."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from distributed import Client, Future

from ....workers.sites.feeds import SourceFeed
from ....workers.sites.runner import SiteSpec
from ....workers.sites.site_task import run_site
from .record import task_key


def describe(spec: SiteSpec) -> dict[str, Any]:
    """What the registry needs to know. A share only prefers its worker; a source needs it."""
    return {
        "site": spec.site,
        "name": str(spec),
        "wish": spec.worker,
        "pinned": isinstance(spec.feed, SourceFeed),
        "replayable": spec.feed.replayable,
    }


def submit_site(
    client: Client,
    run_id: str,
    site: int,
    feed: bytes,
    worker: str,
    resources: Mapping[str, float] | None,
) -> Future:
    options = {"key": task_key(run_id, site), "workers": [worker], "resources": resources or None}
    return client.submit(run_site, run_id, site, feed, **options)
