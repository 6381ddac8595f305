"""The ZeroMQ sockets of direct links, and the check of each peer's secret."""

import asyncio
import errno
import hmac
import random
import secrets
import socket as stdlib_socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import zmq
from zmq.utils import z85
from zmq.utils.monitor import parse_monitor_message

from . import wire
from .channel import Subscription

_CONNECT_TIMEOUT_MS = 2000  # how long a firewall that drops packets delays the relay
_EVENTS, _POLLIN = int(zmq.EVENTS), int(zmq.POLLIN)  # arithmetic on enums takes microseconds


def readable(socket: zmq.Socket) -> bool:
    """Whether a message is there. The socket's descriptor is edge-triggered: ask until False."""
    events: Any = socket.get(_EVENTS)
    return bool(events & _POLLIN)


class Sockets:
    """A session's ZeroMQ context. Belongs to the session's loop."""

    def __init__(self, host: str, encrypted: bool) -> None:
        self._host = host
        self._encrypted = encrypted
        self._context = zmq.Context()
        self._context.set(zmq.MAX_SOCKETS, min(16_384, int(self._context.get(zmq.SOCKET_LIMIT))))
        # Links bound their own queues, in bytes, and confirm delivery before they close.
        for option in (zmq.SNDHWM, zmq.RCVHWM, zmq.LINGER):
            self._context.setsockopt(option, 0)
        self._credentials: dict[bytes, bytes] = {}
        self._authenticator = self._context.socket(zmq.REP)
        self._authenticator.bind("inproc://zeromq.zap.01")
        _watch(self._authenticator, self._check_peer)

    def listen(self, sub: Subscription, ports: range | None) -> tuple[zmq.Socket, Subscription]:
        """A socket for a Sub, and its subscription with the address and the secret filled in."""
        host = stdlib_socket.getaddrinfo(self._host, None, type=stdlib_socket.SOCK_STREAM)[0][4][0]
        socket = self._context.socket(zmq.ROUTER)
        try:
            socket.zap_domain = sub.id.encode()
            socket.maxmsgsize = wire.MAX_FRAME + wire.CURVE_OVERHEAD
            socket.backlog = 1024
            server_key = None
            if self._encrypted:
                server_key, socket.curve_secretkey = zmq.curve_keypair()
                socket.curve_server = True
                public, secret = zmq.curve_keypair()
                credential = z85.decode(public)
            else:
                socket.plain_server = True
                credential = secret = secrets.token_bytes(32)
            endpoint = _bind(socket, str(host), ports)
        except BaseException:
            socket.close()
            raise
        self._credentials[sub.id.encode()] = credential
        return socket, sub._replace(endpoint=endpoint, secret=secret, server_key=server_key)

    def forget(self, sub: str) -> None:
        self._credentials.pop(sub.encode(), None)

    def connect(
        self, sub: Subscription, sender: str, timeout: float, report: Callable[[bool], None]
    ) -> "Connection":
        """Start to connect. `report(True)` follows the handshake; `report(False)`, any failure."""
        socket = self._context.socket(zmq.DEALER)
        try:
            socket.routing_id = sender.encode()
            socket.reconnect_ivl = -1  # a second connection would hide what the first had lost
            socket.connect_timeout = _CONNECT_TIMEOUT_MS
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
            return Connection(socket, sub, report)
        except BaseException:
            socket.close()
            raise

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._authenticator.fileno())
        self._context.destroy()

    def _check_peer(self) -> None:
        """Answer one request of ZeroMQ's authentication protocol, ZAP."""
        version, request, domain, *_, credential = self._authenticator.recv_multipart()
        expected = self._credentials.get(domain)
        status = b"200" if expected and hmac.compare_digest(credential, expected) else b"400"
        self._authenticator.send_multipart([version, request, status, b"", b"", b""])


class Connection:
    """The sending socket of a direct link."""

    def __init__(
        self, socket: zmq.Socket, sub: Subscription, report: Callable[[bool], None]
    ) -> None:
        self._socket = socket
        self._report = report
        self._monitor = socket.get_monitor_socket(
            zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED,
            f"inproc://monitor-{sub.id}",
        )
        _watch(self._monitor, self._read_event)
        socket.connect(str(sub.endpoint))

    def send(self, frames: wire.Frames) -> None:
        with suppress(zmq.Again):  # the connection is lost, and the monitor is about to say so
            for frame in frames[:-1]:
                self._socket.send(frame, zmq.DONTWAIT | zmq.SNDMORE, copy=type(frame) is bytes)
            self._socket.send(frames[-1], zmq.DONTWAIT, copy=type(frames[-1]) is bytes)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._monitor.fileno())
        self._socket.disable_monitor()
        self._monitor.close()
        self._socket.close()

    def _read_event(self) -> None:
        event = parse_monitor_message(self._monitor.recv_multipart())["event"]
        self._report(event == zmq.EVENT_HANDSHAKE_SUCCEEDED)


def _watch(socket: zmq.Socket, read: Callable[[], None]) -> None:
    def read_all() -> None:
        while not socket.closed and readable(socket):
            read()

    asyncio.get_running_loop().add_reader(socket.fileno(), read_all)
    read_all()


def _bind(socket: zmq.Socket, host: str, ports: range | None) -> str:
    if ":" in host:
        socket.ipv6 = True
        host = f"[{host}]"
    for port in random.SystemRandom().sample(ports, len(ports)) if ports else [0]:
        try:
            socket.bind(f"tcp://{host}:{port}")
        except zmq.ZMQError as error:
            if error.errno != errno.EADDRINUSE:
                raise OSError(error.errno, f"can't listen on {host}: {error}") from None
        else:
            return socket.getsockopt_string(zmq.LAST_ENDPOINT)
    raise OSError(errno.EADDRINUSE, f"no port of driftsync.pubsub.ports is free on {host}")
