"""The commands that await an answer, and the calls that collect the answers."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...workers.envs.batches import Tree
from ...workers.envs.step_batch import StepBatch
from .errors import EnvCrashError, EnvError, lost_error, name_envs
from .hosts import HostLink


@dataclass(eq=False, slots=True)
class Call:
    """Collects the answers to one or more commands."""

    #: For messages, as in "failed in step".
    doing: str
    eager: bool = False
    #: Whether the caller copies the observations before it sends again, so memory can be shared.
    sharing: bool = False
    missing: int = 0
    rows: list[StepBatch] = field(default_factory=list)
    values: dict[int, Any] = field(default_factory=dict)
    #: What a job has emitted.
    parts: list[Any] = field(default_factory=list)
    errors: dict[int, EnvError] = field(default_factory=dict)
    #: Environments were lost, so there is no point in waiting for the others.
    lost: bool = False

    def settled(self) -> bool:
        return not self.missing or self.lost

    def check(self) -> None:
        """Raise the error of a loss, or else of the first environment that failed."""
        if errors := self.errors:
            losses = [error for error in errors.values() if isinstance(error, EnvCrashError)]
            error = losses[0] if losses else errors[min(errors)]
            if others := errors.keys() - set(error.indices):
                error.add_note(f"The call also failed for {name_envs(others)}.")
            raise error


@dataclass(eq=False, slots=True)
class Request:
    """One host's part of a call."""

    call: Call
    link: HostLink
    operation: str
    indices: Sequence[int]
    arguments: Tree
    limit: float | None
    deadline: float
    ticket: int = 0
    #: The indices that have no answer yet.
    left: Sequence[int] = ()

    @property
    def builds(self) -> bool:
        return self.operation == "build"

    @property
    def restarts(self) -> bool:
        """Whether it builds environments in the place of lost ones."""
        return self.builds and bool(self.arguments[0][-1])


class Ledger:
    """The unanswered requests by their tickets, which keep a late answer from another call."""

    def __init__(self) -> None:
        self.open: dict[int, Request] = {}
        self.next_ticket = itertools.count(1).__next__

    def add(self, request: Request, ticket: int = 0) -> int:
        request.ticket, request.left = ticket or self.next_ticket(), request.indices
        request.call.missing += len(request.indices)
        self.open[request.ticket] = request
        return request.ticket

    def settle(self, request: Request, indices: Collection[int] | None = None) -> None:
        """Stop waiting for some of a request's environments, by default for all."""
        left = () if indices is None else [i for i in request.left if i not in indices]
        request.call.missing -= len(request.left) - len(left)
        request.left = left
        if not left:
            self.open.pop(request.ticket, None)

    def abandon(self, call: Call) -> None:
        """Stop waiting for a call, except for builds, whose answers say what exists."""
        for request in list(self.open.values()):
            if request.call is call and not request.builds:
                request.link.busy = True
                self.settle(request)

    def fail_all(self, reason: str) -> None:
        for request in list(self.open.values()):
            error = lost_error(request.left, reason)
            request.call.errors.update(dict.fromkeys(request.left, error))
            self.settle(request)

    def withdraw(self, indices: Iterable[int]) -> list[tuple[Request, list[int]]]:
        """Stop waiting for these environments. Returns what was asked of which."""
        lost, unanswered = set(indices), []
        for request in list(self.open.values()):
            if left := [index for index in request.left if index in lost]:
                unanswered.append((request, left))
                self.settle(request, lost)
        return unanswered

    def overdue(self, now: float) -> dict[HostLink, Request]:
        """A late request of each host that has one. Those that wait behind a build aren't late."""
        building = {request.link for request in self.open.values() if request.builds}
        return {
            request.link: request
            for request in self.open.values()
            if request.deadline <= now and (request.builds or request.link not in building)
        }
