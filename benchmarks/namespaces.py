"""Network namespaces, and slow links between them. It needs root and iproute2.

Every interface and address lies inside namespaces that are made and removed here.
"""

from __future__ import annotations

import asyncio
import ctypes
import fcntl
import os
import socket
import struct
import subprocess
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

# From linux/sched.h and linux/if_tun.h.
_CLONE_NEWNET, _TUNSETIFF, _IFF_TUN, _IFF_NO_PI = 0x40000000, 0x400454CA, 0x1, 0x1000
_MTU = 9000


def ip(arguments: str) -> None:
    subprocess.run(["ip", *arguments.split()], check=True)


def inside(network: str, host: str) -> list[str]:
    """What to put before a command, so that it runs on this host."""
    return ["ip", "netns", "exec", f"{network}-{host}"]


@contextmanager
def namespaces(hosts: Iterable[str]) -> Iterator[str]:
    """One for each host, with only a loopback interface. Yields their names' prefix."""
    network = f"driftsync-{os.getpid()}"
    with ExitStack() as stack:
        for host in hosts:
            ip(f"netns add {network}-{host}")
            stack.callback(ip, f"netns delete {network}-{host}")
            ip(f"-n {network}-{host} link set dev lo up")
        yield network


class SlowSwitch:
    """Carries the hosts' packets in this process. All but the hub sit behind a slow link.

    A link has ``mbit`` Mbit/s in each direction, a round trip of ``seconds``, and loses nothing.
    """

    def __init__(
        self, network: str, hub: str, others: Sequence[str], mbit: float, seconds: float
    ) -> None:
        #: What has crossed the slow links, with IP and TCP headers.
        self.bytes = 0
        self._hub, self._rate, self._delay = hub, mbit * 1e6 / 8, seconds / 2
        self._busy_until: dict[tuple[str, str], float] = defaultdict(float)
        self._ports = {host: _open_port(f"{network}-{host}", host) for host in (hub, *others)}
        self._loop = asyncio.new_event_loop()
        for host, port in self._ports.items():
            self._loop.add_reader(port, self._take_packets, host)
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        for port in self._ports.values():
            os.close(port)

    def _take_packets(self, source: str) -> None:
        with suppress(BlockingIOError):
            while packet := os.read(self._ports[source], _MTU):
                target = socket.inet_ntoa(packet[16:20])
                if packet[0] >> 4 == 4 and target in self._ports:
                    time = self._cross((source, "up"), len(packet), self._loop.time())
                    time = self._cross((target, "down"), len(packet), time)
                    self._loop.call_at(time, os.write, self._ports[target], packet)

    def _cross(self, link: tuple[str, str], size: int, time: float) -> float:
        """When a packet that reaches the link at this time leaves it."""
        if link[0] == self._hub:
            return time
        self.bytes += size
        self._busy_until[link] = max(self._busy_until[link], time) + size / self._rate
        return self._busy_until[link] + self._delay


def _open_port(namespace: str, address: str) -> int:
    """A descriptor for the packets of a new interface in the namespace."""

    def open_inside() -> int:
        with open(f"/run/netns/{namespace}") as handle:
            if ctypes.CDLL(None, use_errno=True).setns(handle.fileno(), _CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), f"can't enter {namespace}")
        port = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
        fcntl.ioctl(port, _TUNSETIFF, struct.pack("16sH", b"slow0", _IFF_TUN | _IFF_NO_PI))
        return port

    with ThreadPoolExecutor(1) as thread:  # it stays in the namespace, and ends here
        port = thread.submit(open_inside).result()
    ip(f"-n {namespace} address add {address}/24 dev slow0")
    ip(f"-n {namespace} link set dev slow0 mtu {_MTU} txqueuelen 10000 up")
    return port
