"""A site as a Dask task."""

from __future__ import annotations

import pickle
import time
from contextlib import ExitStack
from functools import partial

from distributed import secede

from ...protocol import messages as m
from ...protocol import wire
from ...pubsub import Pub, Sub
from .contact import ask, failing_the_run, report_failure, topic
from .read_ahead import ReadAhead
from .runner import Runner
from .threads import single_threaded

#: A live feed that has had nothing for this long is idle, and isn't waited for.
_IDLE_SECONDS = 0.05


def run_site(run_id: str, site: int, spec: bytes) -> None:
    secede()
    names = (*m.BROADCAST_TOPICS, m.personal_topic(site))
    # Listening comes first: a run that is still on at the check-in can then not end unheard.
    with Sub([topic(run_id, name) for name in names]) as sub:
        if not (welcome := ask("check_in", run_id, site=site)):
            return
        incarnation = welcome["incarnation"]
        with failing_the_run(run_id, site, incarnation), ExitStack() as stack:
            blueprint = pickle.loads(welcome["blueprint"])
            read = partial(ReadAhead, wake=sub.wake)
            report = partial(report_failure, run_id, site, incarnation)
            runner = Runner(
                pickle.loads(spec), incarnation, blueprint.rules, blueprint.trainer, read, report
            )
            stack.callback(runner.close)
            stack.enter_context(single_threaded())
            pubs = {name: stack.enter_context(Pub(topic(run_id, name))) for name in m.NOTICE_TOPICS}
            _serve(runner, sub, pubs)
            ask("check_out", run_id, path=runner.trainer.path)


def _serve(runner: Runner, sub: Sub, pubs: dict[str, Pub]) -> None:
    machine, live = runner.machine, runner.spec.feed.live
    notices, fed_at = machine.start(), time.monotonic()
    while not runner.stopped:
        for notice in notices:
            pubs[notice.topic].put(wire.encode(notice))
        timeout: float | None = None
        if not runner.starved:
            fed_at = time.monotonic()
            timeout = 0 if runner.has_work else None
        elif live and machine.status is m.Status.ACTIVE:
            timeout = max(1e-3, fed_at + _IDLE_SECONDS - time.monotonic())
        try:
            order = sub.get(timeout)
        except TimeoutError:
            notices = runner.work() if runner.has_work else []
            if live and runner.starved and time.monotonic() >= fed_at + _IDLE_SECONDS:
                notices += machine.set_status(m.Status.IDLE)
        else:
            notices = runner.receive(wire.decode(order))
