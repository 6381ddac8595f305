"""The queue of one Sub, fed by its socket and by the relay."""

import asyncio
import math
import socket as stdlib_socket
import threading
import time
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field

import zmq

from . import wire
from .sockets import readable
from .transport import Transport

_BURST = 256  # messages read from the socket at a time
_LONGEST_POLL = 3600.0


@dataclass
class _Peer:
    """A session that publishes to this Sub."""

    session: str
    received: int = 0  # messages, with those that it dropped
    uncredited: int = 0  # the weight taken and not yet credited
    to_confirm: deque[int] = field(default_factory=deque)  # it wants to hear of these counts


class Inbox:
    """The messages that have arrived for a Sub, and the socket that they arrive on.

    The thread that calls `get` reads the socket itself, which spares it a switch of threads. The
    session's loop reads it too, but only when messages must move while nobody is in `get`: for a
    lossy or an awaited Sub, and while a publisher waits to close. Whichever thread reads, it
    holds the lock, fills the queue and wakes the other.
    """

    def __init__(self, transport: Transport, sub: str, lossy: bool) -> None:
        self.id = sub
        self.lossy = lossy
        self.dropped = 0
        self.bytes_received = 0
        self._transport = transport
        self._lock = threading.Lock()
        self._poll_ended = threading.Condition(self._lock)
        self._queue: deque[tuple[wire.Frames, int, _Peer]] = deque()
        self._weight = 0
        self._peers: dict[str, _Peer] = {}
        self._socket: zmq.Socket | None = None
        self._error: str | None = None
        self._woken = False  # by `wake`
        self._polling = False  # a thread is blocked in `get`
        self._waiters: list[Future[None]] = []
        self._always_watch = lossy
        self._wake_sender, self._wake_receiver = stdlib_socket.socketpair()
        self._wake_sent = False
        self._poller = zmq.Poller()
        self._poller.register(self._wake_receiver.fileno(), zmq.POLLIN)

    # For the Sub's threads

    def get(self, timeout: float | None) -> wire.Frames:
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        with self._lock:
            while (frames := self._take(blocking=timeout != 0)) is None:
                left = deadline - time.monotonic()
                if left <= 0:
                    raise TimeoutError("no message arrived in time")
                self._poll(min(left, _LONGEST_POLL))
            return frames

    async def get_async(self, timeout: float | None) -> wire.Frames:
        if not self._always_watch:
            self._always_watch = True
            self._transport.loop.soon(self._update_watching)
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

    def attach(self, socket: zmq.Socket) -> None:
        with self._lock:
            self._socket = socket
            self._poller.register(socket.fileno(), zmq.POLLIN)
            self._wake_readers()
        self._update_watching()

    def on_message(self, sender: str, frames: wire.Frames) -> None:
        with self._lock:
            self._add(sender, frames, "relay")
            self._wake_readers()

    def on_dropped(self, sender: str, count: int) -> None:
        with self._lock:
            self.dropped += count
            self._count(self._peer(sender), count)

    def on_confirm(self, sender: str, count: int) -> None:
        with self._lock:
            self._read_socket()
            peer = self._peer(sender)
            peer.to_confirm.append(count)
            self._count(peer, 0)
        if peer.to_confirm:
            self._update_watching()

    def on_left(self, sender: str) -> None:
        with self._lock:
            while self._read_socket():
                pass
            self._peers.pop(sender, None)
        self._update_watching()

    def close(self, reason: str) -> None:
        """Release the sockets. `get` returns what has arrived, and then raises."""
        with self._lock:
            if self._error:
                return
            while self._read_socket():
                pass
            self._error = reason
            self._wake_readers()
            # A descriptor must not close while a thread polls it.
            self._poll_ended.wait_for(lambda: not self._polling)
            if self._socket:
                self._transport.loop.asyncio_loop.remove_reader(self._socket.fileno())
                self._socket.close()
                self._socket = None
            self._wake_sender.close()
            self._wake_receiver.close()

    def _update_watching(self) -> None:
        """Have the loop read the socket for just as long as it must."""
        with self._lock:
            if self._socket is None:
                return
            loop = self._transport.loop.asyncio_loop
            if self._always_watch or any(peer.to_confirm for peer in self._peers.values()):
                loop.add_reader(self._socket.fileno(), self._on_readable)
                self._read_socket()
            else:
                loop.remove_reader(self._socket.fileno())

    def _on_readable(self) -> None:
        with self._lock:
            self._read_socket()

    # With the lock held

    def _take(self, blocking: bool) -> wire.Frames | None:
        if not self._queue:
            self._read_socket()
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

    def _poll(self, seconds: float) -> None:
        if self._polling:
            raise RuntimeError("two threads are reading one Sub; give each its own")
        self._polling = True
        self._lock.release()
        try:
            self._poller.poll(math.ceil(seconds * 1000))
        finally:
            self._lock.acquire()
            self._polling = False
            if self._wake_sent:
                self._wake_sent = False
                self._wake_receiver.recv(1)
            if self._error:
                self._poll_ended.notify_all()

    def _wake_readers(self) -> None:
        if self._polling and not self._wake_sent:
            self._wake_sent = True
            self._wake_sender.send(b"\0")
        while self._waiters:
            waiter = self._waiters.pop()
            if waiter.set_running_or_notify_cancel():
                waiter.set_result(None)

    def _read_socket(self) -> bool:
        """Move messages from the socket to the queue, and say whether more are left."""
        socket = self._socket
        if socket is None or not readable(socket):
            return False
        for _ in range(_BURST):
            sender = socket.recv().decode()
            frames = [socket.recv(copy=False)]
            while frames[-1].more:
                frames.append(socket.recv(copy=False))
            self._add(sender, frames, "direct")
            if not (more := readable(socket)):
                break
        else:
            self._transport.loop.soon(self._on_readable)  # the descriptor won't signal what is left
        self._wake_readers()
        return more

    def _add(self, sender: str, frames: wire.Frames, route: str) -> None:
        peer, weight = self._peer(sender), wire.weight(frames)
        self.bytes_received += wire.link_size(frames, route, self._transport.encrypted)
        self._queue.append((frames, weight, peer))
        self._weight += weight
        if self.lossy:
            self._credit(peer, weight)
            while self._weight > wire.WINDOW:
                self._weight -= self._queue.popleft()[1]
                self.dropped += 1
        self._count(peer, 1)

    def _peer(self, sender: str) -> _Peer:
        if sender not in self._peers:
            self._peers[sender] = _Peer(sender)
        return self._peers[sender]

    def _count(self, peer: _Peer, messages: int) -> None:
        """Count messages as received, and confirm the counts that this reaches."""
        peer.received += messages
        while peer.to_confirm and peer.to_confirm[0] <= peer.received:
            self._transport.forward(peer.session, "confirmed", self.id, peer.to_confirm.popleft())
            self._transport.loop.soon(self._update_watching)

    def _credit(self, peer: _Peer, weight: int) -> None:
        peer.uncredited += weight
        if peer.uncredited >= wire.WINDOW // 8:
            self._transport.forward(peer.session, "credit", self.id, peer.uncredited)
            peer.uncredited = 0
