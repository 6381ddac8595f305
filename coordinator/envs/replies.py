"""The replies of a fleet's hosts, from their topic and from their shortcuts."""

from __future__ import annotations

import select
from collections import deque

from ...pubsub import Sub
from ...workers.envs.shortcut import ON_TOPIC, Shortcut


class Replies:
    """With every host near, it sleeps on the shortcuts, which announce what is on the topic."""

    def __init__(self, sub: Sub) -> None:
        self.all_near = False
        self._sub = sub
        self._shortcuts: dict[int, Shortcut] = {}
        self._arrived: deque[bytes] = deque()
        self._announced = 0

    def add(self, shortcut: Shortcut) -> None:
        if not self._shortcuts:
            self._poll = select.poll()
        self._shortcuts[shortcut.reading] = shortcut
        self._poll.register(shortcut.reading, select.POLLIN)

    def remove(self, shortcut: Shortcut) -> None:
        if self._shortcuts.pop(shortcut.reading, None):
            self._poll.unregister(shortcut.reading)

    def get(self, timeout: float) -> bytes | None:
        on_pipes = self.all_near and self._shortcuts and not self._announced
        if self._shortcuts and not self._arrived:
            self._read(timeout if on_pipes else 0)
        if self._arrived:
            return self._arrived.popleft()
        try:
            message: bytes = self._sub.get(0 if on_pipes and not self._announced else timeout)
        except TimeoutError:
            # It is slow in coming, or its host has died. The topic is looked at again either way.
            self._announced = 0
            return None
        self._announced = max(0, self._announced - 1)
        return message

    def _read(self, timeout: float) -> None:
        for descriptor, _ in self._poll.poll(timeout * 1000):
            shortcut = self._shortcuts[descriptor]
            if not shortcut.read():
                self.remove(shortcut)
            while shortcut.arrived:
                if (message := shortcut.arrived.popleft()) == ON_TOPIC:
                    self._announced += 1
                else:
                    self._arrived.append(message)
