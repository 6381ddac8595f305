"""A long-lived task's side of its `TaskGroup`: checking in, listening, and reporting faults."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from typing import Any

from distributed import get_worker, secede

from ..common.pickling import PackedError
from ..common.stash import Stash
from ..pubsub import Pub, Sub
from ..pubsub.scheduler import call
from . import parcels
from .task import Task

HANDLER = "driftsync_groups"

#: The topic on which a group tells its tasks to return. A key tells that task to hand over.
STOP = "stop"
#: The topic on which it tells its client that a task has moved, has started or is gone.
CHANGES = "changes"


class LinkLost(Exception):
    """A link of the group's own broke. Unlike an error in a user's code, it is worth a restart."""


def topic(group_id: str, name: str) -> str:
    return f"{group_id}/{name}"


def ask(
    group_id: str | None,
    method: str,
    *args: Any,
    client: Any = None,
    worker: Any = None,
    **kwargs: Any,
) -> Any:
    """Call a method of a group, or with no id of the `Supervisor`, from a task or a client."""
    request = pickle.dumps((group_id, method, args, kwargs))
    return pickle.loads(call(HANDLER, client=client, worker=worker, request=request))


def over_link(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    try:
        return function(*arguments, **keywords)
    except ConnectionError as error:
        raise LinkLost(str(error)) from error


class Member:
    """One incarnation of a task."""

    def __init__(self, task: Task, start_data: Any, sub: Sub, stack: ExitStack) -> None:
        self.task = task
        #: What `TaskGroup.start_data` gave it.
        self.start_data = start_data
        self.sub = sub
        #: Closes when the task ends.
        self.stack = stack
        self._owner = {"worker": sub.worker, "client": sub.client}
        self._stopped = False
        #: Set by `wanted`, when the task is to call `hand_over` and return.
        self.must_move = False

    def run(self, work: Callable[..., None], *arguments: Any) -> None:
        """Call ``work(self, *arguments)``, and report what it raises."""
        try:
            work(self, *arguments)
        except BaseException as error:
            self.report(error, running=False)

    def get(self, timeout: float | None) -> Any:
        """The next message, or None if the time runs out or the Sub is woken."""
        try:
            return over_link(self.sub.get, timeout)
        except TimeoutError:
            return None

    def wanted(self) -> bool:
        """Whether to go on. It is for a task that listens to `STOP` alone."""
        try:
            while not self._stopped and (key := self.get(0)) is not None:
                self._stopped = self._stopped or not key
                self.must_move = self.must_move or key == self.task.key.encode()
        except LinkLost:
            self._stopped = True
        return not self._stopped

    def hand_over(self, state: Any) -> None:
        """Leave a state with the group, for the client to start a successor from."""
        self.ask("keep_state", self.task.key, parcels.send(Stash.of(state), self.ask))

    def publisher(self, name: str, lossy: bool = False) -> Pub:
        pub: Pub = over_link(Pub, topic(self.task.group, name), lossy=lossy, **self._owner)
        self.stack.callback(pub.close)
        return pub

    def put(self, pub: Pub, message: Any) -> None:
        over_link(pub.put, message)

    def ask(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        """Any thread may ask."""
        return over_link(ask, self.task.group, method, *arguments, **self._owner, **keywords)

    def report(self, error: BaseException, running: bool = True) -> None:
        """Tell the group of an exception, and whether the task goes on ``running`` after it."""
        who = self.task.key, self.task.incarnation
        if isinstance(error, LinkLost):
            self.ask("report_loss", *who, str(error))
        else:
            self.ask("report_failure", *who, PackedError.of(error), running)


def run_member(
    group_id: str, topics: Iterable[str], work: Callable[..., None], *arguments: Any
) -> None:
    """The Dask task of every member: check in, call ``work(member, *arguments)``, and report."""
    secede()  # so that any number fit on a worker
    worker = get_worker()
    # Without a way to the scheduler there is nobody to tell. The group sees the task end.
    with suppress(LinkLost), ExitStack() as stack:
        # Listening comes first: a group that is still on at the check-in can then not end unheard.
        sub = over_link(Sub, [topic(group_id, name) for name in topics])
        with closing(sub):  # before the Pubs, or two tasks could each wait for the other to read
            who = worker.get_current_task(), worker.id
            if not (answer := over_link(ask, group_id, "check_in", *who)):
                return
            task, start_data = answer
            Member(task, start_data, sub, stack).run(work, *arguments)
