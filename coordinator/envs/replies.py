"""The replies of a fleet's hosts, from their topic and from their pipes."""

from __future__ import annotations

from collections import deque

from ...pubsub import Sub
from ...workers.envs.pipes import ON_TOPIC, PipePair, Poller


class Replies:
    """Receives hosts' replies. If all have pipes it waits on those, which announce the rest."""

    def __init__(self, sub: Sub) -> None:
        self.all_piped = False
        self._sub = sub
        self._pipes: dict[int, PipePair] = {}
        self._arrived: deque[bytes] = deque()
        self._announced = 0

    def add(self, pipes: PipePair) -> None:
        if not self._pipes:
            self._poller = Poller()
        self._pipes[pipes.reading] = pipes
        self._poller.add(pipes.reading)

    def remove(self, pipes: PipePair) -> None:
        if self._pipes.pop(pipes.reading, None):
            self._poller.remove(pipes.reading)

    def get(self, timeout: float) -> bytes | None:
        on_pipes = self.all_piped and self._pipes and not self._announced
        if self._pipes and not self._arrived:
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
        for descriptor, _ in self._poller.wait(timeout):
            pipes = self._pipes[descriptor]
            if not pipes.read():
                self.remove(pipes)
            while pipes.arrived:
                if (message := pipes.arrived.popleft()) == ON_TOPIC:
                    self._announced += 1
                else:
                    self._arrived.append(message)
