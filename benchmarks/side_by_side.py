"""This checkout against another, such as the last release, to see that nothing has slowed.

    python -m benchmarks.side_by_side ../released [PROBE ...]

Each checkout needs its own .venv. The sides take turns, each turn in a fresh process.
"""

from __future__ import annotations

import json
import subprocess
from collections import defaultdict
from pathlib import Path
from statistics import median

import click

from benchmarks.page import ROOT, table

#: Scripts that set ``seconds``, a dict. They use only what both checkouts have.
PROBES = {
    "dense": """
from benchmarks.common import fit_afresh, logistic, race, two_workers
from benchmarks.dense_fit import persisted
from driftsync.coordinator import FGMClassifier
with two_workers() as client:
    X, y = persisted(client, 4_000_000)
    model = FGMClassifier(logistic(shuffle=False), shuffle=False, client=client)
    raced = race({"fit on 4 million dense rows": lambda: fit_afresh(model, X, y)}, 7)
seconds = {name: time for name, (time, _) in raced.items()}
""",
    "table": """
import json, subprocess, tempfile
from benchmarks.table_speed import flights
with tempfile.NamedTemporaryFile(suffix=".csv") as file:
    flights().to_csv(file.name, index=False)
    train = f".venv/bin/driftsync train {file.name} --target y --sites 4 --workers 2 --json".split()
    _, warm = (subprocess.run(train, check=True, capture_output=True).stdout for _ in range(2))
seconds = {"training the table model on the flights": json.loads(warm)["seconds"]}
""",
    "pubsub": """
from benchmarks.pubsub_latency import measure
seconds = {"Pub/Sub round trip": measure(repeats=3)["idle"]["pubsub_ms"] / 1000}
""",
    "envs": """
from benchmarks.common import race, two_workers
from benchmarks.simulators import factory, play, random_actions
from driftsync.coordinator import DaskVectorEnv
seconds = {}
with two_workers() as client:
    for n, steps in (8, 1000), (256, 100):
        with DaskVectorEnv([factory("CartPole-v1")] * n, client, copy=False) as envs:
            envs.reset(seed=0)
            actions = random_actions(envs.action_space, steps)
            time, _ = race({"play": lambda: play(envs, actions)}, 7)["play"]
            seconds[f"step of {n} CartPoles"] = time / steps
""",
    "recovery": """
from benchmarks.recovery import measure
seconds = {f"recovery of {name}": one["median seconds"] for name, one in measure(1).items()}
""",
    "help": """
import subprocess
from benchmarks.common import race
def run(*words):
    return lambda: subprocess.run([".venv/bin/driftsync", *words], check=True, capture_output=True)
sides = {"driftsync --help": run("--help"), "driftsync train --help": run("train", "--help")}
seconds = {name: time for name, (time, _) in race(sides, 9).items()}
""",
}


def probe(checkout: Path, script: str) -> dict[str, float]:
    command = [
        checkout / ".venv/bin/python",
        "-c",
        f"{script}import json; print(json.dumps(seconds))",
    ]
    output = subprocess.run(command, cwd=checkout, check=True, stdout=subprocess.PIPE).stdout
    return dict(json.loads(output.splitlines()[-1]))


@click.command()
@click.argument("other", type=click.Path(exists=True, path_type=Path, resolve_path=True))
@click.argument("probes", nargs=-1, type=click.Choice(list(PROBES)))
@click.option("--turns", default=5, show_default=True)
def main(other: Path, probes: tuple[str, ...], turns: int) -> None:
    """Print each side's median time and range, and the ratio of this checkout's to OTHER's."""
    times: dict[str, dict[Path, list[float]]] = defaultdict(lambda: {other: [], ROOT: []})
    for name in probes or PROBES:
        for turn in range(turns):
            for checkout in (ROOT, other) if turn % 2 else (other, ROOT):
                for what, seconds in probe(checkout, PROBES[name]).items():
                    times[what][checkout].append(1000 * seconds)
    rows = [
        [
            what,
            *(f"{median(ms):.4g} ({min(ms):.4g} to {max(ms):.4g})" for ms in sides.values()),
            f"{median(sides[ROOT]) / median(sides[other]):.2f}",
        ]
        for what, sides in times.items()
    ]
    click.echo(table(["ms", "other", "this", "ratio"], rows))


if __name__ == "__main__":
    main()
