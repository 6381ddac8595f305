"""How a session reaches the others: a channel to the scheduler, and sockets for direct links."""

import asyncio
import itertools
import secrets
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from .channel import Channel
from .loop import SessionLoop
from .owner import Owner
from .sockets import Sockets

_WAITS_FOR_ANSWER = 20


class Transport:
    """A session's channel, with its open requests. Only `forward` is for any thread."""

    def __init__(self, owner: Owner, loop: SessionLoop) -> None:
        self.id = secrets.token_hex(8)  # the session's, in the directory
        self.name = owner.name
        self.loop = loop
        self.encrypted = False
        self.channel: Channel | None = None
        self._owner = owner
        self._numbers = itertools.count()
        self._requests: dict[int, asyncio.Future[Any]] = {}

    async def serve(self, handlers: Mapping[str, Callable[..., None]]) -> None:
        """Connect to the directory, and hand its messages to `handlers` until the comm closes."""
        comm, self.encrypted = await self._owner.connect(self.id)
        self.channel = Channel(comm)
        self._interface = self._owner.interface(comm)
        self.loop.connected.set()
        await self.channel.serve({"reply": self._reply, **handlers})

    async def until_silent(self, seconds: float) -> None:
        """Return once the scheduler has left a ping, or the first request, unanswered so long.

        It counts waits, so that the scheduler isn't blamed for a time when this process was frozen.
        """
        answer: asyncio.Future[Any] = asyncio.ensure_future(self.loop.connected.wait())
        waits = 0
        while waits < _WAITS_FOR_ANSWER:
            await asyncio.sleep(seconds / _WAITS_FOR_ANSWER)
            waits += 1
            if answer.done():
                answer, waits = self.request("ping"), 0

    @cached_property
    def sockets(self) -> Sockets:
        return Sockets(self.id, self._interface, self.encrypted)

    def send(self, *message: Any) -> None:
        """Send a message to the directory."""
        if self.channel:
            self.channel.send(*message)

    def request(self, operation: str, *arguments: Any) -> "asyncio.Future[Any]":
        """Send a message to the directory, and return the future of its reply."""
        number = next(self._numbers)
        reply = self._requests[number] = self.loop.asyncio_loop.create_future()
        self.send(operation, number, *arguments)
        return reply

    def forward(self, session: str, *message: Any) -> None:
        """Send a message to another session, through the scheduler."""
        self.loop.soon(self.send, "forward", session, *message)

    def close(self) -> None:
        self.channel = None
        if "sockets" in vars(self):
            self.sockets.close()

    def _reply(self, number: int, result: Any) -> None:
        reply = self._requests.pop(number)
        if not reply.cancelled():
            reply.set_result(result)
