"""A host's commands and replies, on its topics and through its shortcut if it has one."""

from __future__ import annotations

import threading

from ...pubsub import Pub, Sub
from .shortcut import ON_TOPIC, Shortcut


class Mailbox:
    def __init__(self, commands: Sub, replies: Pub, shortcut: Shortcut | None) -> None:
        self._commands, self._replies, self._shortcut = commands, replies, shortcut
        self._listening = shortcut is not None
        self._quick = False
        self._sending = threading.Lock()

    def get(self, timeout: float) -> bytes:
        """The next command, or TimeoutError."""
        shortcut = self._shortcut
        if shortcut is None or not self._listening:
            self._quick = False
            return self._commands.get(timeout)
        while not shortcut.arrived:
            if not shortcut.wait(timeout):
                raise TimeoutError
            if not shortcut.read():  # the client has let go, and its last words are on the topic
                self._listening = False
                return self.get(timeout)
        self._quick = shortcut.arrived[0] != ON_TOPIC
        message = shortcut.arrived[0] if self._quick else self._commands.get(timeout)
        shortcut.arrived.popleft()
        return message

    def put(self, reply: bytes) -> None:
        """A command that came through the shortcut is answered that way."""
        with self._sending:
            if not (self._quick and self._shortcut and self._shortcut.send(reply)):
                self._replies.put(reply)
                if self._shortcut:
                    self._shortcut.send(ON_TOPIC)
