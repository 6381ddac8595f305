"""Runs on clusters that scale, and whose workers retire, pause, restart or are shared."""

import logging
import os
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask
import numpy as np
import psutil
import pytest
from distributed import Client, Event, Worker, get_client
from distributed.core import Status

from driftsync.cluster import checks, demand, worker_pool
from driftsync.coordinator import RunError, start_run
from driftsync.coordinator.runs.driver import group
from driftsync.coordinator.runs.driver.coordinator_task import _CoordinatorLoop
from tests.clusters import Daemons, cluster_for_kills, eventually, free_port, local_cluster
from tests.coordinator.runs.driver.faults import (
    ROWS,
    SETTINGS,
    SHARE,
    assert_each_row_once,
    burns,
    commit,
    gated_source,
    gated_sources,
    losses,
)
from tests.learners import Witness, numbered_source

pytestmark = pytest.mark.filterwarnings("ignore:.*lasted about one minibatch")

THREADED = {"processes": False, "protocol": "tcp"}


def sites_by_worker(client, run):
    """How many of the run's sites Dask has on each worker that has any."""
    counts = {
        worker: sum(str(key).startswith(f"driftsync-site-{run.id}") for key in keys)
        for worker, keys in client.processing().items()
    }
    return +Counter(counts)


def four_sources(gate):
    return [gated_source(site, {40: gate}) for site in range(4)]


class Logging(Witness):
    """Notes each row in a file as it trains on it, whether or not that ever reaches E."""

    def __init__(self, rows, file):
        super().__init__(rows)
        self.file = file

    def learn(self, batch):
        super().learn(batch)
        with self.file.open("a") as file:
            print(*batch[0][:, 0].astype(int), file=file)


@pytest.mark.parametrize("how", ["retired", "lifetime", "scaled down"])
def test_a_leaving_workers_tasks_hand_over_their_work_and_no_restart_is_counted(tmp_path, how):
    gate, log = tmp_path / "gate", tmp_path / "log"
    log.touch()
    with local_cluster(1, **THREADED) as cluster, Client(cluster) as client:
        ((name, first),) = cluster.workers.items()
        # With one round for the whole run, only a handover can save what was learnt.
        settings = SETTINGS | {"sync": "once", "max_restarts": 0}
        run = start_run(Logging(ROWS, log), gated_sources({40: gate}), **settings)
        eventually(lambda: len(log.read_text().split()) == 80)
        cluster.scale(2)
        client.wait_for_workers(2)
        if how == "retired":
            client.retire_workers([first.address])
        elif how == "scaled down":
            cluster.sync(cluster.scale_down, [name])
        else:
            cluster.sync(first.close_gracefully, reason="worker-lifetime-reached")
        gate.touch()
        assert_each_row_once(run)
        assert sorted(map(int, log.read_text().split())) == list(range(ROWS))
        assert (losses(run), run.report.coordinator_restarts) == ([], 0)
        actions = Counter(event["action"] for _, event in client.get_events("driftsync"))
        assert (actions["driftsync-handover"], actions["driftsync-restart"]) == (3, 0)


def test_a_lifetime_that_ends_with_data_that_dask_cannot_move_costs_no_restart(tmp_path):
    with local_cluster(1, **THREADED) as cluster, Client(cluster) as client:
        stranded, gate = client.submit(int), tmp_path / "gate"
        run = start_run(Witness(ROWS), gated_sources({40: gate}), max_restarts=0, **SETTINGS)
        commit(run, 80)
        assert stranded.result() == 0
        # Dask closes it twice, and the second close can keep the first waiting until its timeout.
        worker = cluster.workers[0]
        worker.close = partial(worker.close, timeout=2)
        cluster.sync(worker.close_gracefully, reason="worker-lifetime-reached")
        cluster.scale(2)
        gate.touch()
        assert_each_row_once(run)
        assert (losses(run), run.report.coordinator_restarts) == ([], 0)


def test_a_run_that_is_started_in_a_task_gets_that_tasks_thread():
    def train():
        with start_run(Witness(SHARE), [numbered_source(0, SHARE)], client=get_client()) as run:
            return run.result(timeout=20).counts().sum()

    with local_cluster(1) as cluster, Client(cluster) as client:
        assert client.submit(train).result() == SHARE


def test_a_worker_that_is_shut_down_costs_no_restart(tmp_path):
    with cluster_for_kills(2) as cluster, Client(cluster) as client:
        gate = tmp_path / "gate"
        run = start_run(Witness(ROWS), gated_sources({40: gate}), max_restarts=0, **SETTINGS)
        commit(run, 80)
        cluster.sync(cluster.workers[0].close)  # as its nanny does on SIGTERM
        eventually(lambda: len(client.nthreads()) == 1)
        gate.touch()
        assert_each_row_once(run)
        assert (losses(run), run.report.coordinator_restarts) == ([], 0)


@pytest.mark.parametrize("by_address", [False, True])
def test_an_adaptive_cluster_gives_a_run_its_workers_until_it_ends(tmp_path, caplog, by_address):
    with local_cluster(0, **THREADED) as cluster:
        adaptive = cluster.adapt(maximum=2 + (not by_address), interval="20ms", wait_count=1)
        gate, where = tmp_path / "gate", cluster.scheduler_address if by_address else cluster
        with Client(where) as client, caplog.at_level(logging.WARNING, "driftsync"):
            run = start_run(Witness(ROWS), gated_sources({40: gate}), max_restarts=0, **SETTINGS)
            assert "asked the adaptive cluster for 2 workers" in caplog.text
            commit(run, 80)
            used = sites_by_worker(client, run)
            assert list(used.values()) == [1, 1]
            for _ in range(5):
                cluster.sync(adaptive.adapt)
            assert client.nthreads().keys() == used.keys()
            gate.touch()
            assert_each_row_once(run)
            eventually(lambda: not client.nthreads())
            adaptive.stop()


def test_an_adaptive_cluster_that_gives_no_worker_is_not_awaited_for_ever():
    with local_cluster(0, **THREADED) as cluster, Client(cluster):
        cluster.adapt(maximum=0, interval="20ms")
        with (
            dask.config.set({"distributed.scheduler.no-workers-timeout": "300ms"}),
            pytest.raises(RuntimeError, match="got no worker in 0 s: check the adaptive"),
        ):
            start_run(Witness(ROWS), gated_sources({}))


def test_a_job_that_an_adaptive_cluster_has_no_room_for_at_its_maximum_is_refused():
    with local_cluster(0, resources={"GPU": 1}, **THREADED) as cluster, Client(cluster):
        cluster.adapt(maximum=1, interval="20ms")
        with pytest.raises(RuntimeError, match="too few for 2 sites"):
            start_run(Witness(ROWS), gated_sources({}), resources={"GPU": 1})


def test_workers_that_an_adaptive_cluster_did_not_give_are_not_awaited_again(monkeypatch, caplog):
    for module in checks, demand:
        monkeypatch.setattr(module, "STRAGGLER_SECONDS", 0.3)
    with local_cluster(1, **THREADED) as cluster, Client(cluster.scheduler_address) as client:
        checks.check_scheduler(client)
        cluster.sync(cluster.adapt(minimum=1, maximum=1).adapt)
        for _ in range(2):
            assert_each_row_once(start_run(Witness(ROWS), gated_sources({}), **SETTINGS))
        assert caplog.text.count("asked the adaptive cluster for 2 workers") == 1


def test_a_worker_that_the_scheduler_cannot_reach_is_passed_over(tmp_path, monkeypatch):
    monkeypatch.setattr(worker_pool, "_ANSWER_SECONDS", 0.2)
    with local_cluster(2, **THREADED) as cluster, Client(cluster) as client:
        run = start_run(Witness(ROWS), gated_sources({40: tmp_path / "gate"}), **SETTINGS)
        commit(run, 80)
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        options["contact_address"] = f"tcp://127.0.0.1:{free_port()}"
        cluster.worker_spec["unreachable"] = {"cls": Worker, "options": options}
        cluster.scale(3)
        client.wait_for_workers(3)
        cluster.sync(cluster.workers[0].close)
        (tmp_path / "gate").touch()
        assert_each_row_once(run)


def test_a_coordinator_that_hangs_on_a_live_worker_is_replaced(tmp_path, monkeypatch):
    def listen(self, timeout, real=_CoordinatorLoop._listen):
        if self._machine.epoch == 1 and self._machine.round > 1:
            ended.wait()
        real(self, timeout)

    ended = threading.Event()
    monkeypatch.setattr(_CoordinatorLoop, "_listen", listen)
    monkeypatch.setattr(group, "LONGEST_COMMIT_PAUSE", 0.0)
    with local_cluster(2, **THREADED) as cluster, Client(cluster):
        try:
            run = start_run(Witness(ROWS), gated_sources({}), site_timeout=2, sync="periodic")
            assert_each_row_once(run)
        finally:
            ended.set()
    assert run.report.coordinator_restarts >= 1


def test_sites_spread_out_again_once_a_dead_worker_is_replaced(tmp_path):
    with cluster_for_kills(2) as cluster, Client(cluster) as client:
        gate = tmp_path / "gate"
        run = start_run(Witness(4 * SHARE), four_sources(gate), **SETTINGS)
        commit(run, 160)
        victim, pid = max(client.run(os.getpid).items())
        os.kill(pid, signal.SIGKILL)

        def is_even():
            counts = sites_by_worker(client, run)
            return victim not in counts and list(counts.values()) == [2, 2]

        eventually(is_even, 15)
        gate.touch()
        assert_each_row_once(run)
        assert len(losses(run)) == 2


def test_a_source_stays_where_it_started_when_a_worker_joins_a_fixed_cluster(tmp_path):
    with local_cluster(1, **THREADED) as cluster, Client(cluster) as client:
        gate = tmp_path / "gate"
        of_sources = start_run(Witness(4 * SHARE), four_sources(gate), **SETTINGS)
        fed = start_run(Witness(ROWS), n_sites=2, **SETTINGS)
        commit(of_sources, 160)
        (first,) = client.nthreads()
        cluster.scale(2)
        eventually(lambda: first not in sites_by_worker(client, fed), 15)
        assert sites_by_worker(client, of_sources) == {first: 4}
        gate.touch()
        fed.feed(np.arange(ROWS)[:, None] * 1.0, np.zeros(ROWS))
        fed.stop()
        assert_each_row_once(of_sources)
        assert_each_row_once(fed)


@pytest.fixture(scope="module")
def shared_cluster():
    """Two workers with a GPU each, which pause only when a test says so."""
    with (
        dask.config.set({"distributed.worker.memory.pause": False}),
        local_cluster(2, resources={"GPU": 1}, **THREADED) as cluster,
    ):
        yield cluster


@pytest.fixture
def shared(shared_cluster):
    """A client, and the workers in the order in which they get tasks."""
    with Client(shared_cluster) as client:
        yield client, *sorted(shared_cluster.workers.values(), key=lambda worker: worker.address)


def set_status(client, worker, status):
    client.run(lambda dask_worker: setattr(dask_worker, "status", status), workers=[worker.address])
    eventually(lambda: client.cluster.scheduler.workers[worker.address].status == status)


def one_site(gate=None, **settings):
    source = gated_source(0, {40: gate} if gate else {})
    return start_run(Witness(SHARE), [source], max_restarts=0, **SETTINGS | settings)


def test_a_paused_worker_gets_no_task(shared):
    client, first, _ = shared
    set_status(client, first, Status.paused)
    try:
        assert_each_row_once(one_site())
    finally:
        set_status(client, first, Status.running)


def test_a_task_leaves_a_worker_whose_thread_is_taken(shared):
    client, first, _ = shared
    other = client.submit(lambda: Event("done").wait(), workers=[first.address], pure=False)
    eventually(lambda: first.state.executing)
    try:
        with one_site() as run:
            assert run.result(timeout=15).counts().all()
    finally:
        Event("done").set()
        other.result()


def test_a_site_goes_where_its_resources_are_free_or_says_that_it_waits(shared, tmp_path, caplog):
    _, first, second = shared
    gate = tmp_path / "gate"
    holding = one_site(gate, resources={"GPU": 1})
    busy = [one_site(gate, workers=second.address) for _ in range(2)]
    with one_site(resources={"GPU": 1}) as run:
        assert run.result(timeout=15).counts().all()
    waiting = one_site(resources={"GPU": 1}, workers=first.address)
    eventually(lambda: "site 0 is waiting to start" in caplog.text, 15)
    assert "has given its GPU to other tasks" in caplog.text
    gate.touch()
    for run in holding, *busy, waiting:
        assert_each_row_once(run)


def test_dasks_annotations_restrict_a_run_as_its_own_arguments_do(shared, tmp_path):
    client, _, second = shared
    with dask.annotate(workers=[second.address], resources={"GPU": 1}):
        run = one_site(gate := tmp_path / "gate")
    with run, ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(commit, run, 40).result(15)
            assert sites_by_worker(client, run) == {second.address: 1}
            assert second.state.available_resources == {"GPU": 0}
        finally:
            gate.touch()
            run.close()


def test_a_worker_that_comes_back_on_its_port_takes_its_tasks_again(tmp_path):
    with cluster_for_kills(1, worker_port=free_port()) as cluster, Client(cluster) as client:
        gates = {rows: tmp_path / f"gate {rows}" for rows in (40, 80)}
        with start_run(Witness(ROWS), gated_sources(gates), **SETTINGS) as run:
            addresses = set()
            for rows, gate in gates.items():
                eventually(lambda: run.sync() or run.report.rows >= 2 * rows)  # noqa: B023
                ((address, pid),) = client.run(os.getpid).items()
                addresses.add(address)
                os.kill(pid, signal.SIGKILL)
                gate.touch()
            assert_each_row_once(run)
        assert len(addresses) == 1
        assert (len(losses(run)), run.report.coordinator_restarts) == (4, 2)


def test_a_worker_listens_on_its_own_address_and_not_on_its_advertised_one(tmp_path):
    """A second listener stands for NAT. Only Dask's own port is passed on, so links are relayed."""
    with local_cluster(0, **THREADED) as cluster, Client(cluster) as client:
        port = free_port()
        options = {"host": "127.0.0.2", "port": port, "contact_address": f"tcp://127.0.0.3:{port}"}
        cluster.worker_spec["behind NAT"] = {
            "cls": Worker,
            "options": options | {"dashboard_address": "127.0.0.1:0"},
        }

        async def forward_its_port():
            await cluster.workers["behind NAT"].listen(options["contact_address"])

        cluster.scale(1)
        client.wait_for_workers(1)
        eventually(lambda: cluster.workers)
        cluster.sync(forward_its_port)
        run = one_site(gate := tmp_path / "gate")
        commit(run, 40)
        listening = [
            c.laddr for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN
        ]
        assert [address.port for address in listening if address.ip == "127.0.0.3"] == [port]
        gate.touch()
        assert_each_row_once(run)


@pytest.mark.parametrize("max_restarts", [0, 1])
def test_a_worker_that_is_killed_for_its_memory_is_said_to_be(tmp_path, max_restarts):
    (fuse := tmp_path / "fuse").touch()

    def greedy(start=0):
        if burns(fuse):
            ballast = np.ones(2**27)
            threading.Event().wait()
            del ballast
        return numbered_source(0, SHARE)(start)

    with cluster_for_kills(1, memory_limit="1GiB") as cluster, Client(cluster):
        run = start_run(Witness(SHARE), [greedy], max_restarts=max_restarts)
        cause = r"killed by its nanny for its memory \(limit 1.00 GiB\)"
        if max_restarts:
            assert_each_row_once(run)
            (lost,) = run.report.lost_sites
            assert "killed by its nanny for its memory" in lost.cause
        else:
            with pytest.raises(RunError, match=cause):
                run.result(timeout=60)


def test_128_sites_run_under_a_limit_of_256_descriptors_and_far_more_are_refused(tmp_path):
    with Daemons(tmp_path, descriptors=256) as daemons:
        daemons.scheduler(), daemons.worker(), daemons.worker()
        with Client(scheduler_file=daemons.file) as client:
            client.wait_for_workers(2)
            sources = [numbered_source(8 * site, 8 * site + 8) for site in range(200)]
            with start_run(Witness(1024), sources[:128], max_restarts=0, **SETTINGS) as run:
                assert_each_row_once(run)
            with pytest.raises(RuntimeError, match=r"descriptors, and has 256. Raise `ulimit -n`"):
                start_run(Witness(1600), sources)
