"""Whether other processes have this version of driftsync."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import Any

import cloudpickle


def version_probe() -> Callable[[], str | None]:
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


@cache
def _own_version() -> str | None:
    return version_probe()()


def version_fault(who: str, version: str | None) -> str | None:
    """What to do about a process that answered the probe so, or None if all is well."""
    if version == (ours := _own_version()):
        return None
    found = "lacks driftsync" if version is None else f"has driftsync {version}"
    return f"{who} {found}: install driftsync {ours} there, as on this client, and restart it"


class WorkerVersions:
    """The scheduler's check of workers that join later. One that can't unpickle a task exits."""

    def __init__(self, scheduler: Any, verified: Iterable[str]) -> None:
        self._scheduler = scheduler
        #: By the worker's id, since a new process may take over an address.
        self._faults: dict[str, str | None] = dict.fromkeys(verified)
        self._probes: dict[str, asyncio.Task[None]] = {}

    def fault(self, worker: Any) -> str | None:
        return self._faults.get(worker.server_id)

    def is_checked(self, address: str, then: Callable[[], None]) -> bool:
        """Whether the worker has answered. If not, it is asked, and its answer calls ``then``."""
        worker_id = self._scheduler.workers[address].server_id
        if worker_id not in self._faults and worker_id not in self._probes:
            self._probes[worker_id] = asyncio.create_task(self._probe(address, worker_id, then))
        return worker_id in self._faults

    async def _probe(self, address: str, worker_id: str, then: Callable[[], None]) -> None:
        from distributed import rpc

        # The scheduler's own connections would leave the answer serialised.
        with suppress(OSError):  # it is dying, or else it is asked again
            async with rpc(address, connection_args=self._scheduler.connection_args) as worker:
                version = (await worker.run(function=cloudpickle.dumps(version_probe())))["result"]
            self._faults[worker_id] = version_fault(f"the worker at {address}", version)
            then()
        del self._probes[worker_id]
