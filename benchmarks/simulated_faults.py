"""Seeded simulations full of faults. ``python -m benchmarks.simulated_faults SEED`` replays one.

Each must end, keep the guarantee at every event, and get each row into E exactly once.
"""

from __future__ import annotations

import random
import sys
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks.common import show
from driftsync.coordinator.runs.base.journal import RunSnapshot
from driftsync.coordinator.runs.base.plan import RunPlan
from driftsync.coordinator.runs.simulator.faults import FaultySimulation
from driftsync.coordinator.runs.simulator.guarantee import Guarantee
from driftsync.coordinator.runs.simulator.simulation import Timing
from driftsync.protocol.roster import Commit
from driftsync.protocol.rules import Rules
from driftsync.protocol.safe_functions import BUILT_IN
from driftsync.workers.models.choose import make_trainer
from driftsync.workers.sites.feeds import SourceFeed
from driftsync.workers.sites.runner import SiteSpec

PACKAGES = ("NumPy",)

_MOST_EVENTS = 100_000


class Ledger:
    """A learner that marks each row, and apart from that each row that its state had already.

    Its first entry is a constant, which gives the safe zone a size.
    """

    def __init__(self, rows: int) -> None:
        self.state = np.concatenate([[10.0], np.zeros(2 * rows)])

    def get_state(self) -> np.ndarray:
        return self.state

    def set_state(self, state: np.ndarray) -> None:
        self.state = state

    def learn(self, row: int) -> None:
        seen, again = self.state[1:].reshape(2, -1)
        again[row] += seen[row] > 1e-9
        seen[row] += 1


def _rows(rows: range, start: int = 0) -> Iterator[int]:
    return iter(rows[start:])


def build(seed: int, **rules: Any) -> tuple[FaultySimulation, list[range]]:
    """A random run, and each site's rows. Some sources can't replay."""
    choose = random.Random(seed)
    ends = np.cumsum([0, *(choose.choice([0, 2, 15, 40]) for _ in range(choose.randint(1, 5)))])
    shares = [range(*pair) for pair in zip(ends[:-1].tolist(), ends[1:].tolist(), strict=True)]
    replay = choose.choice([1, 1, 0.5])
    sources = [partial(_rows, s) if choose.random() < replay else s.__iter__ for s in shares]
    sync = choose.choice(["fgm"] * 6 + ["periodic", "once"])
    rules = {
        "sync": sync,
        "period": choose.randint(1, 5),
        "safe_function": choose.choice(BUILT_IN),
        "threshold": choose.choice([0.1, 0.2, 0.4]),
        "lead": choose.choice([0, 2, 8]) if sync == "fgm" else 0,
        "max_round_seconds": choose.choice([None, 30]),
    } | rules
    trainer = make_trainer(Ledger(int(ends[-1])))
    delay = 10 ** choose.uniform(-1, 1)
    simulation = FaultySimulation(
        RunPlan(Rules(**rules), trainer, seed),
        [SiteSpec(site, SourceFeed(source)) for site, source in enumerate(sources)],
        RunSnapshot(Commit(estimate=trainer.initial_state() if choose.random() < 0.7 else None)),
        Timing(step=1, spread=3, delay=delay / 5, jitter=delay, burst=1),
        rate=choose.choice([0.005, 0.02, 0.1]),
        faults=choose.randint(1, 8),
    )
    return simulation, shares


def check_rows(simulation: FaultySimulation, shares: list[range]) -> None:
    """Only a site that was given up may lack rows, and then only those after its commit."""
    commit = simulation.coordinator.commit
    counts = np.zeros(shares[-1].stop, int)
    if commit.estimate is not None:
        counts = (commit.estimate[1:].reshape(2, -1) > 1e-9).sum(axis=0)
    for site, share in enumerate(shares):
        kept = commit.marks[site].rows if site in simulation.given_up else len(share)
        expected, found = [1] * kept + [0] * (len(share) - kept), counts[share].tolist()
        if found != expected or commit.marks[site].rows != kept:
            raise AssertionError(f"site {site}'s rows are in E {found} times, not {expected}")


def simulate(seed: int, check: Any = check_rows, **rules: Any) -> FaultySimulation:
    simulation, shares = build(seed, **rules)
    Guarantee(simulation)
    try:
        for _ in range(_MOST_EVENTS):
            if simulation.finished:
                check(simulation, shares)
                return simulation
            simulation.step()
        raise AssertionError("the run doesn't end")
    except Exception as error:
        error.add_note("\n".join(simulation.trace))
        error.add_note(f"replay it with: python -m benchmarks.simulated_faults {seed}")
        raise


def measure(seeds: int = 10_000) -> dict[str, Any]:
    struck: Counter[tuple[str, str]] = Counter()
    for seed in range(seeds):
        struck += simulate(seed).struck
    by_kind = {f"{fault} in {phase}": count for (fault, phase), count in sorted(struck.items())}
    return {"seeds passed": seeds, "faults": struck.total(), "by kind": by_kind}


def markdown(figures: dict[str, Any]) -> str:
    """`measure` raises at the first run of which this isn't true."""
    return (
        f"In {figures['seeds passed']:,} simulations with {figures['faults']:,} faults, "
        "every run ends, keeps the guarantee, and has each row once."
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        print("\n".join(simulate(int(sys.argv[1])).trace))
    else:
        show(measure())
