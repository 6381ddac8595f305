"""The scheduler plugin that knows who publishes and who subscribes, and relays between them."""

import asyncio
import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import cloudpickle
from distributed.core import Status
from distributed.diagnostics.plugin import SchedulerPlugin

from . import wire
from .channel import Channel, Subscription, pack, unpack

NAME = "driftsync-pubsub"
HANDLER = "driftsync_pubsub"


@dataclass(eq=False)
class _SessionRecord:
    """What the directory knows of a session: the Pubs and Subs of one worker or client."""

    id: str
    worker: str | None
    channel: Channel
    topics: set[str] = field(default_factory=set)  # those that it publishes
    subs: dict[str, "_SubRecord"] = field(default_factory=dict)  # its Subs
    links: set["_SubRecord"] = field(default_factory=set)  # the Subs that it was told of


@dataclass(eq=False)
class _SubRecord:
    """What the directory knows of a Sub."""

    member: _SessionRecord
    subscription: Subscription
    linked: set[_SessionRecord] = field(default_factory=set)  # the publishers that were told of it
    awaited: set[_SessionRecord] = field(default_factory=set)  # those that have yet to answer
    request: int | None = None  # the `subscribe` that waits for them
    timer: asyncio.TimerHandle | None = None


class Directory(SchedulerPlugin):
    """The topics of a cluster. Every method runs on the scheduler's event loop."""

    name = NAME

    def __init__(self) -> None:
        self._members: dict[str, _SessionRecord] = {}
        self._publishers: dict[str, set[_SessionRecord]] = {}
        self._subscribers: dict[str, set[_SubRecord]] = {}
        self._calls: set[asyncio.Task[None]] = set()

    def topics(self) -> list[str]:
        """The topics that have a Pub or a Sub."""
        return sorted(self._publishers.keys() | self._subscribers.keys())

    def publish(self, topic: str, message: bytes) -> None:
        """Send a message to the topic's present subscribers, in order and without blocking."""
        frames = [bytes(frame) for frame in wire.encode(message)]
        for entry in self._subscribers.get(topic, ()):
            entry.member.channel.send("message", entry.subscription.id, NAME, frames)

    def start(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        scheduler.handlers[HANDLER] = self._serve

    def remove_worker(self, scheduler: Any, worker: str, **kwargs: Any) -> None:
        # A worker that froze, or whose host vanished, leaves its comm open.
        for member in self._members.values():
            if member.worker == worker:
                member.channel.close()

    async def close(self) -> None:
        for member in self._members.values():
            member.channel.close()
        for task in self._calls:
            task.cancel()

    async def _serve(self, comm: Any, session: str, worker: str | None) -> Status:
        member = self._members[session] = _SessionRecord(session, worker, Channel(comm))
        handlers: dict[str, Any] = {
            "publish": self._add_publisher,
            "unpublish": self._remove_publisher,
            "subscribe": self._subscribe,
            "unsubscribe": self._unsubscribe,
            "linked": self._linked,
            "forward": self._forward,
            "call": self._start_call,
            "leave": lambda member: member.channel.close(),
        }
        try:
            await member.channel.serve({op: partial(f, member) for op, f in handlers.items()})
        finally:
            self._remove(member)
        return Status.dont_reply

    def _remove(self, member: _SessionRecord) -> None:
        del self._members[member.id]
        for topic in list(member.topics):
            self._remove_publisher(member, topic)
        for sub in list(member.subs):
            self._unsubscribe(member, sub)
        for entry in member.links:
            entry.linked.remove(member)
            entry.member.channel.send("left", entry.subscription.id, member.id)
            self._stop_awaiting(entry, member)

    def _add_publisher(self, member: _SessionRecord, request: int, topic: str) -> None:
        member.topics.add(topic)
        self._publishers.setdefault(topic, set()).add(member)
        for entry in self._subscribers.get(topic, set()) - member.links:
            self._link(member, entry, answer=False)
        member.channel.send("reply", request, None)

    def _remove_publisher(self, member: _SessionRecord, topic: str) -> None:
        member.topics.discard(topic)
        _discard(self._publishers, topic, member)

    def _subscribe(
        self, member: _SessionRecord, request: int, fields: Sequence[Any], timeout: float
    ) -> None:
        """Reply once every publisher has a link to the Sub, or has had `timeout` to make one."""
        entry = _SubRecord(member, Subscription(*fields), request=request)
        member.subs[entry.subscription.id] = entry
        for topic in entry.subscription.topics:
            self._subscribers.setdefault(topic, set()).add(entry)
            entry.awaited.update(self._publishers.get(topic, ()))
        for publisher in entry.awaited:
            self._link(publisher, entry, answer=True)
        if entry.awaited:
            entry.timer = asyncio.get_running_loop().call_later(timeout, self._confirm, entry)
        else:
            self._confirm(entry)

    def _unsubscribe(self, member: _SessionRecord, sub: str) -> None:
        if entry := member.subs.pop(sub, None):
            self._confirm(entry)
            for topic in entry.subscription.topics:
                _discard(self._subscribers, topic, entry)
            for publisher in entry.linked:
                publisher.links.remove(entry)
                publisher.channel.send("unlink", sub)

    def _link(self, publisher: _SessionRecord, entry: _SubRecord, answer: bool) -> None:
        publisher.links.add(entry)
        entry.linked.add(publisher)
        publisher.channel.send("link", tuple(entry.subscription), answer)

    def _linked(self, publisher: _SessionRecord, session: str, sub: str) -> None:
        if (member := self._members.get(session)) and (entry := member.subs.get(sub)):
            self._stop_awaiting(entry, publisher)

    def _stop_awaiting(self, entry: _SubRecord, publisher: _SessionRecord) -> None:
        entry.awaited.discard(publisher)
        if not entry.awaited:
            self._confirm(entry)

    def _confirm(self, entry: _SubRecord) -> None:
        if entry.timer:
            entry.timer.cancel()
        if entry.request is not None:
            silent = [publisher.worker or "a client" for publisher in entry.awaited]
            entry.member.channel.send("reply", entry.request, silent)
            entry.request = None

    def _forward(self, sender: _SessionRecord, session: str, *message: Any) -> None:
        if member := self._members.get(session):
            member.channel.send(*message)

    def _start_call(self, member: _SessionRecord, request: int, name: str, kwargs: bytes) -> None:
        task = asyncio.create_task(self._call(member, request, name, kwargs))
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)

    async def _call(self, member: _SessionRecord, request: int, name: str, kwargs: bytes) -> None:
        try:
            handler = self._scheduler.handlers.get(name)
            if handler is None or name in self._scheduler.blocked_handlers:
                raise LookupError(f"the scheduler has no handler {name!r}, or blocks it")
            comm = [None] if "comm" in inspect.signature(handler).parameters else []
            result = handler(*comm, **unpack(kwargs))
            reply = True, pack(await result if inspect.isawaitable(result) else result)
        except Exception as error:
            reply = False, _pickle_error(error)
        member.channel.send("reply", request, reply)


def install(scheduler: Any) -> Directory:
    """The scheduler's directory, added if it has none. Call it on the scheduler's loop."""
    if NAME not in scheduler.plugins:
        directory = Directory()
        directory.start(scheduler)
        scheduler.add_plugin(directory, name=NAME)
    return scheduler.plugins[NAME]


def _pickle_error(error: Exception) -> bytes:
    try:
        pickled = cloudpickle.dumps(error)
        cloudpickle.loads(pickled)
    except Exception:
        return cloudpickle.dumps(RuntimeError(repr(error)))
    return pickled


def _discard(index: dict[str, set[Any]], topic: str, item: object) -> None:
    items = index.get(topic, set())
    items.discard(item)
    if not items:
        index.pop(topic, None)
