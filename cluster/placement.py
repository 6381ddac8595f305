"""Which worker a task runs on. It all happens on the scheduler."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import cache, partial
from time import time
from typing import TYPE_CHECKING, Any

from .descriptors import OWN_DESCRIPTORS
from .errors import ClusterError
from .task import Task

if TYPE_CHECKING:
    from .worker_pool import WorkerPool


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
    workers: Iterable[Any], names: set[str] | None, resources: Mapping[str, float]
) -> list[Any]:
    """The workers that have one of the names, and offer the resources."""
    return [
        worker
        for worker in workers
        if (names is None or names & _names_of(worker))
        and all(worker.resources.get(name, -1) >= need for name, need in resources.items())
    ]


class Placer:
    """Chooses workers for the ``own`` tasks of one group.

    They and their ``peers`` are spread evenly, and ``every`` other task breaks the ties.
    `TaskGroup` explains the two times.
    """

    def __init__(
        self,
        pool: WorkerPool,
        own: Mapping[str, Task],
        peers: Callable[[], Collection[Task]],
        every: Mapping[str, Task],
        timeout: float,
        nanny_seconds: float,
    ) -> None:
        #: Tasks that were given up, but whose threads may hang on their workers for ever.
        self.hung: list[Task] = []
        self._pool, self._own, self._peers, self._every = pool, own, peers, every
        self._timeout, self._nanny_seconds = timeout, nanny_seconds
        self._resolve = cache(partial(resolve_names, pool.scheduler))
        #: The workers with a nanny at the last placement, and until when they are waited for.
        self._nannied: set[str] = set()
        self._nanny_deadline = 0.0

    def choose(self, task: Task, among: list[Any] | None = None) -> Any:
        """The least busy of the workers that have room for the task, or else `ClusterError`."""
        workers = among or self._with_room(task, self._usable(task))
        every, shunned = self._every.values(), self._shunned(task)
        costs = (
            Counter(set(task.placement.avoid)),
            _load(self._peers()),
            _load(every),
            Counter(other.worker for other in every),
        )

        def rank(worker: Any) -> tuple[Any, ...]:
            is_home = task.incarnation == 1 and task.home in _names_of(worker)
            hindered = worker.server_id in shunned, not self._has_resources(worker, task)
            return not is_home, hindered, [cost[worker.address] for cost in costs], worker.address

        self._nannied = {worker.server_id for worker in self.matching(task) if worker.nanny}
        return min(workers, key=rank)

    def matching(self, task: Task) -> list[Any]:
        names = self._resolve(task.placement.workers)
        return matching_workers(self._pool.available(), names, task.placement.resources)

    def hindrance(self, worker: Any, task: Task) -> str | None:
        """What keeps the worker from starting the task now, if anything does."""
        if worker.status.name == "paused":
            return "is paused, as it is short of memory"
        if not self._has_resources(worker, task):
            return f"has given its {', '.join(task.placement.resources)} to other tasks"
        foreign = [one for one in worker.processing if one.key not in self._every]
        if sum(one not in worker.long_running for one in foreign) >= worker.nthreads:
            return "has no free thread"
        return None

    def ready_workers(self, task: Task) -> list[Any]:
        """The workers that could start the task now, and that nothing speaks against."""
        shunned, avoided = self._shunned(task), task.placement.avoid
        with suppress(ClusterError):
            return [
                worker
                for worker in self._with_room(task, self._usable(task))
                if not (worker.server_id in shunned or worker.address in avoided)
                and not self.hindrance(worker, task)
                and self._pool.is_checked(worker)
            ]
        return []

    def surplus(self, movable: Iterable[Task]) -> list[Task]:
        """Those of the tasks that have to move for their peers to be spread evenly."""
        load, moves = _load(self._peers()), []
        least = min((load[worker.address] for worker in self._pool.available()), default=0)
        crowded = [task for task in movable if load[task.worker] > least + 1]
        ready: dict[str | None, list[str]] = {}  # tasks of one group differ only in `left`
        while crowded:
            crowded.remove(task := max(crowded, key=lambda t: (load[t.worker], t.incarnation)))
            if task.left not in ready:
                ready[task.left] = [worker.address for worker in self.ready_workers(task)]
            target = min(ready[task.left], key=load.__getitem__, default=task.worker)
            if load[task.worker] > load[target] + 1:
                load.update({task.worker: -1, target: 1})
                moves.append(task)
        return moves

    def note_death(self, worker_id: str) -> None:
        if worker_id in self._nannied:
            self._nanny_deadline = time() + self._nanny_seconds

    def awaits_nanny(self, task: Task) -> bool:
        """Whether a dead worker is about to be replaced, so that the survivors can be spared."""
        if time() >= self._nanny_deadline:
            return False
        return sum(1 for worker in self.matching(task) if worker.nanny) < len(self._nannied)

    def _shunned(self, task: Task) -> set[str | None]:
        return {task.left, *(other.worker_id for other in self.hung)}

    def _usable(self, task: Task) -> list[Any]:
        now, workers = time(), self.matching(task)
        if task.incarnation > 1 or task.started:  # one that is nearly out of time is no place to go
            workers = [one for one in workers if now - one.last_seen < self._timeout * 0.75]
        usable = [worker for worker in workers if not self._pool.fault(worker)]
        if workers and not usable:
            raise ClusterError(self._pool.fault(workers[0]))
        if task.pinned:
            usable = [worker for worker in usable if task.home in _names_of(worker)]
        if not usable:
            called = f" and is called {task.home!r}" if task.pinned else ""
            raise ClusterError(f"no worker that {task.name} may use is running{called}")
        return usable

    def _with_room(self, task: Task, workers: list[Any]) -> list[Any]:
        """A task holds its resources and descriptors as long as it runs, so they must suffice."""
        needs, kind = task.placement.resources, task.kind
        others = [one for one in (*self._own.values(), *self.hung) if one is not task]
        alike = Counter(one.worker_id for one in others if one.kind == kind and one.worker_id)
        supplied = [
            worker
            for worker in workers
            if all(worker.resources[k] >= needs[k] * (alike[worker.server_id] + 1) for k in needs)
        ]
        if not supplied:
            raise ClusterError(
                f"each {kind} holds resources={dict(needs)} while it runs, and the workers have "
                f"too few for {alike.total() + 1} {kind}s: ask for less, or use fewer {kind}s"
            )
        held: Counter[str | None] = Counter()
        for other in self._every.values():
            held[other.worker_id] += other.descriptors * (other is not task)
        limits = {worker.server_id: self._pool.descriptor_limit(worker) for worker in supplied}
        needed = {key: OWN_DESCRIPTORS + held[key] + task.descriptors for key in limits}
        fitting = [one for one in supplied if needed[one.server_id] <= limits[one.server_id]]
        if not fitting:
            worker_id = min(needed, key=needed.__getitem__)
            raise ClusterError(
                f"the workers may open too few files for {task.name}: with it, one would need "
                f"{needed[worker_id]} descriptors, and has {limits[worker_id]}. Raise `ulimit -n` "
                "where the workers start, or run fewer sites or hosts on each"
            )
        return fitting

    def _has_resources(self, worker: Any, task: Task) -> bool:
        """Whether other groups, and tasks that aren't driftsync's, leave enough of them."""
        if not (needs := task.placement.resources):
            return True
        free = Counter(worker.resources)
        for other in self._every.values():
            if other.worker_id == worker.server_id and other is not task:
                free.subtract(other.placement.resources)
        for state in worker.processing:
            if state.key not in self._every:
                free.subtract(state.resource_restrictions or {})
        return all(free[name] >= need - 1e-9 for name, need in needs.items() if need)


def _load(tasks: Iterable[Task]) -> Counter[str | None]:
    return Counter(task.worker for task in tasks if task.is_working)


def _names_of(worker: Any) -> set[str]:
    return {str(worker.name), worker.host, worker.address, worker.address.partition("://")[2]}
