"""A host's commands and replies, on its topics and through its shortcut if it has one."""

from __future__ import annotations

import threading
from collections import deque
from contextlib import suppress

from ...pubsub import Pub, Sub
from . import wire
from .shortcut import ON_TOPIC, Shortcut


class Mailbox:
    def __init__(self, commands: Sub, replies: Pub, shortcut: Shortcut | None) -> None:
        self._commands, self._replies, self._shortcut = commands, replies, shortcut
        self._listening = shortcut is not None
        #: Whether the current command came through the shortcut.
        self._by_shortcut = False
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
        self._by_shortcut = False  # a job's parts must keep their order
        commands = [wire.Command._make(wire.read(message)) for message in self._early]
        return any(c.operation == "close" or c[:2] == (ticket, "cancel") for c in commands)

    def _receive(self, timeout: float) -> bytes:
        shortcut = self._shortcut
        if shortcut is None or not self._listening:
            self._by_shortcut = False
            return self._commands.get(timeout)
        while not shortcut.arrived:
            if not shortcut.wait(timeout):
                raise TimeoutError
            if not shortcut.read():  # the client closed its pipe, and the rest is on the topic
                self._listening = False
                return self._receive(timeout)
        self._by_shortcut = shortcut.arrived[0] != ON_TOPIC
        message = shortcut.arrived[0] if self._by_shortcut else self._commands.get(timeout)
        shortcut.arrived.popleft()
        return message

    def put(self, reply: bytes) -> None:
        """Send a reply, through the shortcut if its command came that way."""
        with self._sending:
            if not (self._by_shortcut and self._shortcut and self._shortcut.send(reply)):
                self._replies.put(reply)
                if self._shortcut:
                    self._shortcut.send(ON_TOPIC)
