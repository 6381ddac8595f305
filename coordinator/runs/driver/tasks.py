"""A run's sites and coordinator as tasks of its group."""

from __future__ import annotations

from ....cluster.client import GroupClient
from ....cluster.descriptors import PEER_DESCRIPTORS, PROCESS_DESCRIPTORS, TASK_DESCRIPTORS
from ....cluster.process import run_in_process
from ....cluster.task import Placement, Task
from ....protocol import messages as m
from ....workers.sites.feeds import PushedFeed, ShareFeed, SourceFeed
from ....workers.sites.runner import SiteSpec
from ....workers.sites.site_task import run_site
from ....workers.sites.topics import NEWS


def site_task(run_id: str, spec: SiteSpec, placement: Placement, in_own_process: bool) -> Task:
    """A site's task. A source is pinned to its worker, and a share only starts there."""
    pinned = isinstance(spec.feed, SourceFeed) and spec.worker is not None
    return Task(
        run_id,
        "site",
        spec.site,
        str(spec),
        placement,
        spec.worker,
        pinned,
        restartable=spec.feed.replayable,
        movable=spec.feed.replayable and not pinned,
        # A user's source or loop has state of its own, and a share has been put where it lies.
        sticky=spec.worker is not None or not isinstance(spec.feed, ShareFeed | PushedFeed),
        descriptors=PROCESS_DESCRIPTORS if in_own_process else TASK_DESCRIPTORS,
    )


def coordinator_task(run_id: str, placement: Placement, peers: int) -> Task:
    """The coordinator's task. It talks to so many processes, and needs none of the resources."""
    return Task(
        run_id,
        "coordinator",
        None,
        "the coordinator",
        Placement(placement.workers),
        restartable=True,
        busy=False,
        descriptors=PEER_DESCRIPTORS * peers,
    )


def submit_site(group: GroupClient, task: Task, feed: bytes, in_own_process: bool = False) -> None:
    assert task.number is not None
    topics = (*m.BROADCAST_TOPICS, m.personal_topic(task.number))
    if in_own_process:
        group.submit(task, run_in_process, NEWS, topics, run_site, feed)
    else:
        group.submit(task, run_site, feed, topics=topics)
