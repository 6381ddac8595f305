"""What other scheduler plugins build on: `Directory.publish` and `call`."""

import asyncio
import contextlib
import threading

import pytest
from distributed import Client
from distributed.diagnostics.plugin import SchedulerPlugin

from driftsync.pubsub import Sub, directory
from driftsync.pubsub.scheduler import call

from .helpers import PATIENCE, in_thread, local_cluster, take

waiting = threading.Event()


class Plugin(SchedulerPlugin):
    def start(self, scheduler):
        self.directory = directory.install(scheduler)
        assert directory.install(scheduler) is self.directory is scheduler.plugins[directory.NAME]
        for handler in (self.count, self.echo, self.fail, self.jam, self.wait, self.unpackable):
            scheduler.handlers[f"test_{handler.__name__}"] = handler

    def count(self, n):
        for i in range(n):
            self.directory.publish("t", str(i).encode())

    async def echo(self, value):
        return value

    def fail(self):
        raise KeyError("no such run")

    def jam(self):
        raise ValueError("jammed", threading.Lock())

    async def wait(self):
        waiting.set()
        await asyncio.Event().wait()

    def unpackable(self):
        return object()


@pytest.fixture
def own_cluster():
    with local_cluster() as cluster:
        yield cluster


@pytest.fixture
def client(own_cluster):
    with contextlib.closing(Client(own_cluster.scheduler_address)) as client:  # a test may close it
        client.register_plugin(Plugin())
        yield client


def test_a_plugin_publishes_in_order(client, route):
    with Sub("t") as sub:
        call("test_count", n=5000)
        assert take(sub, 5000) == [str(i).encode() for i in range(5000)]


def test_a_call_returns_or_raises_what_its_handler_does(client):
    value = {"bytes": b"\0", "list": [1, None], 2: "op"}
    assert call("test_echo", value=value) == value
    assert client.submit(lambda: call("test_echo", value=3)).result(PATIENCE) == 3
    with pytest.raises(KeyError, match="no such run"):
        call("test_fail")
    with pytest.raises(LookupError, match="no handler 'test_missing'"):
        call("test_missing")
    with pytest.raises(TypeError, match="serialize"):
        call("test_unpackable")


def test_an_error_that_cannot_be_pickled_arrives_as_text(client):
    with pytest.raises(RuntimeError, match=r"ValueError.*jammed"):
        call("test_jam")


@pytest.mark.parametrize("closing", ["client", "scheduler"])
def test_a_long_call_blocks_no_other_and_ends_with_the_connection(own_cluster, client, closing):
    waiting.clear()
    calling = in_thread(lambda: call("test_wait", client=client))
    assert waiting.wait(PATIENCE)
    assert call("test_echo", value=1) == 1
    client.close() if closing == "client" else own_cluster.close()
    assert isinstance(calling.exception(PATIENCE), ConnectionError)
