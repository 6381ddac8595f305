"""The one socket on which all of a session's Subs receive, and the threads' turns at reading it."""

import math
import select
import socket as stdlib_socket
import threading
from typing import Protocol

import zmq

from . import wire
from .loop import SessionLoop
from .sockets import readable, session_of

_BURST = 256  # messages read from the socket at a time
#: ZeroMQ's is slower, but Windows has no other.
_Poller = getattr(select, "poll", zmq.Poller)


class Reader(Protocol):
    """A Sub's inbox, as the receiver sees it. Its methods need the receiver's lock."""

    #: What its thread waits on while another polls the socket.
    changed: threading.Condition

    def accepts(self, connection: bytes) -> bool: ...

    def add(self, sender: str, frames: wire.Frames, route: str) -> None: ...


class Receiver:
    """Hands the socket's messages to their readers. Its methods need `lock`, unless they take it.

    A thread that waits for a message polls the socket itself, which spares it a switch of threads.
    If several wait, the first is the leader, which polls for all of them. The session's loop reads
    only when messages must move while nobody waits: for a lossy or an awaited Sub, and while a
    publisher waits to close.
    """

    def __init__(self, loop: SessionLoop) -> None:
        self.lock = threading.Lock()
        self._loop = loop
        self._socket: zmq.Socket | None = None
        self._readers: dict[int, Reader] = {}  # by their Subs' numbers
        #: For each connection, whom its next message is for, and the session that made it.
        self._addressees: dict[bytes, tuple[Reader, str]] = {}
        self._watched: set[Reader] = set()
        self._leader: Reader | None = None
        self._followers: list[Reader] = []
        self._poll_ended = threading.Condition(self.lock)
        self._wake_sender, self._wake_receiver = stdlib_socket.socketpair()
        self._wake_sent = False
        self._poller = _Poller()
        self._poller.register(self._wake_receiver.fileno(), zmq.POLLIN)

    def __contains__(self, number: int) -> bool:
        return number in self._readers

    # For any thread

    def read(self) -> bool:
        """Move messages from the socket to their readers, and say whether more are left."""
        socket = self._socket
        if socket is None or not readable(socket):
            return False
        for _ in range(_BURST):
            connection = socket.recv()
            frames = [socket.recv(copy=False)]
            while frames[-1].more:
                frames.append(socket.recv(copy=False))
            self._hand_on(connection, frames)
            if not readable(socket):
                return False
        self._loop.soon(self._on_readable)  # the descriptor won't signal what is left
        return True

    def wait(self, reader: Reader, seconds: float) -> None:
        """Wait until there may be something new for the reader. End with `pass_lead`."""
        if self._leader is None:
            self._poll(reader, seconds)
            return
        self._followers.append(reader)
        try:
            reader.changed.wait(seconds)
        finally:
            self._followers.remove(reader)

    def pass_lead(self) -> None:
        """Have the next thread that waits poll the socket, if none does."""
        if self._followers and self._leader is None:
            self._followers[0].changed.notify()

    def wake(self, reader: Reader) -> None:
        if reader in self._followers:
            reader.changed.notify()
        elif reader is self._leader and not self._wake_sent:
            self._wake_sent = True
            self._wake_sender.send(b"\0")

    # For the session's loop

    def add(self, number: int, reader: Reader, socket: zmq.Socket) -> None:
        self._readers[number] = reader
        if self._socket is None:
            self._socket = socket
            self._poller.register(socket.fileno(), zmq.POLLIN)
            if self._leader:
                self.wake(self._leader)

    def remove(self, number: int) -> None:
        if reader := self._readers.pop(number, None):
            self.forget_connections(reader)
            self.watch(reader, False)

    def forget_connections(self, reader: Reader) -> None:
        """Forget the connections that last addressed the reader, and that it no longer accepts."""
        for connection, (addressee, _) in list(self._addressees.items()):
            if addressee is reader and not reader.accepts(connection):
                del self._addressees[connection]

    def forget_session(self, session: str) -> None:
        for connection in [one for one in self._addressees if session_of(one) == session]:
            del self._addressees[connection]

    def drain(self) -> None:
        while self.read():
            pass

    def watch(self, reader: Reader, needs_loop: bool) -> None:
        """Have the loop read the socket for just as long as some reader needs it to."""
        (self._watched.add if needs_loop else self._watched.discard)(reader)
        if self._socket and self._watched:
            self._loop.asyncio_loop.add_reader(self._socket.fileno(), self._on_readable)
            self.read()
        elif self._socket:
            self._loop.asyncio_loop.remove_reader(self._socket.fileno())

    def close(self) -> None:
        """Let go of the socket, once every reader has closed. It takes the lock."""
        with self.lock:
            # A descriptor must not close while a thread polls it.
            self._poll_ended.wait_for(lambda: self._leader is None)
            self._socket = None
            self._wake_sender.close()
            self._wake_receiver.close()

    def _on_readable(self) -> None:
        with self.lock:
            self.read()

    def _hand_on(self, connection: bytes, frames: wire.Frames) -> None:
        if (number := wire.addressee(frames)) is None:
            if addressed := self._addressees.get(connection):
                addressed[0].add(addressed[1], frames, "direct")
        elif (reader := self._readers.get(number)) and reader.accepts(connection):
            self._addressees[connection] = reader, session_of(connection)
        else:
            self._addressees.pop(connection, None)

    def _poll(self, reader: Reader, seconds: float) -> None:
        self._leader = reader
        self.lock.release()
        try:
            self._poller.poll(math.ceil(seconds * 1000))
        finally:
            self.lock.acquire()
            self._leader = None
            if self._wake_sent:
                self._wake_sent = False
                self._wake_receiver.recv(1)
                self._poll_ended.notify()
