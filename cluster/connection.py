"""Finds a Dask cluster, or starts one."""

from __future__ import annotations

import json
import math
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..common.settings import whole_number
from .checks import await_workers, check_scheduler, check_some_worker
from .errors import ClusterError, unreachable
from .local import start_local

if TYPE_CHECKING:
    from distributed import Client, Security

_CONNECT_SECONDS = 4
_RETRY_SECONDS = 0.5


@contextmanager
def open_client(
    client: Client | None = None,
    *,
    n_workers: int | None = None,
    address: str | None = None,
    scheduler_file: str | os.PathLike[str] | None = None,
    wait_for_workers: int | None = None,
    may_start: bool = True,
    needs_workers: bool = True,
    security: Security | None = None,
    patience: float = 0.0,
) -> Iterator[Client]:
    """A client whose cluster has a worker that can run driftsync. It closes only what it opened.

    The first that applies is used: ``client``, ``address``, ``scheduler_file``, a local cluster of
    ``n_workers`` processes, the current Dask client, the scheduler in Dask's configuration, and
    a local cluster with a process per core. ``wait_for_workers`` waits, without a time limit,
    until that many have joined. Any thread may leave the context.

    A named scheduler is reached with ``security``, or else as Dask's configuration says. If it
    isn't there, it is waited for ``patience`` seconds.
    """
    if n_workers is not None:
        whole_number("n_workers", n_workers, 1)
    if wait_for_workers is not None:
        whole_number("wait_for_workers", wait_for_workers, 0)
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
                client = pool.submit(start_local, opened, n_workers, wait_for_workers or 0).result()
            yield client
            return
        if client is None:
            client = _connect_within(patience, address, scheduler_file, security)
            opened.callback(client.close)
        check_scheduler(client)
        if wait_for_workers:
            await_workers(client, wait_for_workers, math.inf)
        if needs_workers:
            check_some_worker(client)
        yield client


def has_ambient_cluster() -> bool:
    """Whether `open_client` would find a cluster by itself, and so start none."""
    return any(_ambient())


def _ambient() -> tuple[Client | None, str | None, str | None]:
    import dask.config
    from distributed import get_client

    try:
        return get_client(), None, None
    except ValueError:
        setting = dask.config.get
        return None, setting("scheduler-address", None), setting("scheduler-file", None)


def _read_address(path: Any) -> str:
    """The address in a scheduler file. Dask itself would wait for ever for a missing one."""
    try:
        return str(json.loads(Path(path).read_bytes())["address"])
    except OSError as error:
        cause = error.strerror
    except (ValueError, KeyError, TypeError):
        cause = "it holds no address"
    raise ClusterError(
        f"can't read the scheduler file {os.fspath(path)!r} ({cause}): "
        "give the file in which `dask scheduler` wrote its address"
    )


def _connect_within(
    seconds: float, address: str | None, file: Any, security: Security | None
) -> Client:
    deadline = time.monotonic() + seconds
    while True:
        try:
            return _connect(address or _read_address(file), security)
        except ClusterError:
            if time.monotonic() >= deadline:
                raise
        time.sleep(_RETRY_SECONDS)


def _connect(address: str, security: Security | None) -> Client:
    from distributed import Client, get_worker

    worker = None
    with suppress(ValueError):
        worker = None if security else get_worker()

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
        return ImpatientClient(
            address,
            timeout=_CONNECT_SECONDS,
            set_as_default=False,
            security=security or (worker and worker.security),
            # Under this name Dask presents the worker's certificate, the only one it may have.
            name="worker" if worker else None,
        )
    except Exception as error:  # a bad address, TLS settings and a foreign server all differ
        raise unreachable(address, error) from error
