"""Which worker a task of a run starts on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from ....cluster.errors import ClusterError


def place(
    workers: Iterable[Any],
    sites_on: Counter[str],
    busy: Counter[str],
    resources: Mapping[str, float],
    wish: str | None = None,
) -> str:
    """The address of the least busy of the scheduler's ``workers`` that ``wish`` names.

    ``sites_on`` counts this run's sites on each worker, and ``busy`` every run's. A site holds
    its ``resources`` for as long as it runs, so one too many would never start.
    """
    named = [worker for worker in workers if wish is None or is_named(worker, wish)]
    if not named:
        called = "" if wish is None else f" and is called {wish!r}"
        raise ClusterError(f"no worker that this run may use is running{called}")
    free = [
        worker
        for worker in named
        if all(
            worker.resources.get(name, 0) >= need * (sites_on[worker.address] + 1)
            for name, need in resources.items()
        )
    ]
    if not free:
        raise ClusterError(
            f"each site holds resources={dict(resources)} while it runs, and the workers have too "
            f"few for {sites_on.total() + 1} sites: ask for less, or use fewer sites"
        )
    return str(min(free, key=lambda worker: (busy[worker.address], worker.address)).address)


def is_named(worker: Any, name: str) -> bool:
    """Whether ``name`` is the worker's name, address or host."""
    address = worker.address
    return name in (str(worker.name), address, address.partition("://")[2], worker.host)
