"""Which worker a task runs on. It all happens on the scheduler."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from .errors import ClusterError
from .task import Task


def resolve_names(scheduler: Any, names: tuple[str, ...] | None) -> set[str] | None:
    """The names, and the addresses that they stand for. It may block on a name server."""
    if names is None:
        return None
    resolved = set(names)
    for name in names:
        with suppress(ValueError, OSError):  # it is no address
            resolved.add(scheduler.coerce_address(name))
    return resolved


def matching_workers(
    scheduler: Any, names: set[str] | None, resources: Mapping[str, float]
) -> list[Any]:
    """The running workers that have one of the names, and offer the resources."""
    return [
        worker
        for worker in scheduler.running
        if (names is None or names & _names_of(worker))
        and all(worker.resources.get(name, -1) >= need for name, need in resources.items())
    ]


def choose_worker(
    task: Task,
    workers: Iterable[Any],
    own: Collection[Task],
    peers: Collection[Task],
    every: Collection[Task],
    shunned: Collection[str | None],
) -> str:
    """The address of the least busy of ``workers`` on which its ``own`` group leaves it room.

    The task and its ``peers`` are spread evenly, and ``every`` other task breaks the ties.
    """
    home = task.home if task.pinned or task.incarnation == 1 else None
    if not (named := [worker for worker in workers if home is None or home in _names_of(worker)]):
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
        Counter(other.worker for other in peers if other.busy),
        Counter(other.worker for other in every if other.busy),
        Counter(other.worker for other in every),
    )
    return str(min(free, key=lambda address: ([cost[address] for cost in costs], address)))


def _names_of(worker: Any) -> set[str]:
    return {str(worker.name), worker.host, worker.address, worker.address.partition("://")[2]}
