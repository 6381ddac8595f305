"""Round trip of a small message between two worker processes: Pub/Sub and distributed.Queue."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import median
from typing import Any

from distributed import Client, LocalCluster, Queue

from benchmarks.common import show
from benchmarks.page import table
from driftsync.pubsub import Pub, Sub

PACKAGES = ("Dask", "pyzmq")
TARGET = 5.0
_MESSAGE = b"x" * 100
_WARM_UP = 10
_WORK_SECONDS = 50e-6  # of Python code between two polls of a busy receiver
_TIMEOUT = 60

# How to put, how to wait for a message, and how to poll for one (None if there is none).
_Ends = tuple[Callable[[bytes], Any], Callable[[], bytes], Callable[[], bytes | None]]


@contextmanager
def _pubsub(incoming: str, outgoing: str) -> Iterator[_Ends]:
    with Sub(incoming) as sub, Pub(outgoing) as pub:

        def poll() -> bytes | None:
            try:
                return sub.get(timeout=0)
            except TimeoutError:
                return None

        pub.wait_for_subscribers(1, timeout=_TIMEOUT)
        yield pub.put, lambda: sub.get(timeout=_TIMEOUT), poll


@contextmanager
def _queue(incoming: str, outgoing: str) -> Iterator[_Ends]:
    source, target = Queue(incoming), Queue(outgoing)
    # `batch=True` is a Queue's cheapest poll: one request, which returns whatever is there.
    yield target.put, source.get, lambda: next(iter(source.get(batch=True)), None)


_SIDES = {"pubsub": _pubsub, "queue": _queue}


def _echo(side: str, name: str, trips: int, busy: bool) -> None:
    with _SIDES[side](f"{name}/ping", f"{name}/pong") as (put, get, poll):
        for _ in range(_WARM_UP + trips):
            while (message := poll() if busy else get()) is None:
                end = time.perf_counter() + _WORK_SECONDS
                while time.perf_counter() < end:
                    pass
            put(message)


def _ping(side: str, name: str, trips: int) -> float:
    seconds = []
    with _SIDES[side](f"{name}/pong", f"{name}/ping") as (put, get, _):
        for _trip in range(_WARM_UP + trips):
            start = time.perf_counter()
            put(_MESSAGE)
            answer = get()
            seconds.append(time.perf_counter() - start)
            if answer != _MESSAGE:
                raise RuntimeError(f"{side} returned {answer!r}")
    return median(seconds[_WARM_UP:])


def _round_trip_ms(client: Client, side: str, trips: int, busy: bool) -> float:
    first, second = client.nthreads()
    name = uuid.uuid4().hex
    echo = client.submit(_echo, side, name, trips, busy, workers=[first])
    ping = client.submit(_ping, side, name, trips, workers=[second])
    return 1000 * client.gather([ping, echo])[0]


def measure(trips: int = 300, repeats: int = 5) -> dict[str, Any]:
    """Each side's median round trip over `repeats` runs, taken in turn, and their ratio."""
    result: dict[str, Any] = {"trips": trips, "repeats": repeats, "target": TARGET}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        for receiver in ("idle", "busy"):
            runs: dict[str, list[float]] = {side: [] for side in _SIDES}
            for _ in range(repeats):
                for side, times in runs.items():
                    times.append(_round_trip_ms(client, side, trips, receiver == "busy"))
            pubsub, queue = median(runs["pubsub"]), median(runs["queue"])
            result[receiver] = {
                "pubsub_ms": pubsub,
                "queue_ms": queue,
                "ratio": queue / pubsub,
                "runs_ms": runs,
            }
    return result


def markdown(figures: dict[str, Any]) -> str:
    return table(
        ["receiver", "`Pub` and `Sub`", "`distributed.Queue`", "ratio"],
        (
            [
                label,
                f"{one['pubsub_ms']:.2f} ms",
                f"{one['queue_ms']:.2f} ms",
                f"{one['ratio']:.1f}",
            ]
            for label, one in (
                ("idle", figures["idle"]),
                ("running Python code between polls", figures["busy"]),
            )
        ),
    )


if __name__ == "__main__":
    show(measure())
