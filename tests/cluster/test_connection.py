import asyncio
import importlib.metadata
import json
import multiprocessing
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import psutil
import pytest
from distributed import Client, LocalCluster, SpecCluster, Worker, default_client
from distributed.scheduler import Scheduler

from driftsync.cluster import checks
from driftsync.cluster import connection as module
from driftsync.cluster.checks import check_cluster
from driftsync.cluster.connection import open_client
from driftsync.cluster.errors import ClusterError
from driftsync.common import loaded
from tests.clusters import START_METHOD, Daemons

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def refusal(match, **arguments):
    with pytest.raises(ClusterError, match=match) as raised, open_client(**arguments):
        pass
    assert "\n" not in str(raised.value)


@pytest.fixture
def spawning():
    """Workers start as they do for users."""
    with dask.config.set({START_METHOD: "spawn"}):
        yield


@pytest.fixture(scope="module")
def mixed():
    """Named workers in this process, one of them with a resource."""
    specs = {"plain": {}, "big": {"resources": {"GPU": 2}}, 7: {}}
    workers = {k: {"cls": Worker, "options": {"host": "127.0.0.1", **v}} for k, v in specs.items()}
    scheduler = {"cls": Scheduler, "options": LOOPBACK}
    with (
        SpecCluster(workers, scheduler) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client, {name: worker.address for name, worker in cluster.workers.items()}


def test_a_given_or_current_client_is_used_and_left_open(client):
    with open_client(client, n_workers=5) as given, open_client() as current:
        assert given is client
        assert current is client
    assert client.submit(abs, -1).result() == 1


@pytest.mark.parametrize("configured", [False, True])
@pytest.mark.parametrize("by_file", [False, True])
def test_a_named_scheduler_gets_a_client_of_its_own(cluster, tmp_path, configured, by_file):
    address, file = cluster.scheduler_address, tmp_path / "scheduler.json"
    file.write_text(json.dumps({"address": address}))
    config = {"scheduler-file": str(file)} if by_file else {"scheduler-address": address}
    arguments = {"scheduler_file": file} if by_file else {"address": address}
    with (
        dask.config.set(config if configured else {}),
        open_client(**{} if configured else arguments) as client,
    ):
        assert check_cluster(client) == sorted(cluster.scheduler.workers)
    assert client.status == "closed"
    assert len(cluster.scheduler.workers) == 2


def test_a_local_cluster_is_private_and_closes_from_any_thread(client, spawning):
    spec = sys.modules["__main__"].__spec__
    context = open_client(n_workers=2)
    local = context.__enter__()
    try:
        assert default_client() is client
        assert list(local.nthreads().values()) == [1, 1]
        assert not local.submit(lambda: multiprocessing.current_process().daemon).result()
        assert dask.config.get("distributed.worker.daemon")
        assert sys.modules["__main__"].__spec__ is spec
        processes = [psutil.Process(pid) for pid in local.run(os.getpid).values()]
        sockets = [s for process in processes for s in process.net_connections()]
        assert {s.laddr.ip for s in sockets} == {"127.0.0.1"}
        busy = local.submit(time.sleep, 1000)
    finally:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(context.__exit__, None, None, None).result()
    assert busy.status != "finished"
    assert not any(process.is_running() for process in processes)


SCRIPT = """
import os, signal, threading, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
from driftsync.coordinator.cluster import open_client

class Mine:
    def pid(self):
        return os.getpid()

def wait_for_ctrl_c():
    while True:  # one long wait would miss a signal that another thread takes
        time.sleep(0.01)

print("started", flush=True)
context = open_client(n_workers=1)
client = context.__enter__()
first = client.submit(Mine.pid, Mine(), pure=False).result()
{}
"""


def run_script(tmp_path, ending):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT.format(ending))
    done = subprocess.run(
        [sys.executable, script], capture_output=True, text=True, timeout=60, start_new_session=True
    )
    return done.returncode, done.stdout.split(), done.stderr


def test_a_script_without_a_main_guard_runs_once_even_if_a_worker_restarts(tmp_path):
    ending = """
os.kill(first, signal.SIGKILL)
print(client.submit(Mine.pid, Mine(), pure=False).result() != first)
"""  # it also exits with the cluster still open
    assert run_script(tmp_path, ending) == (0, ["started", "True"], "")


@pytest.mark.skipif(not hasattr(signal, "pthread_sigmask"), reason="needs POSIX signals")
def test_local_workers_outlive_ctrl_c(tmp_path):
    ending = """
try:
    os.killpg(os.getpid(), signal.SIGINT)
    wait_for_ctrl_c()
except KeyboardInterrupt:
    print(client.submit(Mine.pid, Mine(), pure=False).result() == first)
context.__exit__(None, None, None)
"""
    assert run_script(tmp_path, ending) == (0, ["started", "True"], "")


@pytest.mark.skipif(not hasattr(signal, "pthread_sigmask"), reason="needs POSIX signals")
def test_ctrl_c_while_workers_start_closes_them_quietly(tmp_path):
    ending = """
import multiprocessing
context.__exit__(None, None, None)

def interrupt():
    while not multiprocessing.active_children():
        time.sleep(0.001)
    os.killpg(os.getpid(), signal.SIGINT)

try:
    threading.Thread(target=interrupt).start()
    with open_client(n_workers=1):
        wait_for_ctrl_c()
except KeyboardInterrupt:
    print(len(multiprocessing.active_children()))
"""
    assert run_script(tmp_path, ending) == (0, ["started", "0"], "")


def test_workers_are_matched_as_dask_matches_them(mixed):
    client, at = mixed
    everyone = sorted(at.values())
    assert check_cluster(client) == check_cluster(client, "127.0.0.1") == everyone
    assert check_cluster(client, "plain") == [at["plain"]]
    assert check_cluster(client, 7) == [at[7]]
    assert check_cluster(client, at["big"].removeprefix("tcp://")) == [at["big"]]
    assert check_cluster(client, {at[7], "big", "absent"}) == sorted([at[7], at["big"]])
    assert check_cluster(client, resources={"GPU": 2}) == [at["big"]]


@pytest.mark.parametrize(
    "wanted",
    [{"workers": "absent"}, {"resources": {"GPU": 3}}, {"workers": 7, "resources": {"GPU": 1}}],
)
def test_no_matching_worker_is_an_error(mixed, wanted):
    with pytest.raises(ClusterError, match=r"no running worker .* matches .*\(it has 3\)"):
        check_cluster(mixed[0], **wanted)


def test_a_cluster_without_workers_is_refused_unless_they_are_waited_for(monkeypatch):
    monkeypatch.setattr(checks, "_WATCH_SECONDS", 0.1)
    with LocalCluster(n_workers=0, processes=False, protocol="tcp", **LOOPBACK) as cluster:
        refusal("has no running workers", address=cluster.scheduler_address)

        def count():
            with open_client(address=cluster.scheduler_address, wait_for_workers=7) as client:
                return len(check_cluster(client))

        with ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(count)
            cluster.scale(7)  # more than scheduler_info() lists by default
            assert waiting.result() == 7


@pytest.mark.parametrize("listens", [False, True])
def test_an_unreachable_scheduler_is_an_error_and_leaves_no_thread(monkeypatch, listens):
    monkeypatch.setattr(module, "_CONNECT_SECONDS", 0.2)
    before = set(threading.enumerate())
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        address = f"127.0.0.1:{server.getsockname()[1]}"
        refusal(f"can't reach a Dask scheduler at {address}", address=address)
    assert "IO loop" not in {thread.name for thread in set(threading.enumerate()) - before}


def test_a_bad_scheduler_file_is_an_error(tmp_path):
    refusal("No such file", scheduler_file=tmp_path / "file")
    (tmp_path / "file").write_text("[]")
    refusal("holds no address", scheduler_file=tmp_path / "file")


def test_impossible_counts_are_refused():
    refusal("will never have 2", n_workers=1, wait_for_workers=2)
    with pytest.raises(ValueError, match=r"n_workers .* got 0"), open_client(n_workers=0):
        pass


def test_a_closed_or_asynchronous_client_is_refused(cluster):
    with Client(cluster) as closed:
        pass
    refusal("isn't connected", client=closed)

    async def attempt():
        async with Client(cluster.scheduler_address, asynchronous=True) as client:
            refusal("asynchronous", client=client)

    asyncio.run(attempt())


@pytest.fixture
def spoilers():
    """Functions that make the process they run in have another driftsync, or none."""

    def upgrade():
        loaded.VERSION = "9.9"

    def uninstall():
        sys.modules["driftsync.workers"] = None

    return upgrade, uninstall


def test_a_worker_with_the_wrong_driftsync_is_named(spoilers):
    upgrade, uninstall = spoilers
    with open_client(n_workers=2) as client:
        good, bad = sorted(client.nthreads())
        client.run(upgrade, workers=[bad])
        with pytest.raises(ClusterError, match=f"worker at {bad} has driftsync 9.9: install"):
            check_cluster(client)
        client.run(uninstall, workers=[bad])
        with pytest.raises(ClusterError, match=f"worker at {bad} lacks driftsync"):
            check_cluster(client)
        with open_client(client):
            assert check_cluster(client, workers=good) == [good]
        client.run(uninstall, workers=[good])
        assert check_cluster(client, workers=good) == [good]  # it isn't asked twice
        refusal("lacks driftsync", address=client.scheduler.address)


def test_a_scheduler_with_the_wrong_driftsync_is_named(spoilers, tmp_path):
    upgrade, uninstall = spoilers
    file = str(tmp_path / "scheduler.json")
    command = [sys.executable, "-m", "distributed.cli.dask_scheduler", "--no-dashboard"]
    command += ["--host", "127.0.0.1", "--port", "0", "--dashboard-address", "127.0.0.1:0"]
    command += ["--scheduler-file", file]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as scheduler:
        try:
            with Client(scheduler_file=file, set_as_default=False) as client:
                client.run_on_scheduler(upgrade)
                refusal("scheduler at .* has driftsync 9.9", client=client, wait_for_workers=1)
                client.run_on_scheduler(uninstall)
                refusal("scheduler at .* lacks driftsync", client=client)
        finally:
            scheduler.kill()


def test_a_worker_is_judged_by_its_loaded_code_and_not_by_its_disk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # where the workers look first
    copy, root = tmp_path / "driftsync", Path(checks.__file__).parents[1]
    for package in "common", "protocol", "pubsub", "cluster", "workers", "coordinator":
        shutil.copytree(root / package, copy / package)
    (copy / "__init__.py").touch()  # so that it goes before the installed one
    (metadata := tmp_path / "driftsync-0.dist-info/METADATA").parent.mkdir()
    edited = copy / "protocol/wire.py"
    ours = edited.read_text()

    def install(code, version):
        edited.write_text(code)
        metadata.write_text(f"Name: driftsync\nVersion: {version}\n")

    version = importlib.metadata.version("driftsync")
    builds = {"same": (ours, version), "older": (ours, "0.1"), "edited": (ours + "#", version)}
    with (
        LocalCluster(n_workers=0, processes=False, protocol="tcp", **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
        Daemons(tmp_path) as daemons,
    ):
        client.write_scheduler_file(daemons.file)
        for name in builds:
            daemons.worker("--name", name)
        client.wait_for_workers(len(builds))
        at = {
            name: address
            for address, name in client.run(lambda dask_worker: dask_worker.name).items()
        }
        for name, build in builds.items():
            install(*build)
            client.run(
                lambda: importlib.import_module("driftsync.workers") and None, workers=[at[name]]
            )
        install(*builds["same"])
        with pytest.raises(ClusterError, match=r"has driftsync 0\.1: install"):
            check_cluster(client, "older")
        with pytest.raises(ClusterError, match="has loaded other code of driftsync"):
            check_cluster(client, "edited")
        install(ours + "#", "9.9")
        assert check_cluster(client, "same") == [at["same"]]
