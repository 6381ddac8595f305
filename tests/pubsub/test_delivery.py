"""What is put arrives once and in order, on each route and each kind of cluster."""

import dask
import numpy as np
import pytest
from distributed import Client, Security, get_worker

from driftsync.pubsub import Pub, Sub, wire

from .helpers import PATIENCE, blocked_put, in_thread, link_of, local_cluster, routes, take, until


@pytest.fixture(scope="module", params=["processes", "threads", "tls"])
def any_cluster(request):
    if request.param == "processes":
        yield request.getfixturevalue("cluster")
        return
    options = {"protocol": "inproc://", "host": None}
    if request.param == "tls":
        options = {"protocol": "tls://", "security": Security.temporary()}
    with local_cluster(n_workers=2, **options) as cluster:
        yield cluster


def pass_on(source, target):
    with Pub(target) as pub:
        pub.wait_for_subscribers(1, PATIENCE)
        with Sub(source) as sub:
            while (message := sub.get(PATIENCE)) is not None:
                pub.put(message)
        return routes(pub)


@pytest.fixture
def any_client(any_cluster, route):
    def set_route(route):
        dask.config.set({"driftsync.pubsub.route": route})

    with Client(any_cluster) as client:
        client.run(set_route, route)
        yield client
        client.run(set_route, "auto")


def test_messages_cross_clients_and_tasks_in_order(any_client, route):
    client = any_client
    with Sub("c") as sub, Pub("a") as pub:
        tasks = [
            client.submit(pass_on, *ends, workers=[worker], pure=False)
            for ends, worker in zip(["ab", "bc"], client.nthreads(), strict=True)
        ]
        pub.wait_for_subscribers(1, PATIENCE)
        messages = [*range(300), b"", b"raw", bytearray(b"kept"), {"a": (1, [2])}, b"x" * 10**6]
        for message in messages:
            pub.put(message)
        got = take(sub, len(messages))
        assert got == messages
        assert list(map(type, got)) == list(map(type, messages))
        assert routes(pub) == [route]
        pub.put(None)
        assert tasks[0].result(PATIENCE) == [route]
        with Pub("b") as stop:
            stop.put(None)
        assert tasks[1].result(PATIENCE) == [route]
        with pytest.raises(TimeoutError):
            sub.get(0)


def test_a_put_right_after_sub_returns_reaches_it_once(cluster, route):
    with Client(cluster) as one, Client(cluster) as other, Pub("t", client=one) as pub:
        for i in range(30):
            with Sub("t", client=other) as sub:
                pub.put(i)
                pub.put("end")
                assert take(sub, 2) == [i, "end"]


def test_order_holds_across_topics(client, route):
    with Sub(["a", "b", "a"]) as sub, Pub("a") as a, Pub("b") as b, Pub("c") as c:
        for i in range(600):
            (a, b, c)[i % 3].put(i)
        assert take(sub, 400) == [i for i in range(600) if i % 3 < 2]


@pytest.mark.parametrize("close", [True, False])
def test_order_holds_from_one_pub_to_the_next(cluster, route, close):
    with Client(cluster) as one, Client(cluster) as other, Sub("t", client=other) as sub:
        for start in range(0, 100, 10):
            pub = Pub("t", client=one)
            for i in range(start, start + 10):
                pub.put(i)
            if close:
                pub.close()
            del pub
        assert take(sub, 100) == list(range(100))


def test_threads_that_share_a_link_keep_their_own_order(client, route):
    def publish(name):
        with Pub("t", client=client) as pub:
            for i in range(1500):
                pub.put((name, i))

    with Sub("t") as sub:
        threads = [in_thread(publish, name) for name in "abcd"]
        got = take(sub, 6000)
        for name, thread in zip("abcd", threads, strict=True):
            thread.result(PATIENCE)
            assert [i for sender, i in got if sender == name] == list(range(1500))


def test_a_message_is_sent_as_it_was_at_put(client, route):
    with Sub("t") as sub, Pub("t") as pub:
        array = np.zeros(500_000)
        pub.put(array)
        array += 1
        pub.put(array, copy=False)
        assert [got.sum() for got in take(sub, 2)] == [0, 500_000]


def test_a_message_larger_than_a_frame_arrives_whole(client):
    message = bytes(range(256)) * (wire.MAX_FRAME // 256 + 1)
    with Sub("t") as sub, Pub("t") as pub:
        pub.put(message)
        assert sub.get(PATIENCE) == message
        assert pub.bytes_sent == sub.bytes_received == wire.frame_size(len(message))


def test_a_helper_thread_of_a_task_publishes_and_what_it_put_outlives_it(client, route):
    def publish(worker):
        with Pub("t", worker=worker) as pub:
            for i in range(20):
                pub.put(bytes([i]) * 10**6)

    with Sub("t") as sub:
        client.submit(lambda: in_thread(publish, get_worker()).result()).result(PATIENCE)
        assert [message[0] for message in take(sub, 20)] == list(range(20))


def test_what_was_put_survives_the_closing_of_its_client(cluster, client, route):
    with Sub("t") as sub:
        with Client(cluster) as other:
            pub = Pub("t", client=other)
            for i in range(500):
                pub.put(i)
        assert take(sub, 500) == list(range(500))


def test_bytes_are_counted_once_per_receiver(client, route):
    with Sub("t") as one, Sub("t") as other, Pub("t") as pub:
        pub.put(b"x" * 1000)
        assert take(one, 1) == take(other, 1)
        assert pub.bytes_sent == 2 * one.bytes_received == 2 * other.bytes_received > 2000


@pytest.mark.parametrize(("size", "bound"), [(1, 4096), (2**24, 8)])
def test_a_slow_subscriber_slows_the_publisher(client, route, size, bound):
    sent = []

    def publish(pub):
        for i in range(bound + 2):
            pub.put(bytes([i % 256]) * size)
            sent.append(i)

    with Sub("t") as sub, Pub("t") as pub:
        publishing = in_thread(publish, pub)
        until(lambda: not link_of(pub).has_room(pub._sender))
        assert len(sent) == bound
        assert all(sub.get(PATIENCE)[0] == i % 256 for i in range(bound + 2))
        publishing.result(PATIENCE)


def test_closing_a_full_subscriber_frees_the_publisher(client, route):
    with Sub("t") as sub, Pub("t") as pub:
        publishing = blocked_put(pub)
        sub.close()
        publishing.result(PATIENCE)
        assert pub.subscribers == {}


def test_a_lossy_subscriber_drops_its_oldest_and_counts_them(client, route):
    with Sub("t", lossy=True) as sub:
        with Pub("t") as pub:
            for i in range(12_000):
                pub.put(i)
        assert sub.dropped == 12_000 - 4096
        assert take(sub, 4096) == list(range(sub.dropped, 12_000))
