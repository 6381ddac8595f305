"""Real clusters on loopback, and ways to look inside them."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from contextlib import ExitStack, contextmanager, suppress

import dask
import psutil
from distributed import LocalCluster
from distributed.utils import get_mp_context

START_METHOD = "distributed.worker.multiprocessing-method"
_PRELOADED = [
    "distributed",
    "dask.array",
    "dask.dataframe",
    "sklearn.linear_model",
    "driftsync.workers.envs.host_task",
    "driftsync.coordinator.runs.driver.start",
    "driftsync.coordinator.tables.training",
    "driftsync.workers.models.compiled",
]
#: Only if the tests that were collected use torch. Its import starts no thread, so a fork is safe.
_PRELOADED_WITH_TORCH = [
    "torch._dynamo",  # the first optimiser imports it
    "driftsync.coordinator.rl.train",
    "driftsync.coordinator.rl.actor_learner",
]


@contextmanager
def fork_workers_from_a_warm_process():
    """A fresh worker imports for seconds. These are forked from a process that has done so once."""
    with dask.config.set({START_METHOD: "forkserver"}):
        with_torch = _PRELOADED_WITH_TORCH if "torch" in sys.modules else []
        get_mp_context().set_forkserver_preload(_PRELOADED + with_torch)
        yield


def local_cluster(n_workers=2, **options):
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        # Dask serves HTTP even with no dashboard, by default on every interface.
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        **options,
    )


@contextmanager
def cluster_for_kills(n_workers, **options):
    """Some time after a death, Dask would close the nanny of a worker that is missing anew."""
    patience = dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    with patience, local_cluster(n_workers, **options) as cluster:
        yield cluster


def eventually(condition, seconds=30):
    """Wait for a condition that nothing announces. Returns its first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def tasks_by_worker(client):
    """The keys of the tasks whose threads are running, whatever the scheduler believes."""
    return client.run(lambda dask_worker: sorted(map(str, dask_worker.active_keys)))


def signal_beside_the_main_thread(number, waiting_in):
    """Take a signal on this thread, as any thread may, once the main one waits under a function."""

    def is_waiting():
        frame = sys._current_frames()[threading.main_thread().ident]
        names = [caller.f_code.co_name for caller, _ in traceback.walk_stack(frame)]
        return names[0] == "wait" and waiting_in in names

    eventually(is_waiting)
    signal.raise_signal(number)


class Daemons(ExitStack):
    """A scheduler and workers as `dask` starts them, each a process group of its own."""

    def __init__(self, folder, *scheduler_flags, environment=(), descriptors=None):
        super().__init__()
        self.file = str(folder / "scheduler.json")
        self._flags, self._environment = scheduler_flags, os.environ | dict(environment)
        self._limit = [] if descriptors is None else ["prlimit", f"--nofile={descriptors}"]

    def scheduler(self):
        return self._start("scheduler", "--host", "127.0.0.1", "--port", "0", *self._flags)

    def worker(self, *flags):
        """Unless the flags say otherwise, it has no nanny, and a port of its own choice."""
        flags = flags if "--nanny" in flags else ("--no-nanny", *flags)
        flags = flags if "--listen-address" in flags else ("--host", "127.0.0.1", *flags)
        return self._start("worker", "--nthreads", "1", *flags)

    @staticmethod
    def kill(*processes):
        for process in processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def _start(self, role, *flags):
        command = [*self._limit, sys.executable, "-m", f"distributed.cli.dask_{role}", *flags]
        command += ["--scheduler-file", self.file]
        command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        options = {"env": self._environment, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(command, start_new_session=True, **options)
        self.callback(self.kill, process)
        return process


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def own_connections():
    """Copies of this process's TCP connections as they are now, valid until the last is taken."""
    with ExitStack() as stack:
        copies = []
        for one in psutil.Process().net_connections("tcp"):
            if one.status == psutil.CONN_ESTABLISHED:
                with suppress(OSError):  # it has closed since
                    copies.append(stack.enter_context(socket.fromfd(one.fd, one.family, one.type)))
        yield from copies


def cut_direct_links(client):
    """Break this process's connections to and from Subs, as a firewall would. Returns how many."""

    def ports(dask_scheduler):
        subs = dask_scheduler.plugins["driftsync-pubsub"]._subscribers.values()
        endpoints = {sub.subscription.endpoint for topic in subs for sub in topic}
        return {int(endpoint.rpartition(":")[2]) for endpoint in endpoints if endpoint}

    listening, cut = client.run_on_scheduler(ports), 0
    for connection in own_connections():
        with suppress(OSError):  # it is the other end of one that was just cut
            if listening & {connection.getsockname()[1], connection.getpeername()[1]}:
                connection.shutdown(socket.SHUT_RDWR)
                cut += 1
    return cut
