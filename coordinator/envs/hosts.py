"""Where hosts run: the interface, and the backend that runs them in this process."""

from __future__ import annotations

import mmap
import queue
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ...workers.envs import wire
from ...workers.envs.failures import Failure, raised
from ...workers.envs.host import Host
from ...workers.envs.slots import ProcessSlots, ThreadSlots


@dataclass(eq=False)
class HostLink:
    """The client's end of one host. A host that replaces another has a new one."""

    #: Sends a command, and is told whether it may go through a pipe.
    put: Callable[[bytes, bool], object]
    #: For messages, as in "on the worker at …".
    place: str
    worker: str | None = None
    sharing: int = wire.MAY_SHARE
    memory: mmap.mmap | None = None
    #: A call was given up, and the host may still be at it.
    busy: bool = False
    #: A build awaits its answer.
    building: bool = False
    #: The names of the policies that it holds.
    policies: Sequence[str] = ()


class HostLoss(NamedTuple):
    """Why a host is gone."""

    reason: str
    #: None if it crashed. If it left as planned, the snapshots that it handed over, by index.
    snapshots: dict[int, bytes] | None = None


class Hosts(ABC):
    #: How many hosts a fleet has unless it is told.
    n_workers: int

    @abstractmethod
    def start(self, variables: Sequence[Mapping[str, str]], movable: bool) -> list[HostLink]:
        """Start a host for each set of variables. ``movable`` ones may move to spread the load."""

    @abstractmethod
    def receive(self, timeout: float) -> bytes | None:
        """The next reply of any host. Raises ConnectionError if the cluster is gone."""

    @abstractmethod
    def close(self) -> None: ...

    def loss(self, link: HostLink) -> HostLoss | None:
        """Why the host is gone, if it is. It says so once."""
        return None

    def drop(self, link: HostLink, *, hung: bool) -> None:  # noqa: B027
        """Give up a host that has died or doesn't answer."""

    def exception(self, failure: Failure) -> BaseException | None:
        """The very exception behind a failure, if it was raised in this process."""
        return None


class InlineHosts(Hosts):
    """A command runs as it is put, on the caller's stack."""

    n_workers = 1

    def __init__(self, isolated: bool) -> None:
        self._isolated = isolated
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._hosts: list[Host] = []
        self._exceptions: dict[tuple[int, str], BaseException] = {}
        self._open = True

    def start(self, variables: Sequence[Mapping[str, str]], movable: bool) -> list[HostLink]:
        hosts = [Host(self._slots(own), self._replies.put) for own in variables]
        self._hosts += hosts
        return [
            HostLink(partial(_handle, host), "this machine", sharing=wire.NO_SHARING)
            for host in hosts
        ]

    def receive(self, timeout: float) -> bytes | None:
        try:
            return self._replies.get(timeout=timeout)
        except queue.Empty:
            return None

    def exception(self, failure: Failure) -> BaseException | None:
        return self._exceptions.pop((failure.env, failure.summary), None)

    def close(self) -> None:
        self._open = False
        while self._hosts:
            self._hosts.pop().close()

    def _slots(self, variables: Mapping[str, str]) -> ThreadSlots | ProcessSlots:
        if self._isolated:
            return ProcessSlots(variables, lambda: self._open)
        return ThreadSlots(self._keep)

    def _keep(self, index: int, error: BaseException) -> Failure:
        """A debugger needs the exception's own frames."""
        failure = raised(index, error)
        self._exceptions[index, failure.summary] = error
        return failure


def _handle(host: Host, message: bytes, quick: bool) -> None:
    host.handle(message)
