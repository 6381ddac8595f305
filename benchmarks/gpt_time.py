"""The small GPT's time to a loss behind slow links, against torch's DDP. It needs root."""

from __future__ import annotations

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from typing import Any

import torch
from distributed import Client
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook

from benchmarks import small_gpt
from benchmarks.common import Processes, show
from benchmarks.namespaces import SlowSwitch, inside, namespaces
from benchmarks.page import table
from driftsync.coordinator import start_loop

PACKAGES = ("Dask", "torch")

_HUB, _SITES = "10.78.0.1", [f"10.78.0.{11 + site}" for site in range(small_gpt.SITES)]
_MBIT, _ROUND_TRIP = 100, 0.05
_SEED, _DDP_RATES = 1, (3e-3, 6e-3)


def _be_the_client(file: str) -> dict[str, float]:
    with Client(scheduler_file=file, timeout=120) as client:
        client.wait_for_workers(1 + len(_SITES), timeout=120)
        client.run(small_gpt.warm_up)
        train, began = partial(small_gpt.train, seed=_SEED), time.monotonic()
        # The hub's worker has no such resource, so it is left for the coordinator.
        state = start_loop(train, len(_SITES), resources={"site": 1}, **small_gpt.TOP_K).result()
        return {"seconds": time.monotonic() - began, "loss": small_gpt.held_out_loss(state)}


def _be_a_rank(rank: int, steps: int, rate: float) -> dict[str, float]:
    small_gpt.warm_up()
    os.environ["GLOO_SOCKET_IFNAME"] = "slow0"
    address = f"tcp://{_SITES[0]}:29500"
    torch.distributed.init_process_group("gloo", address, rank=rank, world_size=len(_SITES))
    torch.manual_seed(_SEED)
    model, began = small_gpt.GPT(), time.monotonic()
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    wrapped.register_comm_hook(None, fp16_compress_hook)
    small_gpt.fit(wrapped, range(rank, rank + 1), _SEED, steps, rate)
    seconds = time.monotonic() - began
    torch.distributed.destroy_process_group()
    return {"seconds": seconds, "loss": small_gpt.held_out_loss(model.state_dict())}


def _ddp_schedule(loss: float) -> tuple[int, float]:
    """The fewest steps, and their rate. One process with all the batches does DDP's arithmetic."""
    for steps, rate in ((n, r) for n in itertools.count(200, 100) for r in _DDP_RATES):
        torch.manual_seed(_SEED)
        small_gpt.fit(model := small_gpt.GPT(), range(len(_SITES)), _SEED, steps, rate)
        if small_gpt.held_out_loss(model.state_dict()) <= loss:
            return steps, rate
    raise AssertionError("the search has no end")


def _run_on(network: str, processes: Processes, roles: dict[str, list[Any]]) -> dict[str, float]:
    """Start this module on each host, in its role. Returns the first one's figures."""
    started = []
    for host, role in roles.items():
        command = [sys.executable, "-m", "benchmarks.gpt_time", json.dumps(role)]
        started.append(subprocess.Popen([*inside(network, host), *command], stdout=subprocess.PIPE))
        processes.started.append(started[-1])
    return [json.loads(process.communicate()[0]) for process in started][0]  # noqa: RUF015


def measure() -> dict[str, Any]:
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with (
        namespaces([_HUB, *_SITES]) as network,
        closing(SlowSwitch(network, _HUB, _SITES, _MBIT, _ROUND_TRIP)) as switch,
        tempfile.TemporaryDirectory() as folder,
        closing(Processes(folder, _HUB, inside(network, _HUB))) as processes,
    ):
        processes.add_worker(_HUB, inside(network, _HUB))
        for host in _SITES:
            processes.add_worker(host, inside(network, host), "--resources", "site=1")
        ours = _run_on(network, processes, {_HUB: [processes.file]})
        ours |= {"steps": small_gpt.STEPS, "bytes": switch.bytes}
        processes.close()
        steps, rate = _ddp_schedule(ours["loss"])
        ranks = {host: [rank, steps, rate] for rank, host in enumerate(_SITES)}
        ddp = _run_on(network, processes, ranks)
        return {
            "driftsync": ours,
            "DDP": ddp | {"steps": steps, "bytes": switch.bytes - ours["bytes"]},
        }


def markdown(figures: dict[str, Any]) -> str:
    rows = (
        [
            name,
            f"{f['steps']:,}",
            f"{f['loss']:.3f}",
            f"{f['bytes'] / 1e6:,.0f}",
            f"{f['seconds']:.0f} s",
        ]
        for name, f in figures.items()
    )
    return table(["", "steps", "loss", "MB on the links", "time"], rows)


if __name__ == "__main__":
    if sys.argv[1:]:
        role = json.loads(sys.argv[1])
        print(json.dumps((_be_a_rank if role[1:] else _be_the_client)(*role)))
    elif os.geteuid():
        sys.exit("gpt_time needs root and iproute2")
    else:
        show(measure())
