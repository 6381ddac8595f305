"""Checks that a cluster answers, and has this version of driftsync."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ..common.parameters import parameter
from .errors import ClusterError, root_cause, unreachable
from .placement import matching_workers, resolve_names
from .task import Placement, listed
from .versions import version_fault, version_probe

if TYPE_CHECKING:
    from distributed import Client

_ANSWER_SECONDS = 10

#: For each client, the ids of the workers that have the right version.
#: A client is listed once its scheduler has.
_verified: weakref.WeakKeyDictionary[Client, set[str]] = weakref.WeakKeyDictionary()


def check_cluster(
    client: Client, workers: Any = None, resources: Mapping[str, float] | None = None
) -> list[str]:
    """The sorted addresses of the running workers that match, all with this version of driftsync.

    As in `Client.submit`, ``workers`` is one or several names, addresses or hosts, and
    ``resources`` is the least that a worker must offer.
    """
    faults = worker_faults(client, listed(workers), dict(resources or {}))
    for address in sorted(faults):
        if fault := faults[address]:
            raise ClusterError(fault)
    return sorted(faults)


def check_scheduler(client: Client) -> None:
    """Raise `ClusterError` unless the scheduler answers, and has this version of driftsync."""
    _matching_workers(client, None, {})


def verified_workers(client: Client) -> set[str]:
    """The ids of the workers that `check_cluster` has found to have this version."""
    return set(_verified.get(client, ()))


def worker_faults(
    client: Client, workers: list[Any] | None, resources: dict
) -> dict[str, str | None]:
    """What is wrong with each matching worker, or None. There is at least one worker."""
    matching, total = _matching_workers(client, workers, resources)
    where = f"the Dask scheduler at {client.scheduler.address}"
    if not total:
        raise ClusterError(
            f"{where} has no running workers: start some with `dask worker`, "
            f"or wait for them with {parameter('Client.wait_for_workers')}"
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
            versions = _ask(client, client.run, version_probe(), workers=new)
        except OSError as error:
            raise ClusterError(
                f"one of the workers {', '.join(new)} doesn't answer ({root_cause(error)}): "
                "try again, or restart it"
            ) from error
        for address in new:
            faults[address] = version_fault(f"the worker at {address}", versions[address])
            if not faults[address]:
                _verified[client].add(matching[address])
    return faults


def _matching_workers(
    client: Client, workers: list[Any] | None, resources: dict
) -> tuple[dict[str, str], int]:
    """Check the scheduler. Returns the matching workers' ids by address, and how many run."""
    _check_client(client)
    address = client.scheduler.address
    try:
        if client not in _verified:
            version = _ask(client, client.run_on_scheduler, version_probe())
            if fault := version_fault(f"the Dask scheduler at {address}", version):
                raise ClusterError(fault)
            _verified[client] = set()
        return _ask(client, client.run_on_scheduler, _survey, Placement.of(workers, resources))
    except OSError as error:
        raise unreachable(address, error) from error


def _survey(placement: Placement, dask_scheduler: Any) -> tuple[dict[str, str], int]:
    names = resolve_names(dask_scheduler, placement.workers)
    matching = matching_workers(dask_scheduler, names, placement.resources)
    return {worker.address: worker.server_id for worker in matching}, len(dask_scheduler.running)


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
