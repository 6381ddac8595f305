"""A run over network namespaces: the client reaches only the scheduler, and a worker is cut off.

It needs root, iproute2 and nftables. Every interface, address and rule lies inside namespaces
that it makes and removes.
"""

from __future__ import annotations

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import urlsplit

from distributed import Client

from benchmarks.chaos import Audit, audited
from benchmarks.common import Processes, show, worker_of
from benchmarks.namespaces import inside, ip, namespaces

PACKAGES = ("Dask", "pyzmq")

_SCHEDULER, _CLIENT = "10.77.0.1", "10.77.0.2"
_WORKERS = ["10.77.0.11", "10.77.0.12", "10.77.0.13"]
_SITE_TIMEOUT = 5


@contextmanager
def _bridged() -> Iterator[str]:
    """A namespace for each host, and one for the bridge between them. Yields their prefix."""
    hosts = [_SCHEDULER, _CLIENT, *_WORKERS]
    with namespaces(["hub", *hosts]) as network:
        hub = f"{network}-hub"
        ip(f"-n {hub} link add name bridge0 up type bridge")
        for port, host in enumerate(hosts):
            name = f"{network}-{host}"
            ip(f"-n {hub} link add name port{port} type veth peer name eth0 netns {name}")
            ip(f"-n {hub} link set dev port{port} master bridge0 up")
            ip(f"-n {name} address add {host}/24 dev eth0")
            ip(f"-n {name} link set dev eth0 up")
        yield network


def _isolate(network: str, host: str, but: str | None = None) -> None:
    """Drop the host's packets without a word, as a firewall or a dead switch does."""
    peers = ", ".join(filter(None, ["127.0.0.1", host, but]))
    rules = "add table inet cut\n"
    for hook, peer in (("input", "saddr"), ("output", "daddr")):
        rules += f"add chain inet cut {hook} {{ type filter hook {hook} priority 0; }}\n"
        rules += f"add rule inet cut {hook} ip {peer} != {{ {peers} }} drop\n"
    subprocess.run([*inside(network, host), "nft", "-f", "-"], input=rules, text=True, check=True)


def _reaches(address: str) -> bool:
    parts = urlsplit(address)
    try:
        socket.create_connection((parts.hostname, parts.port), timeout=0.5).close()
    except OSError:
        return False
    return True


def _be_the_client(network: str, file: str, seconds: float, rows: int) -> dict[str, Any]:
    audit = Audit(os.path.dirname(file), rows)
    with Client(scheduler_file=file, timeout=60) as client:
        client.wait_for_workers(len(_WORKERS), timeout=60)
        reachable = sum(map(_reaches, client.nthreads()))
        with audit.start(2, seconds, site_timeout=_SITE_TIMEOUT, max_round_seconds=1) as run:
            rounds = run.rounds()
            next(summary for summary in rounds if summary.rows >= rows / 4)
            victim = worker_of(client, f"driftsync-site-{run.id}-0")
            _isolate(network, str(urlsplit(victim).hostname))  # and it stays so to the end
            cut = time.monotonic()
            next(summary for summary in rounds if summary.sites == 1)
            next(summary for summary in rounds if summary.sites == 2)
            outage = time.monotonic() - cut
            return audit.figures(run) | {
                "workers that the client can reach": reachable,
                "site_timeout": _SITE_TIMEOUT,
                "seconds from the cut to a round with both sites": round(outage, 1),
                "causes": [lost.cause for lost in run.report.lost_sites],
            }


def measure(seconds: float = 20, rows: int = 20_000) -> dict[str, Any]:
    with (
        _bridged() as network,
        tempfile.TemporaryDirectory() as folder,
        closing(Processes(folder, _SCHEDULER, inside(network, _SCHEDULER))) as processes,
    ):
        for host in _WORKERS:
            processes.add_worker(host, inside(network, host))
        _isolate(network, _CLIENT, but=_SCHEDULER)
        command = [*inside(network, _CLIENT), sys.executable, "-m", "benchmarks.partition"]
        command.append(json.dumps([network, processes.file, seconds, rows]))
        return dict(json.loads(subprocess.check_output(command, timeout=seconds + 120)))


def markdown(figures: dict[str, Any]) -> str:
    outage = figures["seconds from the cut to a round with both sites"]
    return f"Both sites train again {outage:.0f} s after the cut; {audited(figures)}."


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(_be_the_client(*json.loads(sys.argv[1]))))
    elif os.geteuid() or not (shutil.which("ip") and shutil.which("nft")):
        sys.exit("partition needs root, iproute2 and nftables")
    else:
        show(measure())
