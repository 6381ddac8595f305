"""The scheduler plugin that knows who publishes and who subscribes, and relays between them."""

import asyncio
import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from distributed.core import Status
from distributed.diagnostics.plugin import SchedulerPlugin

from ..common.pickling import PackedError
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

    session: _SessionRecord
    subscription: Subscription
    linked: set[_SessionRecord] = field(default_factory=set)  # the publishers that were told of it
    awaited: set[_SessionRecord] = field(default_factory=set)  # those that have yet to answer
    request: int | None = None  # the `subscribe` that waits for them
    timer: asyncio.TimerHandle | None = None


class Directory(SchedulerPlugin):
    """The topics of a cluster. Every method runs on the scheduler's event loop."""

    name = NAME

    def __init__(self) -> None:
        self._sessions: dict[str, _SessionRecord] = {}
        self._publishers: dict[str, set[_SessionRecord]] = {}
        self._subscribers: dict[str, set[_SubRecord]] = {}
        self._calls: set[asyncio.Task[None]] = set()

    def topics(self) -> list[str]:
        """The topics that have a Pub or a Sub."""
        return sorted(self._publishers.keys() | self._subscribers.keys())

    def publish(self, topic: str, message: bytes) -> None:
        """Send a message to the topic's present subscribers, in order and without blocking."""
        frames = [bytes(frame) for frame in wire.encode(message)]
        for sub in self._subscribers.get(topic, ()):
            sub.session.channel.send("message", sub.subscription.id, NAME, frames)

    def start(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        scheduler.handlers[HANDLER] = self._serve

    def remove_worker(self, scheduler: Any, worker: str, **kwargs: Any) -> None:
        # A worker that froze, or whose host vanished, leaves its comm open.
        for session in self._sessions.values():
            if session.worker == worker:
                session.channel.close()

    async def close(self) -> None:
        for session in self._sessions.values():
            session.channel.close()
        for task in self._calls:
            task.cancel()

    async def _serve(self, comm: Any, session: str, worker: str | None) -> Status:
        await comm.write(has_tls(self._scheduler))
        record = self._sessions[session] = _SessionRecord(session, worker, Channel(comm))
        handlers: dict[str, Any] = {
            "publish": self._add_publisher,
            "unpublish": self._remove_publisher,
            "subscribe": self._subscribe,
            "unsubscribe": self._unsubscribe,
            "linked": self._linked,
            "forward": self._forward,
            "call": self._start_call,
            "ping": lambda asking, request: asking.channel.send("reply", request, None),
            "leave": lambda leaving: leaving.channel.close(),
        }
        try:
            await record.channel.serve({op: partial(f, record) for op, f in handlers.items()})
        finally:
            self._remove(record)
        return Status.dont_reply

    def _remove(self, session: _SessionRecord) -> None:
        del self._sessions[session.id]
        for topic in list(session.topics):
            self._remove_publisher(session, topic)
        for sub_id in list(session.subs):
            self._unsubscribe(session, sub_id)
        for sub in session.links:
            sub.linked.remove(session)
            sub.session.channel.send("left", sub.subscription.id, session.id)
            self._stop_awaiting(sub, session)

    def _add_publisher(self, session: _SessionRecord, request: int, topic: str) -> None:
        session.topics.add(topic)
        self._publishers.setdefault(topic, set()).add(session)
        for sub in self._subscribers.get(topic, set()) - session.links:
            self._link(session, sub, answer=False)
        session.channel.send("reply", request, None)

    def _remove_publisher(self, session: _SessionRecord, topic: str) -> None:
        session.topics.discard(topic)
        _discard(self._publishers, topic, session)

    def _subscribe(
        self, session: _SessionRecord, request: int, fields: Sequence[Any], timeout: float
    ) -> None:
        """Reply once every publisher has a link to the Sub, or has had `timeout` to make one."""
        sub = _SubRecord(session, Subscription(*fields), request=request)
        session.subs[sub.subscription.id] = sub
        for topic in sub.subscription.topics:
            self._subscribers.setdefault(topic, set()).add(sub)
            sub.awaited.update(self._publishers.get(topic, ()))
        for publisher in sub.awaited:
            self._link(publisher, sub, answer=True)
        if sub.awaited:
            sub.timer = asyncio.get_running_loop().call_later(timeout, self._confirm, sub)
        else:
            self._confirm(sub)

    def _unsubscribe(self, session: _SessionRecord, sub_id: str) -> None:
        if sub := session.subs.pop(sub_id, None):
            self._confirm(sub)
            for topic in sub.subscription.topics:
                _discard(self._subscribers, topic, sub)
            for publisher in sub.linked:
                publisher.links.remove(sub)
                publisher.channel.send("unlink", sub_id)

    def _link(self, publisher: _SessionRecord, sub: _SubRecord, answer: bool) -> None:
        publisher.links.add(sub)
        sub.linked.add(publisher)
        publisher.channel.send("link", tuple(sub.subscription), answer)

    def _linked(self, publisher: _SessionRecord, session_id: str, sub_id: str) -> None:
        if (session := self._sessions.get(session_id)) and (sub := session.subs.get(sub_id)):
            self._stop_awaiting(sub, publisher)

    def _stop_awaiting(self, sub: _SubRecord, publisher: _SessionRecord) -> None:
        sub.awaited.discard(publisher)
        if not sub.awaited:
            self._confirm(sub)

    def _confirm(self, sub: _SubRecord) -> None:
        if sub.timer:
            sub.timer.cancel()
        if sub.request is not None:
            silent = [publisher.worker or "a client" for publisher in sub.awaited]
            sub.session.channel.send("reply", sub.request, silent)
            sub.request = None

    def _forward(self, sender: _SessionRecord, session_id: str, *message: Any) -> None:
        if session := self._sessions.get(session_id):
            session.channel.send(*message)

    def _start_call(self, session: _SessionRecord, request: int, name: str, kwargs: bytes) -> None:
        task = asyncio.create_task(self._call(session, request, name, kwargs))
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)

    async def _call(self, session: _SessionRecord, request: int, name: str, kwargs: bytes) -> None:
        try:
            handler = self._scheduler.handlers.get(name)
            if handler is None or name in self._scheduler.blocked_handlers:
                raise LookupError(f"the scheduler has no handler {name!r}, or blocks it")
            comm = [None] if "comm" in inspect.signature(handler).parameters else []
            result = handler(*comm, **unpack(kwargs))
            reply: Any = True, pack(await result if inspect.isawaitable(result) else result)
        except Exception as error:
            reply = False, tuple(PackedError.of(error, frames=False))
        session.channel.send("reply", request, reply)


def has_tls(node: Any) -> bool:
    """Whether a scheduler, worker or client is set up for TLS, however its address is spelt."""
    return node.connection_args.get("ssl_context") is not None


def install(scheduler: Any) -> Directory:
    """The scheduler's directory, added if it has none. Call it on the scheduler's loop."""
    if NAME not in scheduler.plugins:
        directory = Directory()
        directory.start(scheduler)
        scheduler.add_plugin(directory, name=NAME)
    return scheduler.plugins[NAME]


def _discard(index: dict[str, set[Any]], topic: str, item: object) -> None:
    items = index.get(topic, set())
    items.discard(item)
    if not items:
        index.pop(topic, None)
