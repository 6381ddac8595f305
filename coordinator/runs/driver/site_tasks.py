"""A site as a task of its run's group."""

from __future__ import annotations

from ....cluster.client import GroupClient
from ....cluster.process import run_in_process
from ....cluster.task import Placement, Task
from ....protocol import messages as m
from ....workers.sites.feeds import SourceFeed
from ....workers.sites.runner import SiteSpec
from ....workers.sites.site_task import run_site
from ....workers.sites.topics import NEWS


def site_task(run_id: str, spec: SiteSpec, placement: Placement) -> Task:
    """A site's task. A source is pinned to its worker, and a share only starts there."""
    pinned = isinstance(spec.feed, SourceFeed) and spec.worker is not None
    return Task(
        run_id, "site", spec.site, str(spec), placement, spec.worker, pinned, spec.feed.replayable
    )


def submit_site(group: GroupClient, task: Task, feed: bytes, in_own_process: bool = False) -> None:
    assert task.number is not None
    topics = (*m.BROADCAST_TOPICS, m.personal_topic(task.number))
    if in_own_process:
        group.submit(task, run_in_process, NEWS, topics, run_site, feed)
    else:
        group.submit(task, run_site, feed, topics=topics)
