"""Direct links as the network sees them. Every socket here is the test's own, on loopback."""

import os
import pickle
import random
import select
import socket
import struct
from contextlib import suppress

import dask
import pytest
import zmq
from distributed import Client, Security

from driftsync.pubsub import Pub, Sub, wire
from driftsync.pubsub.sockets import Sockets
from tests.clusters import cut_direct_links, free_port, own_connections

from .helpers import PATIENCE, in_thread, link_of, local_cluster, routes, take, until


@pytest.fixture(scope="module", params=["tcp", "tls"])
def own_client(request):
    security = Security.temporary() if request.param == "tls" else None
    with (
        local_cluster(n_workers=0, protocol=request.param, security=security) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def address(endpoint):
    host, port = endpoint.removeprefix("tcp://").split(":")
    assert host == "127.0.0.1"
    return host, int(port)


def advertise(monkeypatch, replace):
    """Make Subs give out `replace(endpoint)`, a port on loopback, in place of their own."""
    listen = Sockets.listen

    def listen_behind(*arguments):
        router, sub = listen(*arguments)
        return router, sub._replace(endpoint=f"tcp://127.0.0.1:{replace(sub.endpoint)}")

    monkeypatch.setattr(Sockets, "listen", listen_behind)


class Tap:
    """Passes one connection on, and keeps what the publisher sends."""

    def __init__(self):
        self.seen = bytearray()

    def __call__(self, endpoint):
        listener = socket.create_server(("127.0.0.1", 0))
        in_thread(self.run, listener, address(endpoint))
        return listener.getsockname()[1]

    def run(self, listener, target):
        with listener, listener.accept()[0] as self.near, socket.create_connection(target) as far:
            while data := (source := select.select([self.near, far], [], [])[0][0]).recv(65536):
                if source is self.near:
                    self.seen += data
                (far if source is self.near else self.near).sendall(data)


def test_counted_bytes_are_those_on_the_wire_and_tls_hides_them(own_client, monkeypatch):
    advertise(monkeypatch, tap := Tap())
    plain = own_client.scheduler.address.startswith("tcp")
    with Sub("t", client=own_client) as sub, Pub("t", client=own_client) as pub:
        pub.put(b"")
        take(sub, 1)
        handshake = len(tap.seen) - pub.bytes_sent
        for n in (1, 221, 222, 254, 255, 100_000):
            before = len(tap.seen)
            pub.put(b"s" * n)
            take(sub, 1)
            assert not plain or len(tap.seen) - before == wire.frame_size(n)
            assert len(tap.seen) - handshake == pub.bytes_sent == sub.bytes_received
        assert (b"s" * 32 in tap.seen) == plain


@pytest.mark.parametrize("route", ["auto", "direct"])
def test_a_link_that_breaks_goes_on_with_nothing_lost_or_repeated(own_client, route):
    def publish(pub):
        for i in range(n):
            pub.put((i, bytes(i % 5 * 30_000)))

    n, got = 6000, []
    with (
        dask.config.set({"driftsync.pubsub.route": route}),
        Sub("t", client=own_client) as sub,
        Sub("t", client=own_client, lossy=True) as lossy,
        Pub("t", client=own_client) as pub,
    ):
        publishing = in_thread(publish, pub)
        for cuts in range(3):
            got += [sub.get(PATIENCE)[0] for _ in range(n // 3 - 700 * (cuts == 0))]
            until(lambda: all(routes(pub)))  # a cut within a handshake means "unreachable"
            assert cut_direct_links(own_client) or cuts
        got += [sub.get(PATIENCE)[0] for _ in range(700)]
        publishing.result(PATIENCE)
        assert got == list(range(n))
        # One that has broken so soon isn't made again, unless there is no other way.
        until(lambda: routes(pub) == ["relay" if route == "auto" else "direct"] * 2)
        pub.close()
        kept = [lossy.get(0)[0] for _ in range(n - lossy.dropped)]
        assert kept == sorted(set(kept))


def test_both_ends_of_a_link_send_keepalives(own_client):
    with Sub("t", client=own_client), Pub("t", client=own_client) as pub:
        port = address(link_of(pub).sub.endpoint)[1]
        options = (socket.SOL_SOCKET, socket.SO_KEEPALIVE), (socket.SOL_TCP, socket.TCP_KEEPIDLE)
        found = [
            [connection.getsockopt(*option) for option in options]
            for connection in own_connections()
            if port in (connection.getsockname()[1], connection.getpeername()[1])
        ]
        assert found == [[1, 15]] * 2


@pytest.fixture
def unreachable(monkeypatch):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        advertise(monkeypatch, lambda endpoint: refusing.getsockname()[1])
        yield


def test_an_unreachable_subscriber_is_served_by_the_relay(client, unreachable):
    with Sub("t") as sub, Pub("t") as pub:
        pub.put(1)
        assert (take(sub, 1), routes(pub)) == ([1], ["relay"])


def test_an_unreachable_subscriber_is_told_so_if_the_relay_is_ruled_out(client, unreachable):
    with (
        dask.config.set({"driftsync.pubsub.route": "direct"}),
        Sub("t") as sub,
        Pub("t"),
        pytest.raises(ConnectionError, match="can't reach"),
    ):
        sub.get(PATIENCE)


def test_subs_listen_only_within_the_port_range_and_a_clients_share_one(client, cluster):
    port = free_port()
    with (
        Sub("opened before the range was set"),
        dask.config.set({"driftsync.pubsub.ports": f"{port}:{port}"}),
        Sub("t"),
        Pub("t") as pub,
        Client(cluster, set_as_default=False) as other,
    ):
        assert address(link_of(pub).sub.endpoint) == ("127.0.0.1", port)
        with Sub("t"), Sub("t", client=other):
            assert routes(pub) == ["direct", "direct", "relay"]
        with (
            dask.config.set({"driftsync.pubsub.route": "direct"}),
            pytest.raises(OSError, match="no port"),
        ):
            Sub("t", client=other)


class Marker:
    """Makes a folder if it is ever unpickled."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("secret", ["none", "wrong"])
def test_a_peer_without_the_secret_is_dropped_unread(own_client, tmp_path, secret):
    with (
        Sub("t", client=own_client) as sub,
        Pub("t", client=own_client) as pub,
        zmq.Context() as context,
        context.socket(zmq.DEALER) as stranger,
        stranger.get_monitor_socket(zmq.EVENT_DISCONNECTED) as dropped,
    ):
        stranger.linger, stranger.reconnect_ivl = 0, -1
        target = link_of(pub).sub
        if secret == "wrong" and target.server_key:
            stranger.curve_serverkey = target.server_key
            stranger.curve_publickey, stranger.curve_secretkey = zmq.curve_keypair()
        elif secret == "wrong":
            stranger.plain_username, stranger.plain_password = b"pub", bytes(32)
        stranger.connect(target.endpoint)
        with suppress(zmq.Again):  # dropped already
            stranger.send(b"\1" + pickle.dumps(Marker(tmp_path / "read")), zmq.DONTWAIT)
        assert dropped.poll(PATIENCE * 1000)
        stranger.disable_monitor()
        pub.put("still here")
        assert take(sub, 1) == ["still here"]
        with pytest.raises(TimeoutError):
            sub.get(0)
        assert not (tmp_path / "read").exists()


@pytest.mark.parametrize("kind", ["random", "oversized", "old protocol"])
def test_a_malformed_connection_is_dropped_and_traffic_goes_on(own_client, kind):
    with Sub("t", client=own_client) as sub, Pub("t", client=own_client) as pub:
        target = link_of(pub).sub
        mechanism = b"CURVE" if target.server_key else b"PLAIN"
        greeting = b"\xff" + bytes(8) + b"\x7f\3\0" + mechanism.ljust(52, b"\0")
        data = {
            "random": random.Random(0).randbytes(4096),
            "oversized": greeting + b"\6" + struct.pack(">Q", 2 * wire.MAX_FRAME),
            "old protocol": b"\1\0" + b"\3\0\0x",  # ZMTP 1.0, which has no authentication
        }[kind]
        # Well short of the 30 s after which ZeroMQ drops any unfinished handshake.
        with socket.create_connection(address(target.endpoint), timeout=15) as stranger:
            stranger.sendall(data)
            with suppress(ConnectionResetError):
                while stranger.recv(4096):
                    pass
        pub.put("still here")
        assert take(sub, 1) == ["still here"]
