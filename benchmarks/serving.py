"""One-row requests to ``driftsync serve``, for a table model of the flights.

The load is open: each request has its time, and its latency counts from then, even if it had to
wait for a connection.
"""

from __future__ import annotations

import asyncio
import itertools
import json
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import show
from benchmarks.live_streams import flights
from benchmarks.page import table

PACKAGES = ("aiohttp", "numba")
RATE, SECONDS, CONNECTIONS = 1000, 30, 64
FIRST_ROWS, ADDED_A_SECOND = 50_000, 1000
COMMAND = [sys.executable, "-m", "driftsync.cli"]


@contextmanager
def running(*arguments: Any) -> Iterator[subprocess.Popen[str]]:
    command = [*COMMAND, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGTERM)
            process.communicate()


async def load(
    port: int, bodies: list[bytes], rate: float | None, each_second: Callable[[], None]
) -> dict[str, Any]:
    """With no ``rate``, each connection asks again as soon as it has its answer."""
    latencies: list[float] = []
    rounds, failures, numbers = set(), [], itertools.count()
    began = time.perf_counter() + 0.2

    async def connection() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for number in numbers:
            due = began + number / rate if rate else max(began, time.perf_counter())
            if due >= began + SECONDS:
                break
            await asyncio.sleep(due - time.perf_counter())
            if number % RATE == 0:
                each_second()
            body = bodies[number % len(bodies)]
            head = f"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n"
            writer.write(head.encode() + body)
            headers = await reader.readuntil(b"\r\n\r\n")
            answer = await reader.readexactly(int(re.findall(rb"Length: (\d+)", headers)[0]))
            latencies.append(time.perf_counter() - due)
            if headers.startswith(b"HTTP/1.1 200"):
                rounds.add(json.loads(answer)["round"])
            else:
                failures.append(answer)
        writer.close()

    await asyncio.gather(*(connection() for _ in range(CONNECTIONS)))
    return {
        "rate": len(latencies) / (time.perf_counter() - began),
        "milliseconds": (1000 * np.percentile(latencies, [50, 99])).tolist(),
        "failed": len(failures),
        "models": len(rounds),
    }


def measure() -> dict[str, Any]:
    stream = flights()
    rows = stream.X.assign(late=stream.y)
    bodies = [json.dumps([record]).encode() for record in stream.X[-5000:].to_dict("records")]
    starts = itertools.count(FIRST_ROWS, ADDED_A_SECOND)
    with tempfile.TemporaryDirectory() as folder:
        data, run = Path(folder, "flights.csv"), Path(folder, "run")
        rows[:FIRST_ROWS].to_csv(data, index=False)
        lines = rows.to_csv(index=False, header=False).splitlines(keepends=True)

        def add_rows() -> None:
            with data.open("a") as file:
                file.writelines(lines[(start := next(starts)) : start + ADDED_A_SECOND])

        flags = ["--follow", "--sites", 4, "--workers", 1, "--max-round-seconds", 1]
        with running("train", data, "--target", "late", "--out", run, *flags) as training:
            while not (run / "checkpoint.npz").exists() and training.poll() is None:
                time.sleep(0.1)
            with running("serve", run, "--port", 0) as server:
                port = int(server.stdout.readline().rpartition(":")[2])
                figures = {"going": asyncio.run(load(port, bodies, RATE, add_rows))}
                training.send_signal(signal.SIGTERM)
                training.wait()
                figures["finished"] = asyncio.run(load(port, bodies, RATE, lambda: None))
                figures["flat out"] = asyncio.run(load(port, bodies, None, lambda: None))
    return figures


def markdown(figures: dict[str, Any]) -> str:
    names = {
        "finished": "a finished run",
        "going": "a run that trains on the same two cores",
        "flat out": f"a finished run, {CONNECTIONS} connections flat out",
    }

    def line(name: str, one: dict[str, Any]) -> list[Any]:
        latencies = (f"{ms:.1f} ms" for ms in one["milliseconds"])
        return [name, f"{one['rate']:,.0f}", *latencies, one["models"], one["failed"]]

    lines = (line(name, figures[key]) for key, name in names.items())
    header = ["serving", "requests a second", "median", "99th percentile", "models", "failed"]
    return table(header, lines)


if __name__ == "__main__":
    show(measure())
