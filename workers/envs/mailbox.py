"""A host's commands and replies, on its topics and through its pipes if it has them."""

from __future__ import annotations

import threading
from collections import deque
from contextlib import suppress

from ...pubsub import Pub, Sub
from . import wire
from .pipes import ON_TOPIC, PipePair


class Mailbox:
    def __init__(self, commands: Sub, replies: Pub, pipes: PipePair | None) -> None:
        self._commands, self._replies, self._pipes = commands, replies, pipes
        self._listening = pipes is not None
        #: Whether the current command came through the pipes.
        self._by_pipes = False
        self._sending = threading.Lock()
        #: Commands that came during a job.
        self._early: deque[bytes] = deque()

    def get(self, timeout: float) -> bytes:
        """The next command, or TimeoutError."""
        return self._early.popleft() if self._early else self._receive(timeout)

    def cancels(self, ticket: int) -> bool:
        """Whether a command has come that ends the job with this ticket."""
        with suppress(TimeoutError):
            while True:
                self._early.append(self._receive(0))
        self._by_pipes = False  # a job's parts must keep their order
        commands = [wire.Command._make(wire.read(message)) for message in self._early]
        return any(c.operation == "close" or c[:2] == (ticket, "cancel") for c in commands)

    def _receive(self, timeout: float) -> bytes:
        pipes = self._pipes
        if pipes is None or not self._listening:
            self._by_pipes = False
            return self._commands.get(timeout)
        while not pipes.arrived:
            if not pipes.wait(timeout):
                raise TimeoutError
            if not pipes.read():  # the client closed its pipe, and the rest is on the topic
                self._listening = False
                return self._receive(timeout)
        self._by_pipes = pipes.arrived[0] != ON_TOPIC
        message = pipes.arrived[0] if self._by_pipes else self._commands.get(timeout)
        pipes.arrived.popleft()
        return message

    def put(self, reply: bytes) -> None:
        """Send a reply, through the pipes if its command came that way."""
        with self._sending:
            if not (self._by_pipes and self._pipes and self._pipes.send(reply)):
                self._replies.put(reply)
                if self._pipes:
                    self._pipes.send(ON_TOPIC)
