"""Hosts as the tasks of a `TaskGroup`, and the client's connections to them."""

from __future__ import annotations

import itertools
import secrets
import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
from distributed import Client

from ...cluster.checks import check_cluster
from ...cluster.client import GroupClient
from ...cluster.connection import open_client
from ...cluster.errors import ClusterError
from ...cluster.group import TaskGroup
from ...cluster.local import started_here
from ...cluster.task import STAYS, Placement, Task, task_key
from ...cluster.worker_pool import DIED
from ...common.signals import Interrupts
from ...pubsub import Pub, Sub
from ...pubsub.config import read_settings
from ...workers.envs import wire
from ...workers.envs.host_task import (
    HostSpec,
    commands_topic,
    import_fault,
    observations_topic,
    run_host,
)
from ...workers.envs.pipes import MOST_HOSTS, ON_TOPIC, PipeOffer, PipePair, offer_pipes
from .hosts import HostLink, HostLoss, Hosts
from .replies import Replies
from .settings import FleetSettings

#: How long a dead worker's nanny gets to start another, before its host joins other hosts.
_NANNY_SECONDS = 15.0


@dataclass
class _HostTask:
    task: Task
    pub: Pub
    offered: PipeOffer | None
    pipes: PipePair | None = None


class DaskHosts(Hosts):
    """Runs hosts as Dask tasks.

    A lost host is replaced by a new task: Dask won't run a key again while its thread hangs.
    """

    def __init__(
        self, client: Client | None, settings: FleetSettings, interrupts: Interrupts
    ) -> None:
        self._settings = settings
        self._interrupts = interrupts
        self._placement = Placement.of(settings.workers, settings.resources, settings.avoid)
        self._numbers = itertools.count()
        self._tasks: dict[HostLink, _HostTask] = {}
        patience = min(_NANNY_SECONDS, settings.startup_timeout / 2)
        group = TaskGroup(f"fleet-{secrets.token_hex(6)}", nanny_seconds=patience)
        with ExitStack() as stack:
            self._client = stack.enter_context(open_client(client))
            where = settings.workers, settings.resources
            self.n_workers = len(check_cluster(self._client, *where, settings.n_hosts))
            self._group = GroupClient.open(self._client, group)
            stack.callback(self._group.close)
            sub = Sub(observations_topic(group.id), client=self._client)
            self._replies = Replies(stack.enter_context(sub))
            self._stack = stack.pop_all()

    def start(self, variables: Sequence[Mapping[str, str]], movable: bool) -> list[HostLink]:
        deadline = time.monotonic() + self._settings.startup_timeout
        few = len(self._tasks) + len(variables) <= MOST_HOSTS
        may_pipe = few and read_settings().route == "auto"
        numbers = [next(self._numbers) for _ in variables]
        new_task = partial(Task, self._group.id, "host", name="the host", placement=self._placement)
        tasks = [new_task(number, hands_over=True, movable=movable) for number in numbers]
        links: list[HostLink] = []
        try:
            tasks = self._group.add(tasks, replacing=numbers[0] > 0)
            links += map(partial(self._submit, may_pipe), tasks, variables)
            for link in links:
                self._await_start(link, deadline)
        except BaseException:
            for link in links:
                self._disconnect(link)
            for task in tasks:
                self._group.dismiss(task)
            raise
        self._replies.all_piped = all(host.pipes for host in self._tasks.values())
        return links

    def receive(self, timeout: float) -> bytes | None:
        return self._replies.get(timeout)

    def loss(self, link: HostLink) -> HostLoss | None:
        task = self._group.latest(self._tasks[link].task)
        if not task.loss:
            return None
        if task.error:
            return HostLoss(f"on {link.place}, {task.loss}")
        if task.has_moved:
            reason = f"{link.place} {task.fate or 'had too many hosts'}"
            return HostLoss(reason, self._group.state_left_by(task) or {})
        return HostLoss(
            f"{link.place} {'died or left' if task.fate in (None, DIED) else task.fate}"
        )

    def drop(self, link: HostLink, *, hung: bool) -> None:
        task, own_worker = self._disconnect(link), started_here(self._client)
        try:
            if hung and own_worker:
                with self._interrupts.allowed(), suppress(KeyError):  # it has died meanwhile
                    self._client.restart_workers([link.worker], raise_for_error=False)
        finally:
            self._group.dismiss(task, hung)
        if hung and not own_worker:
            warnings.warn(
                f"a call hangs on {link.place}, and its thread is abandoned; restart that worker "
                'to free it, or use isolation="process"',
                RuntimeWarning,
                stacklevel=2,
            )

    def close(self) -> None:
        for link in list(self._tasks):
            self._disconnect(link)
        self._stack.close()

    def _submit(self, may_pipe: bool, task: Task, variables: Mapping[str, str]) -> HostLink:
        pub = Pub(commands_topic(task), client=self._client)
        offered = offer_pipes() if may_pipe else None
        isolated, own_worker = self._settings.isolation == "process", started_here(self._client)
        spec = HostSpec(isolated, variables, own_worker, offered.address if offered else None)
        host = _HostTask(task, pub, offered)
        link = HostLink(partial(self._put, host), task.place)
        self._tasks[link] = host
        self._group.submit(task, run_host, spec)
        return link

    def _await_start(self, link: HostLink, deadline: float) -> None:
        host = self._tasks[link]
        task = self._group.await_start(host.task, host.pub, deadline, self._interrupts)
        if task is None:
            raise ClusterError(
                f"no host started on {self._group.latest(host.task).place} in "
                f"{self._settings.startup_timeout:g} s: "
                "free its threads and resources, or raise startup_timeout"
            )
        if task.error:
            raise task.error.unpack()
        link.place, link.worker = task.place, task.worker
        if host.offered and (pipes := host.offered.taken()):
            host.pipes = pipes
            self._replies.add(pipes)

    def _put(self, host: _HostTask, message: bytes, quick: bool) -> None:
        pipes = host.pipes
        if not (quick and pipes and self._replies.all_piped and pipes.send(message)):
            host.pub.put(message)
            if pipes:
                pipes.send(ON_TOPIC)

    def _disconnect(self, link: HostLink) -> Task:
        """Tell a host to close, and let go of its pipes and its Pub.

        The Pub closes when it is collected. To close it here would wait for a frozen peer.
        """
        with suppress(ConnectionError):
            link.put(wire.write(wire.Command(0, "close", (), None)), False)
        link.put = _nowhere  # a traceback may hold a link, but mustn't hold its topic
        host = self._tasks.pop(link)
        if host.offered:
            host.offered.close()
        if host.pipes:
            self._replies.remove(host.pipes)
            host.pipes.close()
            host.pipes = None
        return host.task


def import_faults(
    recipe: bytes, client: Client | None, workers: Any, resources: Any
) -> dict[str, str | None]:
    with open_client(client) as client:
        addresses = check_cluster(client, workers, resources)
        # Held to a worker that has just died, a task would wait for ever.
        submit = partial(client.submit, import_fault, recipe, allow_other_workers=True)
        with dask.annotate(**{STAYS: True}):
            futures = [submit(workers=[one], key=task_key("import")) for one in addresses]
        return dict(zip(addresses, client.gather(futures), strict=True))


def _nowhere(message: bytes, quick: bool) -> None:
    """Discard a message for a host that was given up."""
