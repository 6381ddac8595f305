import threading
import time
from concurrent.futures import Future

from distributed import LocalCluster

from driftsync.pubsub import directory

PATIENCE = 30


def local_cluster(**options):
    defaults = {"n_workers": 1, "processes": False, "protocol": "tcp://", "host": "127.0.0.1"}
    return LocalCluster(
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        **defaults | options,
    )


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)


def in_thread(function, *arguments):
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def blocked_get(sub):
    """The future of a `get` that is known to be waiting."""
    future = in_thread(sub.get)
    until(lambda: sub._inbox._polling)
    return future


def link_of(pub):
    (link,) = pub._session.publishing.links(pub.name)
    return link


def blocked_put(pub):
    """The future of a thread that has filled the queue of the only subscriber, and waits."""
    future = in_thread(lambda: [pub.put(b"") for _ in range(5000)])
    until(lambda: not link_of(pub).has_room(pub._sender))
    return future


def take(sub, n):
    return [sub.get(PATIENCE) for _ in range(n)]


def routes(pub):
    return [subscriber["route"] for subscriber in pub.subscribers.values()]


def topics(client):
    return client.run_on_scheduler(
        lambda dask_scheduler: directory.install(dask_scheduler).topics()
    )
