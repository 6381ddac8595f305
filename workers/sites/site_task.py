"""A site as a Dask task."""

from __future__ import annotations

import pickle
import time
from functools import partial
from typing import Any

from ...protocol import messages as m
from ...protocol import wire
from ...pubsub import Pub
from .contact import Post, take_post
from .heartbeat import HeartbeatThread
from .read_ahead import ReadAhead
from .runner import Runner, SiteSpec
from .threads import single_threaded

#: A live feed that has had nothing for this long is idle, and isn't waited for.
_IDLE_SECONDS = 0.05


def run_site(run_id: str, site: int, feed: bytes) -> None:
    topics = (*m.BROADCAST_TOPICS, m.personal_topic(site))
    take_post(run_id, site, topics, partial(_work, site, feed))


def _work(site: int, feed: bytes, post: Post, welcome: dict[str, Any]) -> None:
    pubs = {m.Heartbeat.topic: post.publisher(m.Heartbeat.topic, lossy=True)}
    runner: Runner | None = None

    def beat(busy: float) -> None:
        steps = runner.machine.mark.steps if runner else 0
        message = m.Heartbeat(site, post.incarnation, 0, 0, 0, steps, m.Status.ACTIVE, busy)
        post.put(pubs[message.topic], wire.encode(message))

    # It comes first, since loading the user's modules may take long.
    heartbeat = HeartbeatThread(welcome["timeout"], beat)
    post.stack.callback(heartbeat.close)
    pubs |= {name: post.publisher(name) for name in m.NOTICE_TOPICS if name not in pubs}
    plan = pickle.loads(welcome["plan"])
    read = partial(ReadAhead, wake=post.sub.wake)
    spec = SiteSpec(site, pickle.loads(feed))
    runner = Runner(spec, post.incarnation, plan.rules, plan.trainer, read, post.report)
    post.stack.callback(runner.trainer.close)
    post.stack.callback(runner.close)
    with single_threaded():
        _serve(runner, post, pubs, heartbeat)
    post.ask("check_out", path=runner.trainer.path)


def _serve(runner: Runner, post: Post, pubs: dict[str, Pub], heartbeat: HeartbeatThread) -> None:
    machine, live = runner.machine, runner.spec.feed.live
    notices, fed_at = machine.start(), time.monotonic()
    while not runner.stopped:
        for notice in notices:
            post.put(pubs[notice.topic], wire.encode(notice))
            heartbeat.spoke = True
        timeout: float | None = None
        if not runner.starved:
            fed_at = time.monotonic()
            timeout = 0 if runner.has_work else None
        elif live and machine.status is m.Status.ACTIVE:
            timeout = max(1e-3, fed_at + _IDLE_SECONDS - time.monotonic())
        # Waiting for rows that are known to exist is part of the minibatch.
        heartbeat.busy_since = fed_at if runner.starved and not live else None
        if order := post.get(timeout):
            notices = runner.receive(wire.decode(order))
            continue
        heartbeat.busy_since = time.monotonic()
        notices = runner.work() if runner.has_work else []
        if live and runner.starved and time.monotonic() >= fed_at + _IDLE_SECONDS:
            notices += machine.set_status(m.Status.IDLE)
