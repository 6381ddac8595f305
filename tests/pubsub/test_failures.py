"""Peers that close, die or freeze."""

import contextlib
import os
import subprocess
import sys

import dask
import psutil
import pytest
from distributed import Client, get_worker

from driftsync.pubsub import Pub, Sub

from .helpers import (
    PATIENCE,
    blocked_get,
    blocked_put,
    local_cluster,
    take,
    topics,
    until,
)

PEER = """
import sys
from distributed import Client
from driftsync.pubsub import Pub, Sub

client = Client(sys.argv[1])
pub, sub, lossy = Pub("from-peer"), Sub("to-peer"), Sub("lossy", lossy=True)
print("ready", flush=True)
sys.stdin.readline()
got = 1
while lossy.get(30) != "last":
    got += 1
for message in (sub.get(30), got, lossy.dropped):
    pub.put(message)
"""

SCHEDULER_WITHOUT_DRIFTSYNC = """
import asyncio, sys
from distributed import Scheduler

async def main():
    async with Scheduler(host="127.0.0.1", dashboard_address=None) as scheduler:
        print(scheduler.address, flush=True)
        await scheduler.finished()

sys.modules["driftsync"] = None
asyncio.run(main())
"""


@contextlib.contextmanager
def python(*arguments):
    """A process, and the first line that it prints."""
    command = [sys.executable, "-c", *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield process, process.stdout.readline().decode().strip()
        finally:
            process.kill()


def freeze(process):
    frozen = psutil.Process(process.pid)
    frozen.suspend()
    until(lambda: frozen.status() == psutil.STATUS_STOPPED)
    return frozen


def test_a_frozen_peer_hangs_nothing_and_loses_nothing(cluster, client, route):
    with (
        python(PEER, cluster.scheduler_address) as (process, _),
        Sub("from-peer") as sub,
        dask.config.set({"driftsync.pubsub.timeout": "1s"}),
        Pub("to-peer") as pub,
        Pub("lossy") as lossy,
    ):
        frozen = freeze(process)
        Sub("from-peer").close()
        pub.put("kept")
        for i in range(10_000):
            lossy.put(i)
        lossy.put("last")
        pub.close()
        frozen.resume()
        process.stdin.close()
        # The peer exits without closing its Pub.
        kept, got, dropped = take(sub, 3)
        assert (kept, got + dropped) == ("kept", 10_001)
        assert dropped > 0


def test_a_killed_subscriber_frees_the_publisher_and_leaves_no_topic(cluster, client, route):
    with python(PEER, cluster.scheduler_address) as (process, _), Pub("to-peer") as pub:
        publishing = blocked_put(pub)
        process.kill()
        publishing.result(PATIENCE)
        assert pub.subscribers == {}
        until(lambda: topics(client) == ["to-peer"])


def test_a_subscriber_frozen_before_the_handshake_is_served_by_the_relay(cluster, client):
    with python(PEER, cluster.scheduler_address) as (process, _), Sub("from-peer") as sub:
        frozen = freeze(process)
        with dask.config.set({"driftsync.pubsub.timeout": "300ms"}):
            pub, lossy = Pub("to-peer"), Pub("lossy")
        with pub, lossy:
            pub.put("kept")
            lossy.put("last")
            until(lambda: list(pub.subscribers.values()) == [{"route": "relay"}])
            frozen.resume()
            process.stdin.close()
            assert take(sub, 3) == ["kept", 1, 0]


def test_a_frozen_worker_that_the_scheduler_removes_frees_the_publisher():
    def subscribe():
        get_worker().unread = Sub("t")
        return os.getpid()

    with local_cluster(processes=True) as cluster, Client(cluster) as client, Pub("t") as pub:
        frozen = freeze(psutil.Process(client.submit(subscribe).result(PATIENCE)))
        try:
            publishing = blocked_put(pub)
            (worker,) = client.nthreads()
            cluster.sync(cluster.scheduler.remove_worker, worker, stimulus_id="frozen")
            publishing.result(PATIENCE)
            assert pub.subscribers == {}
        finally:
            frozen.resume()


@pytest.mark.parametrize("closing", ["client", "scheduler"])
def test_a_blocked_get_raises_when_the_cluster_goes(closing):
    with (
        local_cluster(n_workers=0) as cluster,
        contextlib.closing(Client(cluster.scheduler_address)) as client,
    ):
        sub, pub = Sub("t"), Pub("t")
        waiting = blocked_get(sub)
        client.close() if closing == "client" else cluster.close()
        assert isinstance(waiting.exception(PATIENCE), ConnectionError)
        with pytest.raises(ConnectionError):
            pub.put(1)
        with pytest.raises(ConnectionError):
            pub.wait_for_subscribers(5)
        sub.close()
        pub.close()
    with pytest.raises(ConnectionError, match="client is closed"):
        Sub("t", client=client)


def test_a_blocked_get_raises_when_its_worker_closes():
    with local_cluster() as cluster, Client(cluster) as client:
        sub = Sub("t", worker=cluster.workers[0])
        assert client.submit(lambda: get_worker().address).result() == sub.worker.address
        waiting = blocked_get(sub)
        cluster.sync(sub.worker.close)
        with pytest.raises(ConnectionError, match="worker is clos"):
            waiting.result(PATIENCE)
        until(lambda: topics(client) == [])


def test_a_scheduler_without_driftsync_says_what_to_install():
    with (
        python(SCHEDULER_WITHOUT_DRIFTSYNC) as (_, address),
        Client(address),
        pytest.raises(ConnectionError, match="install driftsync in the scheduler's"),
    ):
        Pub("t")
