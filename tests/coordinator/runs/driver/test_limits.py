"""What is not a reason to restart a site, and when restarts end."""

import logging
import pickle
import random
import signal
import socket
import struct
import subprocess
import sys
from contextlib import suppress

import pytest
import zmq

from driftsync.coordinator import RunError, attach_run, list_runs, start_run
from driftsync.pubsub import directory, wire
from tests.clusters import eventually, tasks_by_worker
from tests.coordinator.runs.driver.faults import (
    ROWS,
    SETTINGS,
    SHARE,
    assert_each_row_once,
    burns,
    commit,
    gated_sources,
    losses,
    wait_for_file,
)
from tests.learners import Witness, numbered_source
from tests.pubsub.test_sockets import Marker, address

pytestmark = pytest.mark.filterwarnings("ignore:.*lasted about one minibatch")


def test_a_site_that_keeps_killing_its_worker_ends_the_run(stage):
    calls = stage.folder / "calls"

    def deadly(start=0):
        with calls.open("a") as file:
            file.write("x")
        signal.raise_signal(signal.SIGKILL)

    run = start_run(Witness(ROWS), [deadly], max_restarts=1)
    with pytest.raises(RunError, match=r"site 0.*max_restarts"):
        run.result(timeout=60)
    assert calls.read_text() == "xx"


def test_progress_between_kills_resets_the_cap_on_restarts(stage):
    gates = {rows: stage.folder / f"gate {rows}" for rows in (40, 80)}
    run = start_run(Witness(SHARE), gated_sources(gates)[:1], max_restarts=1, **SETTINGS)
    for rows, gate in gates.items():
        commit(run, rows)
        stage.kill_worker_of("driftsync-site")
        gate.touch()
    assert_each_row_once(run)
    assert losses(run) == [(0, False)] * 2


def test_a_coordinator_that_closes_no_round_still_counts_as_a_restart(stage):
    gate = stage.folder / "gate"
    run = start_run(Witness(SHARE), gated_sources({0: gate})[:1], **SETTINGS)
    for _ in range(2):
        stage.kill_worker_of("driftsync-coordinator")
    gate.touch()
    assert_each_row_once(run)
    assert run.report.coordinator_restarts == 2


@pytest.mark.parametrize("error", [ValueError, ConnectionError])
@pytest.mark.parametrize("where", ["source", "learner"])
def test_a_users_exception_is_raised_and_not_retried(stage, where, error):
    fuse = stage.fuse()  # a second try would succeed

    def fail_in(place):
        if place == where and burns(fuse):
            raise error("the user's own")

    class Failing(Witness):
        def learn(self, batch):
            fail_in("learner")

    def source(start=0):
        fail_in("source")
        return numbered_source(0, SHARE)(start)

    run = start_run(Failing(SHARE), [source])
    with pytest.raises(RunError, match=f"site 0 failed: {error.__name__}: the user's own"):
        run.result(timeout=60)
    assert losses(run) == []


def test_a_slow_site_is_named_and_waited_for(stage, caplog):
    go_on = stage.folder / "go on"

    class Slow(Witness):
        def learn(self, batch):
            if SHARE + 100 in batch[0]:
                wait_for_file(go_on)
            super().learn(batch)

    with caplog.at_level(logging.WARNING, "driftsync"):
        run = start_run(Slow(ROWS), gated_sources({}), site_timeout=2, **SETTINGS)
        eventually(lambda: any("site 1" in message for message in caplog.messages))
    # The notice comes at the timeout. Only well past that is it clear that the site is kept.
    eventually(lambda: {s.id: s.seconds for s in list_runs()}[run.id] > 5)
    go_on.touch()
    assert_each_row_once(run)
    assert losses(run) == []
    assert not any("site 0" in message for message in caplog.messages)


TWO_RUNS = """
import itertools, sys
import numpy as np
from distributed import Client
from driftsync.coordinator import start_run
from tests.learners import Walker

client = Client(sys.argv[1])
sources = [lambda: itertools.repeat(np.ones(1))]
runs = [start_run(Walker(1), sources, detach=detach) for detach in (False, True)]
for run in runs:
    run.sync()
print(*[run.id for run in runs], flush=True)
sys.stdin.read()
"""


def test_a_killed_clients_run_frees_the_cluster_unless_it_is_detached(stage, pytestconfig):
    command = [sys.executable, "-c", TWO_RUNS, stage.client.scheduler.address]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=pytestconfig.rootpath, **pipes) as process:
        ordinary, detached = process.stdout.readline().split()
        assert ordinary in str(tasks_by_worker(stage.client))
        process.kill()
    eventually(lambda: ordinary not in str(tasks_by_worker(stage.client)))
    eventually(lambda: ordinary not in [status.id for status in list_runs()])
    run = attach_run(detached)
    run.sync()
    before = run.state()
    eventually(lambda: run.state() > before)
    run.stop()
    run.result(timeout=60)


def endpoints_of(run, client):
    def find(dask_scheduler, prefix):
        topics = directory.install(dask_scheduler)._subscribers
        ours = [entries for topic, entries in topics.items() if topic.startswith(prefix)]
        return {entry.subscription.endpoint for entries in ours for entry in entries}

    return client.run_on_scheduler(find, prefix=run.id)


def send_without_the_secret(endpoint, payload):
    with (
        zmq.Context() as context,
        context.socket(zmq.DEALER) as stranger,
        stranger.get_monitor_socket(zmq.EVENT_DISCONNECTED) as dropped,
    ):
        stranger.linger, stranger.reconnect_ivl = 0, -1
        stranger.plain_username, stranger.plain_password = b"pub", bytes(32)
        stranger.connect(endpoint)
        with suppress(zmq.Again):  # dropped already
            stranger.send(payload, zmq.DONTWAIT)
        assert dropped.poll(15_000)
        stranger.disable_monitor()


def send_until_dropped(target, data):
    # Well short of the 30 s after which ZeroMQ drops any unfinished handshake.
    with socket.create_connection(target, timeout=15) as stranger, suppress(ConnectionResetError):
        stranger.sendall(data)
        while stranger.recv(4096):
            pass


def test_strangers_on_a_runs_ports_are_dropped_unread_and_it_goes_on(stage):
    gate, unpickled = stage.folder / "gate", stage.folder / "unpickled"
    run = start_run(Witness(ROWS), gated_sources({40: gate}), **SETTINGS)
    commit(run, 80)
    endpoints = endpoints_of(run, stage.client)
    assert len(endpoints) >= 4  # two sites, the coordinator and the client
    greeting = b"\xff" + bytes(8) + b"\x7f\3\0" + b"PLAIN".ljust(52, b"\0")
    for endpoint in endpoints:
        target = address(endpoint)  # which is on loopback
        send_without_the_secret(endpoint, b"\1" + pickle.dumps(Marker(unpickled)))
        send_until_dropped(target, random.Random(0).randbytes(4096))
        send_until_dropped(target, greeting + b"\6" + struct.pack(">Q", 2 * wire.MAX_FRAME))
    gate.touch()
    assert_each_row_once(run)
    assert (losses(run), run.report.coordinator_restarts) == ([], 0)
    assert not unpickled.exists()
