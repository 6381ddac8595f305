"""The ZeroMQ sockets of direct links, and the check of each peer's secret.

A session has one socket that listens, and one connection to each session that it publishes to.
So its descriptors grow with the number of processes, and not with that of Pubs and Subs.
"""

import asyncio
import errno
import hmac
import itertools
import random
import secrets
import socket as stdlib_socket
import threading
import time
from collections.abc import Callable
from typing import Any

import dask.config
import zmq
from dask.utils import parse_timedelta
from zmq.utils import z85
from zmq.utils.monitor import parse_monitor_message

from . import wire
from .channel import Subscription
from .owner import Interface

_CONNECT_SECONDS = 2  # how long a firewall that drops packets delays the relay
_KEEPALIVE_PROBES = 5
# Arithmetic on enums takes microseconds, and so does pyzmq's wrapper around `send`.
_EVENTS, _POLLIN = int(zmq.EVENTS), int(zmq.POLLIN)
_LAST, _MORE = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)
_send = zmq.backend.Socket.send

#: Called with True after a connection's handshake, and with False when it fails or breaks.
OnChange = Callable[[bool], None]


def readable(socket: zmq.Socket) -> bool:
    """Whether a message is there. The socket's descriptor is edge-triggered: ask until False."""
    events: Any = socket.get(_EVENTS)
    return bool(events & _POLLIN)


def session_of(connection: bytes) -> str:
    """The session that made the connection with this id."""
    return connection.decode().partition("/")[0]


class Sockets:
    """A session's ZeroMQ context. Belongs to the session's loop."""

    def __init__(self, session: str, interface: Interface, encrypted: bool) -> None:
        self._interface = interface
        self._encrypted = encrypted
        self._ids = (f"{session}/{number}".encode() for number in itertools.count())
        self._connections: dict[tuple[str, str | None], Connection] = {}
        self._listener: zmq.Socket | None = None
        self._endpoints: dict[int, str] = {}  # by port
        self._context = zmq.Context()
        self._context.set(zmq.MAX_SOCKETS, min(16_384, int(self._context.get(zmq.SOCKET_LIMIT))))
        # Links bound their own queues, in bytes, and confirm delivery before they close.
        for option, value in {zmq.SNDHWM: 0, zmq.RCVHWM: 0, zmq.LINGER: 0, **_keepalive()}.items():
            self._context.setsockopt(option, value)

    def listen(self, sub: Subscription, ports: range | None) -> tuple[zmq.Socket, Subscription]:
        """The socket that listens, and the subscription with its address and secret filled in."""
        socket = self._listener = self._listener or self._open_listener()
        port = next((port for port in self._endpoints if ports is None or port in ports), None)
        if port is None:
            port = _bind(socket, self._interface.listening, ports)
            self._endpoints[port] = f"tcp://{_bracketed(self._interface.advertised)}:{port}"
        endpoint, key = self._endpoints[port], self._server_key
        return socket, sub._replace(endpoint=endpoint, secret=self._secret, server_key=key)

    def connect(self, sub: Subscription, timeout: float, on_change: OnChange) -> "Connection":
        """The connection to the Sub's session. `on_change` follows it until it is released."""
        peer = sub.session, sub.endpoint
        if peer not in self._connections:
            socket = self._context.socket(zmq.DEALER)
            try:
                self._connections[peer] = Connection(
                    socket, next(self._ids), sub, timeout, lambda: self._connections.pop(peer)
                )
            except BaseException:
                socket.close()
                raise
        self._connections[peer].users.append(on_change)
        return self._connections[peer]

    def close(self) -> None:
        if self._listener:
            asyncio.get_running_loop().remove_reader(self._authenticator.fileno())
        self._context.destroy()

    def _open_listener(self) -> zmq.Socket:
        socket = self._context.socket(zmq.ROUTER)
        socket.zap_domain = b"driftsync"
        socket.maxmsgsize = wire.MAX_FRAME + wire.CURVE_OVERHEAD
        socket.backlog = 1024
        self._server_key = None
        if self._encrypted:
            self._server_key, socket.curve_secretkey = zmq.curve_keypair()
            socket.curve_server = True
            public, self._secret = zmq.curve_keypair()
            self._credential = z85.decode(public)
        else:
            socket.plain_server = True
            self._credential = self._secret = secrets.token_bytes(32)
        self._authenticator = self._context.socket(zmq.REP)
        self._authenticator.bind("inproc://zeromq.zap.01")
        _watch(self._authenticator, self._check_peer)
        return socket

    def _check_peer(self) -> None:
        """Answer one request of ZeroMQ's authentication protocol, ZAP."""
        version, request, *_, credential = self._authenticator.recv_multipart()
        status = b"200" if hmac.compare_digest(credential, self._credential) else b"400"
        self._authenticator.send_multipart([version, request, status, b"", b"", b""])


class Connection:
    """The sending socket that all direct links to one session share. Any thread may `send`."""

    def __init__(
        self,
        socket: zmq.Socket,
        connection_id: bytes,
        sub: Subscription,
        timeout: float,
        on_closed: Callable[[], object],
    ) -> None:
        self.id = connection_id
        self.users: list[OnChange] = []
        #: The ``time.monotonic()`` of its handshake.
        self.since: float | None = None
        self._socket = socket
        self._on_closed = on_closed
        self._lock = threading.Lock()
        self._is_closed = False
        self._addressee: int | None = None
        socket.routing_id = connection_id
        socket.reconnect_ivl = -1  # a second connection would hide what the first had lost
        socket.connect_timeout = _CONNECT_SECONDS * 1000
        socket.handshake_ivl = max(1, int(timeout * 1000))
        socket.maxmsgsize = 1024  # only the handshake comes this way
        socket.ipv6 = "[" in str(sub.endpoint)
        if sub.server_key:
            socket.curve_serverkey = sub.server_key
            socket.curve_secretkey = sub.secret
            socket.curve_publickey = zmq.curve_public(sub.secret)
        else:
            socket.plain_username = b"pub"
            socket.plain_password = sub.secret
        self._monitor = socket.get_monitor_socket(
            zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED,
            f"inproc://monitor-{connection_id.decode()}",
        )
        _watch(self._monitor, self._read_event)
        socket.connect(str(sub.endpoint))
        # No event tells of a name that doesn't resolve, or of a descriptor that can't be had.
        self._timer = asyncio.get_running_loop().call_later(_CONNECT_SECONDS + timeout, self._fail)

    def send(self, number: int, frames: wire.Frames) -> None:
        """Send a message to the Sub with this number. If the connection is lost, so is that."""
        with self._lock:
            if self._is_closed:
                return
            socket = self._socket
            try:
                if number != self._addressee:
                    self._addressee = number
                    _send(socket, wire.address(number), _LAST)
                for frame in frames[:-1]:
                    _send(socket, frame, _MORE, type(frame) is bytes)
                _send(socket, frames[-1], _LAST, type(frames[-1]) is bytes)
            except zmq.Again:  # the monitor is about to tell of the loss
                pass

    def release(self, user: OnChange) -> None:
        self.users.remove(user)
        if not self.users:
            self._close()

    def _read_event(self) -> None:
        event = parse_monitor_message(self._monitor.recv_multipart())["event"]
        if event != zmq.EVENT_HANDSHAKE_SUCCEEDED:
            self._fail()
            return
        self._timer.cancel()
        self.since = time.monotonic()
        for user in list(self.users):
            user(True)

    def _fail(self) -> None:
        self._close()
        for user in list(self.users):
            user(False)

    def _close(self) -> None:
        if self._is_closed:
            return
        self._timer.cancel()
        asyncio.get_running_loop().remove_reader(self._monitor.fileno())
        with self._lock:
            self._is_closed = True
            self._socket.disable_monitor()
            self._monitor.close()
            self._socket.close()
        self._on_closed()


def _keepalive() -> dict[int, int]:
    """Options that keep an idle link open, and end a dead one when Dask would end its own."""
    seconds = int(parse_timedelta(dask.config.get("distributed.comm.timeouts.tcp")))
    interval = max(1, seconds // (2 * _KEEPALIVE_PROBES))
    return {
        zmq.TCP_KEEPALIVE: 1,
        zmq.TCP_KEEPALIVE_IDLE: max(1, seconds - _KEEPALIVE_PROBES * interval),
        zmq.TCP_KEEPALIVE_INTVL: interval,
        zmq.TCP_KEEPALIVE_CNT: _KEEPALIVE_PROBES,
        zmq.TCP_MAXRT: seconds * 1000,  # keepalives aren't sent while data is unacknowledged
    }


def _watch(socket: zmq.Socket, read: Callable[[], None]) -> None:
    def read_all() -> None:
        while not socket.closed and readable(socket):
            read()

    asyncio.get_running_loop().add_reader(socket.fileno(), read_all)
    read_all()


def _bind(socket: zmq.Socket, host: str, ports: range | None) -> int:
    """Listen on one of the ports, and return that."""
    host = str(stdlib_socket.getaddrinfo(host, None, type=stdlib_socket.SOCK_STREAM)[0][4][0])
    socket.ipv6 = ":" in host
    for port in random.SystemRandom().sample(ports, len(ports)) if ports else [0]:
        try:
            socket.bind(f"tcp://{_bracketed(host)}:{port}")
        except zmq.ZMQError as error:
            if error.errno != errno.EADDRINUSE:
                raise OSError(error.errno, f"can't listen on {host}: {error}") from None
        else:
            return int(socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])
    raise OSError(errno.EADDRINUSE, f"no port of driftsync.pubsub.ports is free on {host}")


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host
