"""What only a real cluster shows."""

import itertools
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from distributed import Client, get_worker

from driftsync.coordinator import ClusterError, RunError, list_runs, pinned, start_run
from driftsync.pubsub import Pub, Sub
from tests.clusters import eventually, local_cluster, signal_beside_the_main_thread
from tests.coordinator.runs.base.test_runs import on_shares
from tests.learners import Tally, Walker, Witness, numbered_shares, numbered_source

pytestmark = pytest.mark.filterwarnings("ignore:.*lasted about one minibatch")


def endless(size=1):
    return lambda: itertools.repeat(np.ones(size))


def held(client):
    """What the scheduler, the workers and this process hold."""

    def in_process():
        me = psutil.Process()
        threads = [t.name for t in threading.enumerate() if t.name.startswith("driftsync")]
        zeromq = [
            name
            for thread in os.listdir("/proc/self/task")
            if (name := _thread_name(thread)).startswith("ZMQ")
        ]
        ports = [c.laddr.port for c in me.net_connections() if c.status == psutil.CONN_LISTEN]
        return threads, zeromq, sorted(ports)

    def _thread_name(thread):
        try:
            with open(f"/proc/self/task/{thread}/comm") as file:
                return file.read()
        except OSError:  # it has just ended
            return ""

    scheduler = client.cluster.scheduler
    return {
        "tasks": list(scheduler.tasks),
        "running": client.run(lambda dask_worker: list(dask_worker.active_keys)),
        "runs": [run.id for run in list_runs(client) if not run.detached],
        "topics": scheduler.plugins["driftsync-pubsub"].topics(),
        "workers": client.run(in_process),
        "client": in_process(),
    }


@pytest.mark.parametrize("ending", ["finished", "failed", "closed"])
def test_nothing_outlives_a_run(client, ending):
    start_run(Walker(1), [list], client=client).result()  # installs the plugins
    eventually(lambda: not any(held(client)[key] for key in ("tasks", "topics", "runs")))
    eventually(lambda: not any(t or z for t, z, _ in held(client)["workers"].values()))
    before = held(client)
    if ending == "finished":
        on_shares(
            Tally(80_000), numbered_shares([40_000] * 2), client, "dask", sync="once"
        ).result()
    else:
        with start_run(Walker(1), [endless(), endless(1 + (ending == "failed"))]) as run:
            if ending == "closed":
                next(run.rounds())
                assert held(client) != before
            else:
                with pytest.raises(RunError):
                    run.result()
    eventually(lambda: held(client) == before, seconds=10)


def test_two_runs_with_more_sites_than_threads_share_a_cluster(client):
    runs = [
        start_run(Witness(40 * k), [numbered_source(40 * i, 40 * i + 40) for i in range(k)])
        for k in (5, 7)
    ]
    for run in runs:
        assert (run.result().counts() == 1).all()


def test_a_blocked_source_holds_up_neither_rounds_nor_the_end(client):
    def quiet():
        with Sub("wake") as sub:
            sub.get()
        yield from ()

    with Pub("wake") as wake:
        run = start_run(Witness(100), [numbered_source(0, 100), quiet], max_round_seconds=0.1)
        next(summary for summary in run.rounds() if summary.rows == 100)
        run.stop()
        assert (run.result().counts() == 1).all()
        wake.wait_for_subscribers(1, timeout=10)
        wake.put(None)


def test_a_failing_source_leaves_the_model_so_far(client):
    def source():
        yield from numbered_source(0, 100)()
        raise ValueError("the line went dead")

    run = start_run(Witness(100), [source], sync="once")
    with pytest.raises(ValueError, match="the line went dead"):
        run.result()
    assert (run.model().counts() == 1).all()


def test_anyone_can_listen_to_the_results_topic(client):
    def source(start=0):  # it can replay, so no round waits for its 16 MB to be committed
        return itertools.repeat(np.ones(1))

    with start_run(Walker(2_100_000), [source], sync="periodic", publish_estimate=True) as run:
        with Sub(f"{run.id}/results") as sub:
            first, second = sub.get(timeout=30), sub.get(timeout=30)
            # This listener now reads nothing, and far more summaries pass than its queue holds.
            next(summary for summary in run.rounds() if summary.round > second.round + 25)
            eventually(lambda: sub.get(timeout=30) and sub.dropped)
        assert (second.round, second.sites) == (first.round + 1, 1)


def test_sites_run_where_they_are_told_to(client):
    def name():
        yield np.eye(2)[get_worker().name]

    def used(sources, **settings):
        return start_run(Walker(2), sources, **settings).result().state.nonzero()[0].tolist()

    assert used([name] * 2, workers=1) == [1]
    assert used([pinned(name, 0)] * 2) == [0]
    assert used([name] * 2) == [0, 1]
    with pytest.raises(ClusterError, match="'elsewhere'"):
        start_run(Walker(2), [pinned(name, "elsewhere")])


def test_a_source_that_cannot_be_pickled_is_refused(client):
    lock = threading.Lock()
    with pytest.raises(TypeError, match="the source of site 0 can't be pickled"):
        start_run(Walker(1), [lambda: [lock]])


def test_a_threaded_cluster_runs_sites_within_its_resources():
    with (
        local_cluster(processes=False, protocol="tcp", resources={"slot": 1}) as cluster,
        Client(cluster),
    ):
        sources = [numbered_source(0, 50), numbered_source(50, 100)]
        run = start_run(Witness(100), sources, resources={"slot": 1})
        assert (run.result().counts() == 1).all()
        with pytest.raises(ClusterError, match="too few for 3 sites"):
            start_run(Witness(100), [*sources, list], resources={"slot": 1})
        with start_run(Walker(1), [endless()], resources={"slot": 1}):
            start_run(Witness(50), sources[:1], resources={"slot": 1}).result(timeout=30)


def test_closing_the_client_ends_the_run(cluster):
    with Client(cluster) as client:
        run = start_run(Walker(1), [endless()] * 2, client=client)
        next(run.rounds())
    with pytest.raises(RunError):
        run.result(timeout=30)
    with Client(cluster) as client:
        eventually(lambda: not any(held(client)["running"].values()))


@pytest.mark.parametrize("method", ["result", "rounds"])
def test_ctrl_c_ends_a_wait_whichever_thread_takes_the_signal(client, method):
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with start_run(Walker(1), n_sites=1) as run, ThreadPoolExecutor(1) as pool:
            pool.submit(signal_beside_the_main_thread, signal.SIGUSR1, waiting_in=method)
            with pytest.raises(KeyboardInterrupt):
                list(getattr(run, method)())
    finally:
        signal.signal(signal.SIGUSR1, before)
