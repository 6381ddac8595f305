"""The queue of one Sub, fed by its session's socket and by the relay."""

import asyncio
import math
import threading
import time
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field

from ..common.signals import SLICE_SECONDS, Interrupts
from . import wire
from .receiver import Receiver
from .transport import Transport

_LONGEST_WAIT = 3600.0


@dataclass
class _Peer:
    """A session that publishes to this Sub."""

    session: str
    arrived: int = 0  # messages
    dropped: int = 0  # messages that it has left out
    uncredited: int = 0  # the weight taken and not yet credited
    to_confirm: deque[int] = field(default_factory=deque)  # it wants to hear of these counts


class Inbox:
    """The messages that have arrived for a Sub. The receiver's lock guards it."""

    def __init__(
        self, transport: Transport, receiver: Receiver, sub: str, number: int, lossy: bool
    ) -> None:
        self.id, self.number = sub, number
        self.lossy = lossy
        self.dropped = 0
        self.bytes_received = 0
        self.changed = threading.Condition(receiver.lock)
        self._transport = transport
        self._receiver = receiver
        self._lock = receiver.lock
        self._queue: deque[tuple[wire.Frames, int, _Peer]] = deque()
        self._weight = 0
        self._peers: dict[str, _Peer] = {}
        self._broken: set[bytes] = set()  # connections whose late messages will be sent again
        self._error: str | None = None
        self._woken = False  # by `wake`
        self._polling = False  # a thread is blocked in `get`
        self._waiters: list[Future[None]] = []
        self._always_watch = lossy

    # For the Sub's threads

    def get(self, timeout: float | None, interrupts: Interrupts | None = None) -> wire.Frames:
        """The next message. Signals that are held back are delivered only between two waits."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        longest = _LONGEST_WAIT if interrupts is None else SLICE_SECONDS
        while True:
            with self._lock:
                if (frames := self._take(blocking=timeout != 0)) is not None:
                    return frames
                if (now := time.monotonic()) >= deadline:
                    raise TimeoutError("no message arrived in time")
                if (frames := self._wait(min(deadline, now + longest))) is not None:
                    return frames
            if interrupts:
                interrupts.deliver()

    async def get_async(self, timeout: float | None) -> wire.Frames:
        if not self._always_watch:
            self._always_watch = True
            self._transport.loop.soon(self.update_watching)
        async with asyncio.timeout(timeout):
            while True:
                with self._lock:
                    if (frames := self._take(blocking=timeout != 0)) is not None:
                        return frames
                    waiter: Future[None] = Future()
                    self._waiters = [*(w for w in self._waiters if not w.cancelled()), waiter]
                await asyncio.wrap_future(waiter)

    def wake(self) -> None:
        with self._lock:
            self._woken = True
            self._wake_readers()

    # For the session's loop

    def on_message(self, sender: str, frames: wire.Frames) -> None:
        with self._lock:
            self.add(sender, frames, "relay")

    def on_dropped(self, sender: str, count: int) -> None:
        with self._lock:
            self.dropped += count
            (peer := self._peer(sender)).dropped += count
            self._confirm(peer)

    def on_confirm(self, sender: str, count: int) -> None:
        with self._lock:
            self._receiver.read()
            (peer := self._peer(sender)).to_confirm.append(count)
            self._confirm(peer)
        if peer.to_confirm:
            self.update_watching()

    def on_broken(self, sender: str, connection: bytes) -> None:
        """Take no more from a connection, and tell its sender where to go on from."""
        with self._lock:
            self._receiver.drain()
            self._broken.add(connection)
            self._receiver.forget_connections(self)
            self._transport.forward(sender, "resume", self.id, self._peer(sender).arrived)

    def on_left(self, sender: str) -> None:
        with self._lock:
            self._receiver.drain()
            self._peers.pop(sender, None)
            self._receiver.forget_session(sender)
        self.update_watching()

    def close(self, reason: str) -> None:
        """Take no more messages. `get` returns what has arrived, and then raises."""
        with self._lock:
            if not self._error:
                self._receiver.drain()
                self._error = reason
                self._receiver.remove(self.number)
                self._wake_readers()

    def update_watching(self) -> None:
        with self._lock:
            needs_loop = self._always_watch or any(p.to_confirm for p in self._peers.values())
            if self.number in self._receiver:
                self._receiver.watch(self, needs_loop)

    # With the lock held

    def accepts(self, connection: bytes) -> bool:
        return not self._error and connection not in self._broken

    def add(self, sender: str, frames: wire.Frames, route: str) -> None:
        peer, weight = self._peer(sender), wire.weight(frames)
        self.bytes_received += wire.link_size(frames, route, self._transport.encrypted)
        self._queue.append((frames, weight, peer))
        self._weight += weight
        if self.lossy:
            self._credit(peer, weight)
            while self._weight > wire.WINDOW:
                self._weight -= self._queue.popleft()[1]
                self.dropped += 1
        peer.arrived += 1
        if peer.to_confirm:
            self._confirm(peer)
        self._wake_readers()

    def _take(self, blocking: bool) -> wire.Frames | None:
        if not self._queue:
            self._receiver.read()
        if self._queue:
            frames, weight, peer = self._queue.popleft()
            self._weight -= weight
            if not self.lossy:
                self._credit(peer, weight)
            return frames
        if self._error:
            raise ConnectionError(self._error)
        if self._woken and blocking:
            self._woken = False
            raise TimeoutError("woken before a message arrived")
        return None

    def _wait(self, deadline: float) -> wire.Frames | None:
        if self._polling:
            raise RuntimeError("two threads are reading one Sub; give each its own")
        self._polling, frames = True, None
        try:
            while frames is None and (left := deadline - time.monotonic()) > 0:
                self._receiver.wait(self, left)
                frames = self._take(blocking=True)
            return frames
        finally:
            self._polling = False
            self._receiver.pass_lead()

    def _wake_readers(self) -> None:
        self._receiver.wake(self)
        while self._waiters:
            waiter = self._waiters.pop()
            if waiter.set_running_or_notify_cancel():
                waiter.set_result(None)

    def _peer(self, sender: str) -> _Peer:
        if sender not in self._peers:
            self._peers[sender] = _Peer(sender)
        return self._peers[sender]

    def _confirm(self, peer: _Peer) -> None:
        """Confirm the counts that the peer has asked about, and that are reached."""
        while peer.to_confirm and peer.to_confirm[0] <= peer.arrived + peer.dropped:
            self._transport.forward(peer.session, "confirmed", self.id, peer.to_confirm.popleft())
            self._transport.loop.soon(self.update_watching)

    def _credit(self, peer: _Peer, weight: int) -> None:
        peer.uncredited += weight
        if peer.uncredited >= wire.WINDOW // 8:
            self._transport.forward(peer.session, "credit", self.id, peer.uncredited)
            peer.uncredited = 0
