"""Steps a second on two workers, beside Gymnasium's vector environments and EnvPool."""

from __future__ import annotations

import math
import multiprocessing
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from importlib.util import find_spec
from timeit import timeit
from typing import Any

import gymnasium as gym
import numpy as np
from distributed import Client
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from benchmarks.common import race, show, two_workers
from benchmarks.page import table
from benchmarks.simulators import Computing, factory, play, play_on_demand, random_actions
from driftsync.coordinator import DaskVectorEnv, EnvFleet

PACKAGES = ("Dask", "Gymnasium", "EnvPool", "ale-py", "MuJoCo")

#: The environment, and how many of it.
WORKLOADS = [
    ("CartPole-v1", 8),
    ("CartPole-v1", 64),
    ("CartPole-v1", 256),
    ("CartPole-v1 vectorised", 256),
    ("Acrobot-v1", 64),
    ("1 ms", 16),
    ("ALE/Pong-v5", 8),
    ("HalfCheetah-v5", 8),
]
#: Turns are equally long, so that a stall of the machine costs a fast side no more than a slow one.
TURN_SECONDS = 0.5

#: Takes so many vector steps.
Side = Callable[[int], None]

#: EnvPool's name for an environment, and the settings that make its step the same work.
ENVPOOL = {
    "CartPole-v1": ("CartPole-v1", {}),
    "Acrobot-v1": ("Acrobot-v1", {}),
    "HalfCheetah-v5": ("HalfCheetah-v5", {}),
    "ALE/Pong-v5": (
        "Pong-v5",
        {
            "img_height": 210,
            "img_width": 160,
            "gray_scale": False,
            "stack_num": 1,
            "repeat_action_probability": 0.25,
        },
    ),
}


@contextmanager
def limit(name: str, n: int) -> Iterator[Side]:
    """Two `SyncVectorEnv` processes with half of the environments each, which never wait."""
    pipes = [multiprocessing.Pipe() for _ in range(2)]
    processes = [
        multiprocessing.Process(target=play_on_demand, args=(name, n // 2, theirs))
        for _, theirs in pipes
    ]

    def turn(steps: int) -> None:
        for ours, _ in pipes:
            ours.send(steps)
        for ours, _ in pipes:
            ours.recv()

    for process in processes:
        process.start()
    try:
        yield turn
    finally:
        for process in processes:
            process.kill()
            process.join()


def steps_in(turn_seconds: float, side: Side) -> int:
    side(steps := 1)
    while (seconds := timeit(partial(side, steps), number=1)) < turn_seconds / 2:
        steps *= 2
    return math.ceil(steps * turn_seconds / seconds)


def throughput(
    client: Client, name: str, n: int, repeats: int, turn_seconds: float = TURN_SECONDS
) -> dict[str, float]:
    """No side copies its observations once more, and `AsyncVectorEnv` shares memory."""
    name, _, own_form = name.partition(" vector")
    env_fns = [factory(name)] * n
    ours = partial(DaskVectorEnv, env_fns)
    if own_form:
        ours = partial(DaskVectorEnv.from_id, name, n, vectorization_mode="vector_entry_point")
    with ExitStack() as stack:
        sides: dict[str, Side] = {"limit": stack.enter_context(limit(name, n))}
        vectors = {
            "async": stack.enter_context(closing(AsyncVectorEnv(env_fns, copy=False))),
            "sync": stack.enter_context(closing(SyncVectorEnv(env_fns, copy=False))),
            "driftsync": stack.enter_context(ours(client, copy=False)),
        }
        if own_form:
            vectors["own"] = stack.enter_context(closing(gym.make_vec(name, n)))
        actions = random_actions(vectors["sync"].action_space)
        for side, envs in vectors.items():
            envs.reset(seed=0)
            sides[side] = partial(play, envs, actions)
        if name in ENVPOOL and find_spec("envpool"):
            import envpool

            task, settings = ENVPOOL[name]
            pool = envpool.make_gymnasium(task, num_envs=n, num_threads=2, **settings)
            pool.reset()
            sides["envpool"] = partial(play, pool, actions)
        steps = {side: steps_in(turn_seconds, turn) for side, turn in sides.items()}
        raced = race({side: partial(sides[side], steps[side]) for side in sides}, repeats)
    rates = {side: n * steps[side] / seconds for side, (seconds, _) in raced.items()}
    peers = "async", "sync", "limit"
    return rates | {f"to_{peer}": rates["driftsync"] / rates[peer] for peer in peers}


def straggler(client: Client, steps: int, repeats: int) -> dict[str, float]:
    """Sixteen environments of 1 ms a step, of which one takes 10 ms."""
    kwargs = [{"seconds": 0.01 if index == 0 else 0.001} for index in range(16)]
    actions = np.zeros(16, int)
    with EnvFleet(Computing, 16, env_kwargs=kwargs, client=client) as fleet:
        fleet.reset()

        def lock_step() -> None:
            for _ in range(steps):
                fleet.step(actions)

        def first_ready() -> None:
            fleet.send(actions)
            for _ in range((steps - 1) * 16 // 4):
                indices, _ = fleet.receive_ready(4)
                fleet.send(actions[:4], indices)
            fleet.receive()

        raced = race({"lock_step": lock_step, "first_ready": first_ready}, repeats)
    rates = {side: 16 * steps / seconds for side, (seconds, _) in raced.items()}
    return rates | {"ratio": rates["first_ready"] / rates["lock_step"]}


def measure(workloads: Sequence[tuple[str, int]] = WORKLOADS, repeats: int = 11) -> dict[str, Any]:
    with two_workers() as client:
        figures = {f"{name} × {n}": throughput(client, name, n, repeats) for name, n in workloads}
        return figures | {"straggler": straggler(client, 50, repeats)}


def markdown(figures: dict[str, Any]) -> str:
    sides = {
        "driftsync": "`DaskVectorEnv`",
        "async": "`AsyncVectorEnv`",
        "sync": "`SyncVectorEnv`",
        "own": "own form, one process",
        "envpool": "EnvPool",
        "limit": "limit",
    }
    rows = [
        [
            name,
            *(f"{rates[side]:,.0f}" if side in rates else "–" for side in sides),
            *(f"{rates[ratio]:.2f}" for ratio in ("to_async", "to_sync")),
            "–" if "own" in rates else f"{rates['to_limit']:.2f}",
        ]
        for name, rates in figures.items()
        if name != "straggler"
    ]
    slow = figures["straggler"]
    return (
        table(["steps a second", *sides.values(), "ratio to async", "to sync", "to limit"], rows)
        + f"\n\nWith a straggler: {slow['lock_step']:,.0f} steps a second in lock step, and "
        f"{slow['first_ready']:,.0f} taking the first ready, a ratio of {slow['ratio']:.2f}."
    )


if __name__ == "__main__":
    if not find_spec("envpool"):
        sys.exit("environments needs envpool, which is in the extra `bench`")
    show(measure([workload for workload in WORKLOADS if "".join(sys.argv[1:]) in workload[0]]))
