"""Which worker a task runs on. It all happens on the scheduler."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

from .errors import ClusterError
from .task import Placement, Task


def matching_workers(scheduler: Any, placement: Placement) -> list[Any]:
    """The running workers that have one of the names, and offer the resources."""
    needs = placement.resources.items()
    return [
        worker
        for worker in _named(scheduler, scheduler.running, placement.workers)
        if all(worker.resources.get(name, -1) >= need for name, need in needs)
    ]


def choose_worker(
    scheduler: Any,
    task: Task,
    workers: Iterable[Any],
    own: Collection[Task],
    every: Collection[Task],
    shunned: Collection[str | None],
) -> str:
    """The address of the least busy of ``workers`` that has room for the task.

    A group's ``own`` tasks are spread evenly, and those of ``every`` group break the ties.
    """
    home = task.home if task.pinned or task.incarnation == 1 else None
    if not (named := _named(scheduler, workers, None if home is None else [home])):
        called = "" if home is None else f" and is called {home!r}"
        raise ClusterError(f"no worker that {task.name} may use is running{called}")
    # A task holds its resources for as long as it runs, so one too many would never start.
    needs = task.placement.resources
    alike = Counter(other.worker for other in own if other.kind == task.kind and other.worker)
    free = [
        worker.address
        for worker in named
        if all(
            worker.resources[name] >= needs[name] * (alike[worker.address] + 1) for name in needs
        )
    ]
    if not free:
        kind = task.kind
        raise ClusterError(
            f"each {kind} holds resources={dict(needs)} while it runs, and the workers have too "
            f"few for {alike.total() + 1} {kind}s: ask for less, or use fewer {kind}s"
        )
    costs = (
        Counter(set(shunned)),
        Counter(set(task.placement.avoid)),
        Counter(other.worker for other in own if other.busy),
        Counter(other.worker for other in every if other.busy),
        Counter(other.worker for other in every),
    )
    return str(min(free, key=lambda address: ([cost[address] for cost in costs], address)))


def _named(scheduler: Any, workers: Iterable[Any], names: Collection[str] | None) -> list[Any]:
    """The workers whose name, address or host is among ``names``."""
    if names is None:
        return list(workers)
    wanted = set(names)
    for name in names:
        with suppress(ValueError, OSError):  # it is no address
            wanted.add(scheduler.coerce_address(name))
    return [w for w in workers if {w.address, w.host, str(w.name)} & wanted]
