"""Finds or starts a Dask cluster, and checks that driftsync can run on it.

Dask is imported inside the functions, so that a command can catch `ClusterError` and start fast.
"""

from __future__ import annotations

import json
import logging
import os
import signal
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import ModuleSpec
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distributed import Client

_CONNECT_SECONDS = 4
_ANSWER_SECONDS = 10

#: For each client, the ids of the scheduler and workers that have the right version.
_verified: weakref.WeakKeyDictionary[Client, set[str]] = weakref.WeakKeyDictionary()
#: The clients of the local clusters that `open_client` started.
_started: weakref.WeakSet[Client] = weakref.WeakSet()


class ClusterError(RuntimeError):
    """The cluster can't be used. The message is one line, and says what to do."""


@contextmanager
def open_client(
    client: Client | None = None,
    *,
    n_workers: int | None = None,
    address: str | None = None,
    scheduler_file: str | os.PathLike[str] | None = None,
    wait_for_workers: int | None = None,
    may_start: bool = True,
) -> Iterator[Client]:
    """A client whose cluster has a worker that can run driftsync. It closes only what it opened.

    The first that applies is used: ``client``, ``address``, ``scheduler_file``, a local cluster of
    ``n_workers`` processes, the current Dask client, the scheduler in Dask's configuration, and
    a local cluster with a process per core. ``wait_for_workers`` waits, without a time limit,
    until that many have joined. Any thread may leave the context.
    """
    for name, count, least in (
        ("n_workers", n_workers, 1),
        ("wait_for_workers", wait_for_workers, 0),
    ):
        if count is not None and (not isinstance(count, Integral) or count < least):
            raise ValueError(f"{name} must be a whole number of at least {least}, got {count!r}")
    if client is None and not (address or scheduler_file or n_workers):
        client, address, scheduler_file = _ambient()
    with ExitStack() as opened:
        if client is None and not (address or scheduler_file):
            if not may_start:
                raise ClusterError(
                    "this needs a cluster that is already running: pass its client, "
                    "or name its scheduler"
                )
            # Dask can't close a half-started cluster, so Ctrl-C must not cut the start short.
            with ThreadPoolExecutor(1) as pool:
                client = pool.submit(
                    _start_local, opened, n_workers, wait_for_workers or 0
                ).result()
            yield client
            return
        if client is None:
            client = _connect(address or _read_address(scheduler_file))
            opened.callback(client.close)
        if wait_for_workers:
            check_scheduler(client)  # a wrong scheduler isn't worth waiting for
            try:
                client.wait_for_workers(wait_for_workers)
            except OSError as error:
                raise _unreachable(client.scheduler.address, error) from error
        faults = _faults(client, None, {})
        if all(faults.values()):  # otherwise workers= may yet pick the good ones
            raise ClusterError(faults[min(faults)])
        yield client


def check_cluster(
    client: Client, workers: Any = None, resources: Mapping[str, float] | None = None
) -> list[str]:
    """The sorted addresses of the running workers that match, all with this version of driftsync.

    As in `Client.submit`, ``workers`` is one or several names, addresses or hosts, and
    ``resources`` is the least that a worker must offer.
    """
    if workers is not None:
        workers = [workers] if isinstance(workers, str | Integral) else list(workers)
    faults = _faults(client, workers, dict(resources or {}))
    for address in sorted(faults):
        if faults[address]:
            raise ClusterError(faults[address])
    return sorted(faults)


def started_here(client: Client) -> bool:
    """Whether `open_client` started the client's cluster, so that its workers may be restarted."""
    return client in _started


def check_scheduler(client: Client) -> None:
    """Raise `ClusterError` unless the scheduler answers, and has this version of driftsync."""
    _matching_workers(client, None, {})


# Connecting


def _ambient() -> tuple[Client | None, str | None, str | None]:
    import dask.config
    from distributed import get_client

    try:
        return get_client(), None, None
    except ValueError:
        setting = dask.config.get
        return None, setting("scheduler-address", None), setting("scheduler-file", None)


def _read_address(path: Any) -> str:
    """Dask itself would wait for ever for a missing file."""
    try:
        return str(json.loads(Path(path).read_bytes())["address"])
    except OSError as error:
        cause = error.strerror
    except (ValueError, KeyError, TypeError):
        cause = "it holds no address"
    raise ClusterError(
        f"can't read the scheduler file {os.fspath(path)!r} ({cause}): "
        "give the file that `dask scheduler --scheduler-file` wrote"
    )


def _connect(address: str) -> Client:
    from distributed import Client

    class ImpatientClient(Client):
        def start(self, **kwargs: Any) -> None:
            """Dask's own limit doesn't cover a server that accepts and then says nothing."""
            try:
                super().start(callback_timeout=_CONNECT_SECONDS + 2, **kwargs)
            except BaseException:
                self.close()
                self._loop_runner.stop()  # close() leaves the thread if the connection failed
                raise

    try:
        return ImpatientClient(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except Exception as error:  # a bad address, TLS settings and a foreign server all differ
        raise _unreachable(address, error) from error


def _unreachable(address: str, error: BaseException) -> ClusterError:
    return ClusterError(
        f"can't reach a Dask scheduler at {address} ({_one_line(error)}): "
        "check the address and the TLS settings, and that `dask scheduler` is running"
    )


def _one_line(error: BaseException) -> str:
    """The root cause, without the reprs that Dask puts in front."""
    while error.__cause__ and isinstance(error.__cause__, Exception):
        error = error.__cause__
    if isinstance(error, TimeoutError):
        return "no answer"
    return " ".join(str(error).rpartition(">: ")[2].split()) or type(error).__name__


# Checking


def _faults(client: Client, workers: list[Any] | None, resources: dict) -> dict[str, str | None]:
    """What is wrong with each matching worker, or None. There is at least one worker."""
    matching, total = _matching_workers(client, workers, resources)
    where = f"the Dask scheduler at {client.scheduler.address}"
    if not total:
        raise ClusterError(
            f"{where} has no running workers: start some with `dask worker`, "
            "or wait for them with --wait-for-workers or Client.wait_for_workers"
        )
    if not matching:
        asked = {"workers": workers, "resources": resources or None}
        terms = " and ".join(
            f"{key}={value!r}" for key, value in asked.items() if value is not None
        )
        raise ClusterError(
            f"no running worker of {where} matches {terms} (it has {total}): "
            "ask for others, or start one that does"
        )
    faults: dict[str, str | None] = dict.fromkeys(matching)
    if new := [address for address in matching if matching[address] not in _verified[client]]:
        try:
            versions = _ask(client, client.run, _version_probe(), workers=new)
        except OSError as error:
            raise ClusterError(
                f"one of the workers {', '.join(new)} doesn't answer ({_one_line(error)}): "
                "try again, or restart it"
            ) from error
        for address in new:
            faults[address] = _version_fault(f"the worker at {address}", versions[address])
            if not faults[address]:
                _verified[client].add(matching[address])
    return faults


def _matching_workers(
    client: Client, workers: list[Any] | None, resources: dict
) -> tuple[dict[str, str], int]:
    """Check the scheduler. Returns the matching workers' ids by address, and how many run."""
    _check_client(client)
    verified = _verified.setdefault(client, set())
    probe = _version_probe()

    # Being nested, this travels by value, and so runs on a scheduler that lacks driftsync.
    def survey(known: set[str], dask_scheduler: Any) -> tuple[str, str | None, dict[str, str], int]:
        scheduler = dask_scheduler
        places = set(map(str, workers or ()))
        for name in workers or ():
            with suppress(ValueError, TypeError, OSError):  # a host's name is no address
                places.add(scheduler.coerce_address(name))
        matching = {
            worker.address: worker.server_id
            for worker in scheduler.running
            if (workers is None or {worker.address, worker.host, str(worker.name)} & places)
            and all(worker.resources.get(key, -1) >= need for key, need in resources.items())
        }
        version = None if scheduler.id in known else probe()
        return scheduler.id, version, matching, len(scheduler.running)

    address = client.scheduler.address
    try:
        identity, version, matching, total = _ask(
            client, client.run_on_scheduler, survey, set(verified)
        )
    except OSError as error:
        raise _unreachable(address, error) from error
    if identity not in verified:
        if fault := _version_fault(f"the Dask scheduler at {address}", version):
            raise ClusterError(fault)
        verified.add(identity)
    return matching, total


def _check_client(client: Client) -> None:
    from distributed import Client

    if not isinstance(client, Client):
        raise TypeError(f"client must be a distributed.Client, got {type(client).__name__}")
    if client.asynchronous:
        raise ClusterError("the Dask client is asynchronous: pass one with asynchronous=False")
    if client.status != "running":
        raise ClusterError(
            f"the Dask client isn't connected to a scheduler (it is {client.status}): "
            "check that the scheduler is running, and make a new Client"
        )


def _ask(client: Client, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a method of the client, with a time limit."""

    async def call() -> Any:
        return await method(*args, **kwargs)

    return client.sync(call, callback_timeout=_ANSWER_SECONDS)


def _version_probe() -> Callable[[], str | None]:
    """A function that gives driftsync's version, or None. Being nested, it travels by value."""

    def driftsync_version() -> str | None:
        from importlib import import_module, metadata

        try:
            import_module("driftsync.workers")
            return metadata.version("driftsync")
        except metadata.PackageNotFoundError:
            return "(unknown version)"
        except ImportError:
            return None

    return driftsync_version


def _version_fault(who: str, version: str | None) -> str | None:
    ours = _version_probe()()
    if version == ours:
        return None
    found = "lacks driftsync" if version is None else f"has driftsync {version}"
    return f"{who} {found}: install driftsync {ours} there, as on this client, and restart it"


# The local cluster


def _start_local(opened: ExitStack, n_workers: int | None, wanted: int) -> Client:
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
            f"can't start local Dask workers ({_one_line(error)}): "
            "start a cluster yourself, and pass its client or address"
        ) from error
    opened.callback(cluster.close)
    client = Client(cluster, set_as_default=False)
    opened.callback(client.close)
    _started.add(client)
    return client


def _nanny_class() -> type:
    from multiprocessing import resource_tracker

    from distributed import Nanny

    class LocalNanny(Nanny):
        async def instantiate(self) -> Any:
            """Start the worker's process: at first, and again if it dies."""
            if hasattr(signal, "pthread_sigmask"):
                # The process inherits this thread's mask, so Ctrl-C never reaches it, even while
                # it starts. The tracker goes first because starting it clears the mask.
                resource_tracker.ensure_running()
                signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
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
                # With Dask's 64 kB, every model-sized array is faulted in afresh, page by page.
                "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 64 << 20,
                "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 32 << 20,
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
