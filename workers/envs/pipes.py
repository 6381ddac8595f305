"""Two pipes beside the topics, for a host on the same Linux machine as its client.

On a topic a message wakes ZeroMQ's thread at both ends, and on busy cores that costs more than a
cheap step. So a small step and its reply go through the pipes. Every other message stays on its
topic, and a pipe announces it, which keeps the order and lets each side sleep on pipes alone.
"""

from __future__ import annotations

import os
import secrets
import select
import struct
import sys
import time
from collections import deque
from contextlib import suppress
from typing import NamedTuple

#: In place of a message: there is one on the topic.
ON_TOPIC = b""

#: A larger fleet gets no pipes. A user's may hold 64 MB in all, and these take a quarter.
MOST_HOSTS = 32

_CAPACITY = 2**18
_LARGEST = _CAPACITY // 8
#: With more than this unread, messages take the topic, so that a write never has to wait.
_BACKLOG = _CAPACITY // 4
_LENGTH = struct.Struct("<I")
#: A wait that is expected to be shorter than this is spent awake.
_SPIN_SECONDS = 0.0006


class Poller:
    """Waits for pipes to have data.

    Waking a core that has gone idle costs as much as a cheap step. So if the last wait was short,
    the next begins by polling, and yields the core in between to whoever has work.
    """

    def __init__(self) -> None:
        self._poll = select.poll()
        self._was_short = False

    def add(self, descriptor: int) -> None:
        self._poll.register(descriptor, select.POLLIN)

    def remove(self, descriptor: int) -> None:
        self._poll.unregister(descriptor)

    def wait(self, seconds: float) -> list[tuple[int, int]]:
        """The descriptors that are ready, with their events."""
        poll = self._poll.poll
        if (ready := poll(0)) or not seconds:
            return ready
        until = time.perf_counter() + _SPIN_SECONDS
        while self._was_short and time.perf_counter() < until:
            os.sched_yield()
            if ready := poll(0):
                return ready
        ready = poll(seconds * 1000)
        self._was_short = time.perf_counter() < until
        return ready


class PipeAddress(NamedTuple):
    """Where a host finds the pipes in /proc.

    ``proof`` links to a file called ``name``, which only the same user on the same machine sees.
    """

    proof: str
    name: str
    commands: str
    replies: str


class PipePair:
    """The pipe that one side reads and the one that it writes, for length-prefixed messages."""

    def __init__(self, reading: int, writing: int, *spare: int) -> None:
        self.reading, self._writing, self._spare = reading, writing, spare
        self.arrived: deque[bytes] = deque()
        self._partial = b""
        #: An upper bound on the bytes that were written and not yet read.
        self._unread = 0
        self._poller = Poller()
        self._poller.add(reading)

    def send(self, message: bytes) -> bool:
        """Write a message, or return False if it doesn't fit. With no reader it is lost."""
        if self._unread > _BACKLOG:
            self._unread = _unread(self._writing)
        if message and (len(message) > _LARGEST or self._unread > _BACKLOG):
            return False
        data = _LENGTH.pack(len(message)) + message
        self._unread += len(data)
        try:
            while data:
                data = data[os.write(self._writing, data) :]
        except BrokenPipeError:
            pass
        return True

    def wait(self, seconds: float) -> bool:
        return bool(self._poller.wait(seconds))

    def read(self) -> bool:
        """Move what the pipe holds to ``arrived``. Returns False if the other side has ended."""
        if not (more := os.read(self.reading, 2**16)):
            return False
        data, start = self._partial + more, 0
        while len(data) - start >= 4:
            end = start + 4 + _LENGTH.unpack_from(data, start)[0]
            if end > len(data):
                break
            self.arrived.append(data[start + 4 : end])
            start = end
        self._partial = data[start:]
        return True

    def close(self) -> None:
        for descriptor in (self.reading, self._writing, *self._spare):
            os.close(descriptor)


class PipeOffer:
    """The client's pipes, until the host has had its chance to open them."""

    def __init__(self) -> None:
        import fcntl

        name = f"driftsync-{secrets.token_hex(16)}"
        self._open: list[int] = []
        try:
            self._open.append(os.memfd_create(name))
            for _ in range(2):
                self._open += os.pipe()
                fcntl.fcntl(self._open[-1], fcntl.F_SETPIPE_SZ, _CAPACITY)
        except OSError:
            self.close()
            raise
        proof, commands, _, _, replies = (f"/proc/{os.getpid()}/fd/{fd}" for fd in self._open)
        self.address = PipeAddress(proof, name, commands, replies)

    def taken(self) -> PipePair | None:
        """The client's ends, if the host has opened its own."""
        # With a reader kept open, writing to a dead host raises no SIGPIPE, which may be fatal.
        _, unused, writing, reading, _ = self._open
        ours = PipePair(reading, writing, unused)
        if not (ours.wait(0) and ours.read()):
            self.close()
            return None
        ours.arrived.popleft()
        self._open = [fd for fd in self._open if fd not in (reading, writing, unused)]
        self.close()
        return ours

    def close(self) -> None:
        while self._open:
            os.close(self._open.pop())


def offer_pipes() -> PipeOffer | None:
    """Pipes for a host that is about to start, or None if this machine can't make them."""
    if sys.platform == "linux":
        with suppress(OSError):  # this user's pipes may hold no more
            return PipeOffer()
    return None


def open_pipes(address: PipeAddress | None) -> PipePair | None:
    """Open the host's ends of the pipes. None if the client is on another machine."""
    opened: list[int] = []
    try:
        if address is None or address.name not in os.readlink(address.proof):
            return None
        opened.append(os.open(address.commands, os.O_RDONLY))
        opened.append(os.open(address.replies, os.O_WRONLY))
    except OSError:
        for descriptor in opened:
            os.close(descriptor)
        return None
    pipes = PipePair(*opened)
    pipes.send(ON_TOPIC)  # the client takes the first to mean that both are open
    return pipes


def _unread(descriptor: int) -> int:
    import fcntl
    import termios

    return int(_LENGTH.unpack(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)))[0])
