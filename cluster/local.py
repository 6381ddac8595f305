"""A cluster of worker processes on this machine."""

from __future__ import annotations

import logging
import sys
import threading
import weakref
from contextlib import ExitStack
from importlib.machinery import ModuleSpec
from typing import TYPE_CHECKING, Any

from ..common.allocator import MMAP_THRESHOLD, TRIM_THRESHOLD
from ..common.signals import shield_child_processes
from .errors import ClusterError, root_cause

if TYPE_CHECKING:
    from distributed import Client

#: The clients of the clusters that were started here.
_started: weakref.WeakSet[Client] = weakref.WeakSet()


def started_here(client: Client) -> bool:
    """Whether driftsync started the client's cluster, so that its workers may be restarted."""
    return client in _started


def start_local(opened: ExitStack, n_workers: int | None, wanted: int) -> Client:
    from dask.system import CPU_COUNT
    from distributed import Client, LocalCluster
    from distributed.deploy import Cluster

    class PatientCluster(LocalCluster):
        def _update_worker_status(self, op: str, msg: Any) -> None:
            """Dask closes a nanny whose worker is down 15 s after an earlier death of it."""
            Cluster._update_worker_status(self, op, msg)

    n_workers = n_workers or CPU_COUNT
    if wanted > n_workers:
        raise ClusterError(
            f"a local cluster of {n_workers} workers will never have {wanted}: "
            "wait for fewer, or name a scheduler"
        )
    try:
        with _spawn_settings:
            cluster = PatientCluster(
                n_workers=n_workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                # Dask serves HTTP even with no dashboard, by default on every interface.
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                silence_logs=logging.CRITICAL,
                worker_class=_nanny_class(),
            )
    except (RuntimeError, OSError) as error:
        raise ClusterError(
            f"can't start local Dask workers ({root_cause(error)}): "
            "start a cluster yourself, and pass its client or address"
        ) from error
    opened.callback(cluster.close)
    client = Client(cluster, set_as_default=False)
    opened.callback(client.close)
    _started.add(client)
    return client


def _nanny_class() -> type:
    from distributed import Nanny

    class LocalNanny(Nanny):
        async def instantiate(self) -> Any:
            """Start the worker's process: at first, and again if it dies."""
            shield_child_processes()
            with _spawn_settings:
                return await super().instantiate()

        async def kill(self, timeout: float = 5, reason: str = "nanny-kill") -> None:
            """Give a task that is still running one second, rather than five."""
            await super().kill(timeout=min(timeout, 1), reason=reason)

    return LocalNanny


class _SpawnSettings:
    """Process-wide settings that hold while any local worker is starting, and no longer."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._undo = ExitStack()

    def __enter__(self) -> None:
        import dask.config

        with self._lock:
            self._users += 1
            if self._users > 1:
                return
            config = {
                "distributed.worker.daemon": False,
                "distributed.worker.profile.enabled": False,  # its thread competes for the GIL
                # At Dask's 20 ms and 500 ms, these two took a tenth of a core of an idle cluster.
                "distributed.admin.tick.interval": "500ms",
                "distributed.admin.system-monitor.interval": "2s",
                "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": TRIM_THRESHOLD,
                "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": MMAP_THRESHOLD,
                "distributed.worker.http.routes": [],
                "distributed.scheduler.http.routes": [],
            }
            self._undo.enter_context(dask.config.set(config))
            # multiprocessing runs the user's script again in each child, unless it goes by this
            # name. Dask sends what a script defines by value, so workers don't need it, and the
            # script then needs no `if __name__ == "__main__"`.
            main = sys.modules["__main__"]
            self._undo.callback(setattr, main, "__spec__", getattr(main, "__spec__", None))
            main.__spec__ = ModuleSpec("__main__", None)

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


_spawn_settings = _SpawnSettings()
