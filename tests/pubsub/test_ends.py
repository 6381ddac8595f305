"""The interface of Pub and Sub, with that of the classes that Dask removed."""

import asyncio
import pickle
import threading
from datetime import timedelta

import dask
import psutil
import pytest
from distributed import Client, Scheduler, Worker

from driftsync.pubsub import Pub, Sub

from .helpers import PATIENCE, blocked_get, take, topics, until


@pytest.mark.parametrize("timeout", [0, -1, 0.01, "10ms", timedelta(milliseconds=10)])
def test_get_times_out(client, timeout):
    with Sub("t") as sub, pytest.raises(TimeoutError):
        sub.get(timeout=timeout)


def test_waiting_for_subscribers_says_how_many_came(client):
    with Pub("t") as pub, Sub("t"), pytest.raises(TimeoutError, match="1 of 2 subscribers"):
        pub.wait_for_subscribers(2, timeout="10ms")


def test_a_tuple_or_a_number_names_one_topic(client):
    with Sub(("a", 1)) as sub, Pub(("a", 1)) as pub, Pub("a") as text, Pub(1) as number:
        assert (len(pub.subscribers), text.subscribers, number.subscribers) == (1, {}, {})
        assert (sub.name, repr(text)) == (("a", 1), "<Pub: a>")
        assert (sub.client, sub.worker) == (client, None)


def test_bad_arguments_are_named(client):
    with pytest.raises(TypeError, match="a topic's name"):
        Pub(["a", "b"])
    with pytest.raises(ValueError, match="at least one topic"):
        Sub([])
    with pytest.raises(TypeError, match="worker= takes a Worker"):
        Sub("t", client)


@pytest.mark.parametrize(
    ("key", "value"), [("route", "fast"), ("ports", "9:1"), ("ports", "x"), ("timeout", "soon")]
)
def test_bad_configuration_is_named(client, key, value):
    name = f"driftsync.pubsub.{key}"
    with dask.config.set({name: value}), pytest.raises(ValueError, match=name):
        Sub("t")


def test_a_message_that_cannot_be_pickled_fails_alone(client):
    with Sub("t") as sub, Pub("t") as pub:
        with pytest.raises(TypeError, match="pickle"):
            pub.put(threading.Lock())
        pub.put(lambda: 7)
        assert sub.get(PATIENCE)() == 7


def test_wake_ends_the_current_get_or_else_the_next(client, route):
    with Sub("t") as sub, Pub("t") as pub:
        waiting = blocked_get(sub)
        sub.wake()
        assert "woken" in str(waiting.exception(PATIENCE))
        sub.wake()
        with pytest.raises(TimeoutError, match="in time"):
            sub.get(0)
        with pytest.raises(TimeoutError, match="woken"):
            sub.get()
        waiting = blocked_get(sub)
        pub.put(1)
        assert waiting.result(PATIENCE) == 1
    sub.wake()


def test_close_ends_a_blocked_get_and_iteration(client, route):
    sub, pub = Sub("t"), Pub("t")
    waiting = blocked_get(sub)
    sub.close()
    assert isinstance(waiting.exception(PATIENCE), ConnectionError)
    assert list(sub) == []
    pub.close()
    pub.close()
    with pytest.raises(ConnectionError, match="<Pub: t> is closed"):
        pub.put(1)


def test_ends_can_be_passed_to_tasks(client):
    def double(sub, pub):
        with sub, pub:
            pub.put(2 * next(sub))

    with Sub("in") as original, Pub("in") as pub, Sub("out") as sub, Pub("out") as answers:
        task = client.submit(double, original, answers)
        pub.wait_for_subscribers(2, PATIENCE)
        pub.put(21)
        assert (sub.get(PATIENCE), original.get(PATIENCE)) == (42, 21)
        task.result(PATIENCE)
        unused = pickle.loads(pickle.dumps(original))
        until(lambda: len(pub.subscribers) == 1)
        unused.close()


def session_threads():
    return [thread for thread in threading.enumerate() if thread.name == "driftsync-pubsub"]


@pytest.mark.parametrize("close", [True, False])
def test_no_thread_socket_or_topic_outlives_the_last_end(client, route, close):
    until(lambda: not session_threads() and topics(client) == [])
    process = psutil.Process()
    descriptors, threads = process.num_fds(), process.num_threads()
    sub, pub = Sub(["a", "b"]), Pub("a")
    pub.put(b"x" * 10**6)
    take(sub, 1)
    assert topics(client) == ["a", "b"]
    if close:
        sub.close()
        pub.close()
        assert not session_threads()
    else:
        del sub, pub
    until(lambda: topics(client) == [])
    until(lambda: process.num_fds() <= descriptors and process.num_threads() <= threads)


def on_one_loop(scenario):
    async def main():
        async with (
            Scheduler(host="127.0.0.1", dashboard_address="127.0.0.1:0") as scheduler,
            Worker(scheduler.address, host="127.0.0.1", dashboard_address=None) as worker,
            asyncio.timeout(PATIENCE),
        ):
            client = await Client(scheduler.address, asynchronous=True)  # a scenario may close it
            try:
                await scenario(client, worker)
            finally:
                await client.close()

    asyncio.run(main())


def test_an_asynchronous_client_needs_no_waiting_between_its_own_ends(route):
    async def scenario(client, worker):
        sub, pub = Sub("t"), Pub("t")
        for i in range(4):
            pub.put(i)
        pub.close()
        assert [await sub.get(), await sub.get("5s"), await sub.__anext__()] == [0, 1, 2]
        async for message in sub:
            assert message == 3
            for timeout in (0, "10ms"):
                with pytest.raises(TimeoutError):
                    await sub.get(timeout)
            sub.close()

    on_one_loop(scenario)


def test_coroutines_of_a_worker_and_a_client_talk(route):
    async def echo():
        async with Pub("out") as pub, Sub("in") as sub:
            await pub.put(await sub.get())

    async def scenario(client, worker):
        sub = await Sub("out")
        task = client.submit(echo)
        async with Pub("in", worker=worker) as pub:
            await pub.wait_for_subscribers(1)
            pub.put("hello")
        assert await sub.get() == "hello"
        await task
        waiting = asyncio.ensure_future(sub.get())
        await client.close()
        with pytest.raises(ConnectionError, match="client"):
            await waiting

    on_one_loop(scenario)
