"""A site as a Dask task."""

from __future__ import annotations

import math
import pickle
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from ...cluster import parcels
from ...cluster.member import Member
from ...protocol import messages as m
from ...protocol.wire import decode
from ...pubsub import Pub
from .group_store import GroupStore
from .heartbeat import HeartbeatThread
from .read_ahead import ReadAhead
from .runner import Runner, SiteSpec
from .sending import send
from .site_clock import Activity
from .threads import single_threaded

#: A live feed that has had nothing for this long is idle, and isn't waited for.
_IDLE_SECONDS = 0.05


def run_site(member: Member, feed: bytes) -> None:
    site, incarnation = member.task.number, member.task.incarnation
    assert site is not None
    parcel, timeout = member.start_data
    pubs = {m.Heartbeat.topic: member.publisher(m.Heartbeat.topic, lossy=True)}
    runner: Runner | None = None

    def beat(busy: float) -> None:
        steps = runner.machine.mark.steps if runner else 0
        message = m.Heartbeat(site, incarnation, 0, 0, 0, steps, m.Status.ACTIVE, busy)
        send(pubs[message.topic], message)

    def tell_time() -> None:
        if runner:
            member.ask("note_site", member.task, runner.clock.time, runner.trainer.last_logs())

    def stop_clock() -> None:
        if runner:
            runner.clock.switch(Activity.WAITING, time.monotonic())

    # It comes first, since loading the user's modules may take long.
    heartbeat = HeartbeatThread(timeout, beat, tell_time)
    member.stack.callback(heartbeat.close)
    pubs |= {name: member.publisher(name) for name in m.NOTICE_TOPICS if name not in pubs}
    plan = parcels.unpack(parcel, member.ask)
    trainer, spec = plan.trainer, SiteSpec(site, pickle.loads(feed))
    trainer.join(site, GroupStore(member))
    read: Any = iter if trainer.is_loop else partial(ReadAhead, wake=member.sub.wake)
    hooks = read, member.report, stop_clock
    runner = Runner(spec, incarnation, plan.rules, trainer, *hooks, plan.monitoring)
    member.stack.callback(trainer.close)
    member.stack.callback(runner.close)
    with single_threaded(), plan.sklearn_config.applied():
        trainer.drive(_serve(runner, member, pubs, heartbeat))
    member.ask("check_out", member.task, trainer.path, runner.clock.time, trainer.last_logs())


def _serve(
    runner: Runner, member: Member, pubs: dict[str, Pub], heartbeat: HeartbeatThread
) -> Iterator[bool]:
    """The site's event loop. It yields the turns of `Trainer.drive`."""
    machine, clock, live = runner.machine, runner.clock, runner.spec.feed.live
    notices, fed_at = machine.start(), time.monotonic()
    while not runner.stopped:
        clock.switch(runner.pause, now := time.monotonic())
        notices += machine.set_supply(clock.is_short_of_data) + runner.tell_scores(now)
        while notices:  # a drift is freed as soon as it has gone
            send(pubs[notices[0].topic], notices.pop(0))
            heartbeat.spoke = True
        timeout: float | None = None
        if not runner.starved:
            fed_at = time.monotonic()
            timeout = 0 if runner.has_work else None
        elif live and machine.status is m.Status.ACTIVE:
            timeout = max(1e-3, fed_at + _IDLE_SECONDS - time.monotonic())
        if timeout is None and runner.scores_due < math.inf:
            timeout = max(1e-3, runner.scores_due - now)
        # Waiting for rows that are known to exist is part of the minibatch.
        heartbeat.busy_since = fed_at if runner.starved and not live else None
        if order := member.get(timeout):
            notices, order = runner.receive(decode(order)), None
            continue
        heartbeat.busy_since = now = time.monotonic()
        if runner.will_train:
            clock.switch(Activity.COMPUTING, now)
        if runner.will_use_trainer:
            yield runner.will_train
        notices = runner.work() if runner.has_work else []
        if live and runner.starved and time.monotonic() >= fed_at + _IDLE_SECONDS:
            notices += machine.set_status(m.Status.IDLE)
