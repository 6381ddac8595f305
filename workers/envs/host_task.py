"""A host as a Dask task."""

from __future__ import annotations

import os
import pickle
import random
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache

import numpy as np
from distributed import get_worker

from ...cluster.member import Member, topic
from ...cluster.task import Task
from ...common.signals import leave_process_group
from ...pubsub import Pub, Sub
from .host import Host
from .mailbox import Mailbox
from .pipes import PipeAddress, open_pipes
from .slots import ProcessSlots, ThreadSlots

_CHECK_SECONDS = 0.25

_lock = threading.Lock()
#: For each variable that this process's hosts have set: how many did, and its earlier value.
_held: dict[str, tuple[int, str | None]] = {}


@dataclass(frozen=True)
class HostSpec:
    isolated: bool
    variables: Mapping[str, str]
    #: Whether driftsync started the worker, and so may take it out of the terminal's reach.
    own_worker: bool
    pipes: PipeAddress | None


def commands_topic(host: Task) -> str:
    return topic(host.group, f"host/{host.number}")


def observations_topic(fleet: str) -> str:
    return topic(fleet, "observations")


def run_host(member: Member, spec: HostSpec) -> None:
    if spec.own_worker:
        leave_process_group()
    if not get_worker().address.startswith("inproc://"):
        _seed_global_generators()
    with ExitStack() as stack:
        if not spec.isolated:
            stack.enter_context(_variables(spec.variables))
        replies = stack.enter_context(Pub(observations_topic(member.task.group)))
        wanted = member.wanted
        slots = ProcessSlots(spec.variables, wanted) if spec.isolated else ThreadSlots()
        if pipes := open_pipes(spec.pipes):
            stack.callback(pipes.close)
        # It comes last, since the client takes the subscription to mean that the host is ready.
        commands = stack.enter_context(Sub(commands_topic(member.task)))
        mailbox = Mailbox(commands, replies, pipes)

        def is_cancelled(ticket: int) -> bool:
            return mailbox.cancels(ticket) or not wanted() or member.must_move

        host = Host(slots, mailbox.put, is_cancelled)
        stack.callback(host.close)
        with suppress(ConnectionError):  # the worker is closing, or has lost its scheduler
            if _serve(host, mailbox, member):
                member.hand_over(host.hand_over())


def _serve(host: Host, mailbox: Mailbox, member: Member) -> bool:
    """Carry out commands until the host is to end. Returns whether it is to move."""
    check_at = 0.0
    while not member.must_move:
        try:
            if not host.handle(mailbox.get(_CHECK_SECONDS)):
                return False
        except TimeoutError:
            if not member.wanted():
                return False
        if (now := time.monotonic()) >= check_at:
            check_at = now + _CHECK_SECONDS
            member.wanted()
    return True


def import_fault(recipe: bytes) -> str | None:
    """Why this process can't import an environment, if it can't."""
    try:
        pickle.loads(recipe).load()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


@cache
def _seed_global_generators() -> None:
    """Workers that were forked, or that ran a script which seeds, would all draw alike."""
    np.random.seed()
    random.seed()


@contextmanager
def _variables(variables: Mapping[str, str]) -> Iterator[None]:
    with _lock:
        for name, value in variables.items():
            if name in _held and os.environ.get(name) != value:
                raise ValueError(
                    f"two hosts in one process can't have different values of {name}: "
                    'use one host for each worker, or isolation="process"'
                )
        for name, value in variables.items():
            users, earlier = _held.get(name, (0, os.environ.get(name)))
            _held[name] = users + 1, earlier
            os.environ[name] = value
    try:
        yield
    finally:
        with _lock:
            for name in variables:
                users, earlier = _held.pop(name)
                if users > 1:
                    _held[name] = users - 1, earlier
                elif earlier is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = earlier
