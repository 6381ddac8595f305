"""The subscribing half of a session: its inboxes, and their entries in the directory."""

import itertools
import logging
import secrets
from collections.abc import Callable
from functools import partial
from typing import Any

import zmq

from .channel import Subscription
from .config import PubSubConfig
from .inbox import Inbox
from .receiver import Receiver
from .transport import Transport

logger = logging.getLogger(__name__)


class Subscribing:
    """A session's inboxes, by their Subs' ids. It belongs to the session's loop."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._inboxes: dict[str, Inbox] = {}
        self._numbers = itertools.count()
        self.receiver = Receiver(transport.loop)
        self.handlers: dict[str, Callable[..., None]] = {
            "message": partial(self._deliver, Inbox.on_message),
            "dropped": partial(self._deliver, Inbox.on_dropped),
            "confirm": partial(self._deliver, Inbox.on_confirm),
            "left": partial(self._deliver, Inbox.on_left),
            "broken": partial(self._deliver, Inbox.on_broken),
            "unreachable": lambda sub, sender, reason: self.remove(sub, reason),
        }

    def new_inbox(self, lossy: bool) -> Inbox:
        """An inbox that closes with the session. For any thread."""
        transport = self._transport
        sub = f"{transport.name[-64:]}/{secrets.token_hex(6)}"
        inbox = Inbox(transport, self.receiver, sub, next(self._numbers) % 2**32, lossy)
        self._inboxes[sub] = inbox
        if transport.loop.error:
            inbox.close(transport.loop.error)
        return inbox

    async def add(self, inbox: Inbox, topics: tuple[str, ...], settings: PubSubConfig) -> None:
        transport = self._transport
        if transport.loop.error:
            raise ConnectionError(transport.loop.error)
        sub = Subscription(
            inbox.id, transport.id, inbox.number, topics, inbox.lossy, settings.route
        )
        if settings.route != "relay":
            try:
                with self.receiver.lock:  # other threads may be reading the socket
                    socket, sub = transport.sockets.listen(sub, settings.ports)
                    self.receiver.add(inbox.number, inbox, socket)
            except (OSError, zmq.ZMQError) as error:
                if settings.route == "direct":
                    raise
                logger.warning("The Sub of %s will use the relay: %s", topics, error)
            else:
                inbox.update_watching()
        if silent := await transport.request("subscribe", tuple(sub), settings.timeout):
            logger.warning(
                "The Sub of %s may miss what is put on %s, which did not answer within %g s",
                topics,
                ", ".join(silent),
                settings.timeout,
            )

    def remove(self, sub: str, reason: str) -> None:
        if inbox := self._inboxes.pop(sub, None):
            self._transport.send("unsubscribe", sub)
            inbox.close(reason)

    def close(self, reason: str) -> None:
        for sub in list(self._inboxes):
            self.remove(sub, reason)

    def _deliver(self, method: Callable[..., None], sub: str, *arguments: Any) -> None:
        if inbox := self._inboxes.get(sub):
            method(inbox, *arguments)
