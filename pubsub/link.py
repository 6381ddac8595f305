"""The link from one session's Pubs to one Sub: its route, and its ordered, bounded queue."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import zmq

from . import wire
from .channel import Subscription
from .config import PubSubConfig
from .loop import Notifier
from .sockets import Connection
from .transport import Transport

logger = logging.getLogger(__name__)


@dataclass
class Sender:
    """The part of a Pub's state that its links read and update."""

    lossy: bool = False
    bytes_sent: int = 0
    closed: bool = False


#: Its frames, their weight, and who put it.
_Message = tuple[wire.Frames, int, Sender]


class Link:
    """Sends messages to a Sub while it has room for them, and holds them back until it has.

    The Sub gives credit for what it has taken. Credit and all other control go through the
    scheduler, so a direct link carries nothing but messages. Any thread may call `send` and
    `wait_for_room`; the rest belongs to the session's loop.

    A message is kept until it is credited. So if the connection breaks, the link asks the Sub how
    many have arrived, and goes on from there by a new route.
    """

    def __init__(
        self,
        transport: Transport,
        sub: Subscription,
        settings: PubSubConfig,
        on_unreachable: Callable[[str], None],
    ) -> None:
        self.sub = sub
        self.route: str | None = None  # None while it is being chosen
        self._transport = transport
        self._timeout = settings.timeout
        self._may_relay = "direct" not in (settings.route, sub.route)
        self._on_unreachable = on_unreachable
        self._may_connect = sub.endpoint is not None and settings.route != "relay"
        self._connection: Connection | None = None
        self._closed = False

        self._lock = threading.Lock()
        self.changed = Notifier(self._lock)
        self._backlog: deque[_Message] = deque()
        self._backlog_weight = 0
        self._uncredited: deque[_Message] = deque()  # sent
        self._unread = 0  # their weight
        self._dropped = 0  # from the backlog, and not yet reported

        # Counts of messages: given to `send`, asked about, known to be with the Sub, and credited.
        self._accepted = self._asked = self._confirmed = self._credited = 0
        self._deadline = 0.0  # for the next confirmation
        self._choose_route()

    def send(self, frames: wire.Frames, weight: int, sender: Sender) -> None:
        """Send the message or queue it. Never blocks."""
        with self._lock:
            if self._closed:
                return
            self._accepted += 1
            self._backlog.append((frames, weight, sender))
            self._backlog_weight += weight
            self._flush()
            if self.sub.lossy or sender.lossy:
                self._drop_oldest()

    def has_room(self, sender: Sender) -> bool:
        lossy = self.sub.lossy or sender.lossy
        return self._backlog_weight + self._unread <= wire.WINDOW or lossy or self._closed

    def wait_for_room(self, sender: Sender) -> None:
        if not self.has_room(sender):
            self.changed.wait(lambda: self.has_room(sender) or sender.closed)

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> None:
        """Wait until the condition holds, the link closes or the time is up."""
        await self.changed.until(lambda: condition() or self._closed, timeout)

    def credit(self, weight: int) -> None:
        with self._lock:
            self._unread -= weight
            while weight > 0:
                weight -= self._uncredited.popleft()[1]
                self._credited += 1
            self._flush()
        self.changed.notify()

    def resume(self, arrived: int) -> None:
        """After a break, send again all but the first so many messages."""
        with self._lock:
            while self._credited + len(self._uncredited) > arrived:
                self._backlog.appendleft(message := self._uncredited.pop())
                self._backlog_weight += message[1]
                self._unread -= message[1]
        self._choose_route()

    @property
    def delivered(self) -> bool:
        return self._confirmed == self._accepted

    def ask_for_confirmation(self) -> None:
        if self._asked < self._accepted:
            if self._confirmed >= self._asked:
                self._deadline = time.monotonic() + self._timeout
            self._asked = self._accepted
            self._send_to_sub("confirm", self._asked)

    def confirm(self, count: int) -> None:
        self._confirmed = count
        self._deadline = time.monotonic() + self._timeout
        self.changed.notify()

    async def confirmation(self) -> None:
        """Wait for the Sub to confirm. A silent one costs one timeout, however many Pubs close."""
        asked = self._asked
        if self._confirmed < asked:
            await self.until(lambda: self._confirmed >= asked, self._deadline - time.monotonic())

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._backlog.clear()
            self._uncredited.clear()
            self._disconnect()
        self.changed.notify()

    def _drop_oldest(self) -> None:
        """Drop the oldest messages that may be dropped, until the backlog is within its bound."""
        index = 0
        while self._backlog_weight > wire.WINDOW and index < len(self._backlog):
            _, weight, sender = self._backlog[index]
            if self.sub.lossy or sender.lossy:
                del self._backlog[index]
                self._backlog_weight -= weight
                self._dropped += 1
            else:
                index += 1

    def _flush(self) -> None:
        while self._backlog and self.route and self._unread < wire.WINDOW:
            if self._dropped:
                self._send_to_sub("dropped", self._dropped)
                self._dropped = 0
            frames, weight, sender = self._backlog.popleft()
            self._backlog_weight -= weight
            self._unread += weight
            size = wire.link_size(frames, self.route, self.sub.server_key is not None)
            sender.bytes_sent += size
            if self._connection:
                self._uncredited.append((frames, weight, sender))
                self._connection.send(self.sub.number, frames)
            else:
                self._uncredited.append(((), weight, sender))  # the relay loses nothing
                self._send_to_sub("message", [bytes(frame) for frame in frames])

    def _choose_route(self) -> None:
        sub, transport = self.sub, self._transport
        if not self._may_connect:
            self._set_route("relay")
        elif transport.encrypted and not sub.server_key:
            self._fall_back(f"{transport.name} encrypts its links, and {sub.endpoint} doesn't")
        else:
            try:
                self._connection = transport.sockets.connect(sub, self._timeout, self._on_change)
            except zmq.ZMQError as error:
                logger.warning("Can't open a socket to %s: %s", sub.endpoint, error)
                self._fall_back(f"{transport.name} can't open a socket ({error})")
            else:
                if self._connection.since:
                    self._set_route("direct")

    def _on_change(self, connected: bool) -> None:
        if connected:
            self._set_route("direct")
            return
        connection = self._connection
        assert connection is not None
        with self._lock:
            self.route = None
            self._disconnect()
        if connection.since is None:
            self._fall_back(f"{self._transport.name} can't reach {self.sub.endpoint}")
            return
        if self._may_relay and time.monotonic() < connection.since + self._timeout:
            self._may_connect = False  # the next would last no longer
        self._send_to_sub("broken", connection.id)  # a Sub that has closed or died won't answer

    def _fall_back(self, cause: str) -> None:
        if self._may_relay:
            self._set_route("relay")
        else:
            self._send_to_sub("unreachable", f"{cause}, and driftsync.pubsub.route is direct")
            self._transport.loop.soon(self._on_unreachable, self.sub.id)

    def _set_route(self, route: str) -> None:
        with self._lock:
            self.route = route
            self._flush()
        self.changed.notify()

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.release(self._on_change)
            self._connection = None

    def _send_to_sub(self, operation: str, argument: Any) -> None:
        sub, transport = self.sub, self._transport
        transport.forward(sub.session, operation, sub.id, transport.id, argument)
