"""Real clusters on loopback, and ways to look inside them."""

import signal
import sys
import threading
import time
import traceback
from contextlib import contextmanager

import dask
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
_PRELOADED_WITH_TORCH = ["driftsync.coordinator.rl.train", "driftsync.coordinator.rl.actor_learner"]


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
