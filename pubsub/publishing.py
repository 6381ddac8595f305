"""The publishing half of a session: its topics, and the links that they share."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from . import wire
from .channel import Subscription
from .config import PubSubConfig
from .link import Link, Sender
from .loop import Notifier
from .transport import Transport

# A new end waits this long for the routes of its links. After that, a link queues what is put.
_ROUTE_WAIT = 1.0


@dataclass
class _Topic:
    registered: "asyncio.Future[Any]"
    links: tuple[Link, ...]  # replaced, never changed, so any thread may read it
    pubs: int = 0


class Publishing:
    """The topics that a session publishes on, and one link to each of their Subs.

    A link lasts as long as both its Sub and the session, so order holds from one Pub to the next.
    Any thread may call `links` and `send`; the rest belongs to the session's loop.
    """

    def __init__(self, transport: Transport, on_delivery: Callable[[], None]) -> None:
        """`on_delivery` is called whenever `delivered` may have become true."""
        self._transport = transport
        self._on_delivery = on_delivery
        self._topics: dict[str, _Topic] = {}
        self._links: dict[str, Link] = {}
        self.links_changed = Notifier()
        self.handlers: dict[str, Callable[..., None]] = {
            "link": self._link,
            "unlink": self._unlink,
            "credit": self._credit,
            "confirmed": self._confirmed,
            "resume": self._resume,
        }

    def links(self, topic: str) -> tuple[Link, ...]:
        state = self._topics.get(topic)
        return state.links if state else ()

    def send(self, topic: str, frames: wire.Frames, sender: Sender) -> tuple[Link, ...]:
        links, weight = self.links(topic), wire.weight(frames)
        for link in links:
            link.send(frames, weight, sender)
        return links

    async def add(self, topic: str, settings: PubSubConfig) -> None:
        self._settings = settings
        if topic not in self._topics:
            links = tuple(link for link in self._links.values() if topic in link.sub.topics)
            self._topics[topic] = _Topic(self._transport.request("publish", topic), links)
        state = self._topics[topic]
        state.pubs += 1
        await state.registered
        await asyncio.gather(*(self._routed(link) for link in state.links if not link.route))

    async def remove(self, topic: str) -> None:
        """Take a Pub away, and wait until what it put is with the Subs."""
        state = self._topics[topic]
        state.pubs -= 1
        if not state.pubs:
            del self._topics[topic]
            self._transport.send("unpublish", topic)
        for link in state.links:
            link.changed.notify()
        self.links_changed.notify()
        await self.flush(state.links)

    async def flush(self, links: Sequence[Link] | None = None) -> None:
        # Asking on every link at once spares the next Pub that closes its round trip.
        for link in self._links.values():
            link.ask_for_confirmation()
        for link in list(self._links.values()) if links is None else links:
            await link.confirmation()

    @property
    def delivered(self) -> bool:
        return all(link.delivered for link in self._links.values())

    def close(self) -> None:
        for link in self._links.values():
            link.close()
        self._links.clear()
        self._topics.clear()
        self.links_changed.notify()

    def _link(self, fields: Sequence[Any], answer: bool) -> None:
        sub = Subscription(*fields)
        if self._transport.loop.error:  # nothing more will be put
            self._transport.send("linked", sub.session, sub.id)
            return
        link = self._links[sub.id] = Link(self._transport, sub, self._settings, self._unlink)
        for topic in self._topics.keys() & sub.topics:
            self._topics[topic].links += (link,)
        self._transport.loop.submit(self._announce, link, answer)

    async def _announce(self, link: Link, answer: bool) -> None:
        await self._routed(link)
        if answer:
            self._transport.send("linked", link.sub.session, link.sub.id)
        self.links_changed.notify()

    async def _routed(self, link: Link) -> None:
        await link.until(lambda: link.route, min(_ROUTE_WAIT, self._settings.timeout / 2))

    def _unlink(self, sub: str) -> None:
        if link := self._links.pop(sub, None):
            for topic in self._topics.keys() & link.sub.topics:
                state = self._topics[topic]
                state.links = tuple(other for other in state.links if other is not link)
            link.close()
            self._on_delivery()

    def _credit(self, sub: str, weight: int) -> None:
        if link := self._links.get(sub):
            link.credit(weight)

    def _resume(self, sub: str, arrived: int) -> None:
        if link := self._links.get(sub):
            link.resume(arrived)

    def _confirmed(self, sub: str, count: int) -> None:
        if link := self._links.get(sub):
            link.confirm(count)
            self._on_delivery()
