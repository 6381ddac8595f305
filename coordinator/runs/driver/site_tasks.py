"""A site as a task of its run's group."""

from __future__ import annotations

from ....cluster.client import GroupClient
from ....cluster.task import Placement, Task
from ....protocol import messages as m
from ....workers.sites.feeds import SourceFeed
from ....workers.sites.runner import SiteSpec
from ....workers.sites.site_task import run_site


def site_task(run_id: str, spec: SiteSpec, placement: Placement) -> Task:
    """A site's task. A source is pinned to its worker, and a share only starts there."""
    pinned = isinstance(spec.feed, SourceFeed) and spec.worker is not None
    return Task(
        run_id, "site", spec.site, str(spec), placement, spec.worker, pinned, spec.feed.replayable
    )


def submit_site(group: GroupClient, task: Task, feed: bytes) -> None:
    assert task.number is not None
    group.submit(task, run_site, feed, topics=(*m.BROADCAST_TOPICS, m.personal_topic(task.number)))
