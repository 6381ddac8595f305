"""What a capture of a cluster's traffic shows of a run's rows and models, with TLS and without.

It runs in a network namespace of its own, so the capture holds nothing else. It needs root,
iproute2 and tcpdump.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client, LocalCluster, Security
from distributed.comm.registry import backends
from distributed.comm.tcp import TLSBackend, TLSConnector

from benchmarks.common import logistic, show
from benchmarks.page import table
from driftsync.coordinator import start_run

PACKAGES = ("Dask", "pyzmq")

_INSIDE = "DRIFTSYNC_BENCHMARK_NAMESPACE"
#: So many bytes of a row or a model are looked for.
_NEEDLE = 16


class _GatewayConnector(TLSConnector):
    """As Dask Gateway's: TLS to the scheduler, under a scheme of its own."""

    prefix = "gateway://"


class _GatewayBackend(TLSBackend):
    _connector_class = _GatewayConnector


@contextmanager
def _capturing(file: Path) -> Iterator[None]:
    command = ["tcpdump", "-i", "lo", "-B", "262144", "--immediate-mode", "-Z", "root", "-w", file]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tcpdump:
        assert tcpdump.stderr is not None
        try:
            next(line for line in tcpdump.stderr if "listening on" in line)
            yield
        finally:
            tcpdump.send_signal(signal.SIGINT)
        if "\n0 packets dropped by kernel" not in (summary := tcpdump.stderr.read()):
            raise RuntimeError(f"the capture isn't whole: {summary}")


def _found(vectors: Iterable[np.ndarray], capture: bytes) -> list[int]:
    """How many of the vectors the capture shows, as float32 or float64, and how many there are."""
    seen = [
        any(vector.astype(kind).tobytes()[:_NEEDLE] in capture for kind in (np.float32, np.float64))
        for vector in vectors
    ]
    return [sum(seen), len(seen)]


def _captured_run(scheme: str) -> dict[str, Any]:
    """The client feeds the rows and is sent every model, so both cross every kind of link."""
    X = np.random.default_rng(0).normal(size=(20_000, 50))
    secure = {"security": Security.temporary()} if scheme != "tcp" else {}
    with tempfile.TemporaryDirectory() as folder:
        with (
            _capturing(file := Path(folder, "capture")),
            LocalCluster(
                n_workers=2,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                **secure,
            ) as cluster,
            Client(f"{scheme}://{cluster.scheduler_address.partition('://')[2]}", **secure),
            start_run(logistic(), classes=[False, True], n_sites=4, publish_estimate=True) as run,
        ):
            run.feed(X, X[:, 0] > 0)
            run.stop()
            models = [summary.estimate for summary in run.rounds()]
        capture = file.read_bytes()
    return {
        "MB": round(len(capture) / 1e6, 1),
        "rows": _found(X[::100], capture),
        "models": _found(models, capture),
    }


def measure() -> dict[str, Any]:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    backends["gateway"] = _GatewayBackend()
    return {scheme: _captured_run(scheme) for scheme in ("tcp", "tls", "gateway")}


def markdown(figures: dict[str, Any]) -> str:
    return table(
        ["the client's address", "captured", "rows found", "models found"],
        (
            [f"`{scheme}://`", f"{one['MB']} MB"]
            + ["{} of {}".format(*one[key]) for key in ("rows", "models")]
            for scheme, one in figures.items()
        ),
    )


if __name__ == "__main__":
    if _INSIDE not in os.environ:
        command = ["unshare", "--net", sys.executable, "-m", "benchmarks.tls_capture"]
        sys.exit(subprocess.call(command, env=os.environ | {_INSIDE: "1"}))
    show(measure())
