"""Hosts as worker futures: placing and starting them, and hearing of their deaths."""

from __future__ import annotations

import itertools
import secrets
import time
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from distributed import Client, Future

from ...cluster.checks import check_cluster
from ...cluster.connection import open_client
from ...cluster.errors import ClusterError
from ...cluster.local import started_here
from ...common.signals import Interrupts
from ...pubsub import Pub, Sub
from ...pubsub.config import read_settings
from ...workers.envs import shortcut, wire
from ...workers.envs.host_task import (
    HostSpec,
    commands_topic,
    import_fault,
    observations_topic,
    owner_topic,
    run_host,
)
from .hosts import HostLink, Hosts
from .replies import Replies
from .settings import FleetSettings

_POLL_SECONDS = 0.1
#: How long a dead worker's nanny gets to start another, before its host joins other hosts.
_NANNY_SECONDS = 15.0


@dataclass
class _Task:
    pub: Pub
    future: Future
    has_nanny: bool
    offered: shortcut.Offered | None
    pipes: shortcut.Shortcut | None = None


class DaskHosts(Hosts):
    def __init__(
        self, client: Client | None, settings: FleetSettings, interrupts: Interrupts
    ) -> None:
        self.id = f"fleet-{secrets.token_hex(6)}"
        self._settings = settings
        self._interrupts = interrupts
        self._numbers = itertools.count()
        self._tasks: dict[HostLink, _Task] = {}
        self._dead: set[str | None] = set()
        #: Workers with a hung thread of this fleet.
        self._stuck: set[str | None] = set()
        #: How many workers there should be once the nannies have done their work, and by when.
        self._expected = (0, 0.0)
        with ExitStack() as stack:
            self.client = stack.enter_context(open_client(client))
            self.n_workers = len(self._workers())
            self._seen = self.n_workers
            topics = [observations_topic(self.id), owner_topic(self.id)]
            self._replies = Replies(stack.enter_context(Sub(topics, client=self.client)))
            self._stack = stack.pop_all()

    def start(self, variables: Sequence[Mapping[str, str]]) -> list[HostLink]:
        deadline = time.monotonic() + self._settings.startup_timeout
        links: list[HostLink] = []
        few = len(self._tasks) + len(variables) <= shortcut.MOST_HOSTS
        self._may_shortcut = few and read_settings().route == "auto"
        try:
            workers = self._await_workers(deadline)
            links += (self._submit(own, workers) for own in variables)
            for position, own in enumerate(variables):
                while not self._await_start(links[position], deadline):
                    self.drop(links[position], hung=False)
                    links[position] = self._submit(own, self._await_workers(deadline))
        except BaseException:
            for link in links:
                self._forget(link)
            raise
        self._replies.all_near = all(task.pipes for task in self._tasks.values())
        return links

    def receive(self, timeout: float) -> bytes | None:
        return self._replies.get(timeout)

    def alive(self, link: HostLink) -> bool:
        """The scheduler ends a host's subscription when it loses the worker."""
        return bool(self._tasks[link].pub.subscribers)

    def drop(self, link: HostLink, *, hung: bool) -> None:
        has_nanny = self._tasks[link].has_nanny
        self._forget(link)
        if hung and not started_here(self.client):
            self._stuck.add(link.worker)
            warnings.warn(
                f"a call hangs on {link.place}, and its thread is abandoned; restart that worker "
                'to free it, or use isolation="process"',
                RuntimeWarning,
                stacklevel=2,
            )
            return
        if hung and link.worker not in self._dead:
            with self._interrupts.allowed(), suppress(KeyError):  # it has died meanwhile
                self.client.restart_workers([link.worker], raise_for_error=False)
        self._dead.add(link.worker)
        if has_nanny:
            self._expected = self._seen, time.monotonic() + _NANNY_SECONDS

    def close(self) -> None:
        for link in list(self._tasks):  # a traceback may hold a link, but mustn't its topic
            link.put = _nowhere
            self._release(self._tasks.pop(link))
        self._stack.close()

    def _forget(self, link: HostLink) -> None:
        """The Pub closes when it is collected. To close it here would wait for a frozen peer."""
        if link in self._tasks:
            with suppress(ConnectionError):
                link.put(wire.write(wire.Command(0, "close", (), None)), False)
            link.put = _nowhere
            task = self._tasks.pop(link)
            self._release(task)
            task.future.release()

    def _release(self, task: _Task) -> None:
        if task.offered:
            task.offered.close()
        if task.pipes:
            self._replies.remove(task.pipes)
            task.pipes.close()
            task.pipes = None

    def _put(self, task: _Task, message: bytes, quick: bool) -> None:
        pipes = task.pipes
        if not (quick and pipes and self._replies.all_near and pipes.send(message)):
            task.pub.put(message)
            if pipes:
                pipes.send(shortcut.ON_TOPIC)

    def _workers(self) -> dict[str, dict[str, Any]]:
        settings = self._settings
        addresses = check_cluster(self.client, settings.workers, settings.resources)
        known = self.client.sync(self.client.scheduler.identity, n_workers=-1)["workers"]
        return {address: known[address] for address in addresses if address in known}

    def _await_workers(self, deadline: float) -> dict[str, dict[str, Any]]:
        """Dask doesn't tell a client of workers that join, so this asks until they have."""
        count, patience = self._expected
        while True:
            try:
                workers = self._workers()
            except ClusterError:
                if time.monotonic() >= deadline or self.client.status != "running":
                    raise
            else:
                fresh = workers.keys() - self._dead
                if workers and (len(fresh) >= count or time.monotonic() >= min(patience, deadline)):
                    self._seen = len(fresh)
                    return workers
            with self._interrupts.allowed():
                time.sleep(_POLL_SECONDS)

    def _submit(self, variables: Mapping[str, str], workers: dict[str, dict[str, Any]]) -> HostLink:
        settings, number = self._settings, next(self._numbers)
        address = self._place(workers)
        isolated = settings.isolation == "process"
        pub = Pub(commands_topic(self.id, number), client=self.client)
        offered = shortcut.offer() if self._may_shortcut else None
        own = started_here(self.client)
        spec = HostSpec(
            self.id, number, isolated, variables, own, offered.address if offered else None
        )
        try:
            future = self.client.submit(
                run_host,
                spec,
                key=f"driftsync-host-{self.id}-{number}",
                workers=[address],
                resources=settings.resources or None,
                pure=False,
            )
        except BaseException:
            if offered:
                offered.close()
            raise
        task = _Task(pub, future, bool(workers[address].get("nanny")), offered)
        link = HostLink(partial(self._put, task), f"the worker at {address}", address)
        self._tasks[link] = task
        return link

    def _place(self, workers: dict[str, dict[str, Any]]) -> str:
        needs = self._settings.resources or {}
        hosts = Counter(link.worker for link in self._tasks)
        free = [
            address
            for address, worker in workers.items()
            if all(
                worker["resources"].get(name, 0)
                >= need * (hosts[address] + (address in self._stuck) + 1)
                for name, need in needs.items()
            )
        ]
        if not free:
            raise ClusterError(
                f"each host holds resources={dict(needs)} while it runs, and the workers have too "
                f"few for {hosts.total() + 1} hosts: ask for less, or lower n_hosts"
            )
        last = self._dead, self._stuck, self._settings.avoid
        return min(free, key=lambda a: (*(a in shunned for shunned in last), hosts[a], a))

    def _await_start(self, link: HostLink, deadline: float) -> bool:
        """Returns False if the worker has died. Its future would stay pending for ever."""
        task = self._tasks[link]
        while True:
            with suppress(TimeoutError):
                task.pub.wait_for_subscribers(1, _POLL_SECONDS)
                if task.offered and (pipes := task.offered.taken()):
                    task.pipes = pipes
                    self._replies.add(pipes)
                return True
            self._interrupts.deliver()
            if link.worker not in self.client.nthreads():
                return False
            if task.future.status == "error":
                task.future.result()
            if time.monotonic() >= deadline:
                raise ClusterError(
                    f"no host started on {link.place} in {self._settings.startup_timeout:g} s: "
                    "free its threads and resources, or raise startup_timeout"
                )


def import_faults(
    recipe: bytes, client: Client | None, workers: Any, resources: Any
) -> dict[str, str | None]:
    with open_client(client) as client:
        addresses = check_cluster(client, workers, resources)
        futures = [client.submit(import_fault, recipe, workers=[a], pure=False) for a in addresses]
        return dict(zip(addresses, client.gather(futures), strict=True))


def _nowhere(message: bytes, quick: bool) -> None:
    """What is put for a host that was given up."""
