"""Seeded simulations full of faults. ``python -m benchmarks.simulated_faults SEED`` replays one.

Each must end, keep the guarantee at every event, and get each row into E exactly once.
"""

from __future__ import annotations

import math
import random
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from benchmarks.common import show
from driftsync.coordinator.runs.base.journal import RunSnapshot
from driftsync.coordinator.runs.base.plan import RunPlan
from driftsync.coordinator.runs.base.timing import Timing
from driftsync.coordinator.runs.simulator.faults import FaultySimulation
from driftsync.coordinator.runs.simulator.guarantee import Guarantee
from driftsync.protocol.roster import Commit
from driftsync.protocol.rules import Rules
from driftsync.protocol.safe_functions import BUILT_IN
from driftsync.workers.models.learner import LearnerTrainer
from driftsync.workers.sites.feeds import SourceFeed
from driftsync.workers.sites.runner import SiteSpec

PACKAGES = ("NumPy",)

_MOST_EVENTS = 100_000
_SEEDS_IN_A_JOB = 500


class Ledger:
    """A learner that marks each row, and apart from that each row that its state had already.

    Those marks are buffers, which are never compressed, corrected or pushed, so they show each
    row's fate under every setting. Each row moves a weight too. The first weight is a constant,
    which gives the safe zone a size.
    """

    def __init__(self, rows: int) -> None:
        self.n_weights = 1 + rows
        self.state = np.concatenate([[10.0], np.zeros(3 * rows)])

    def get_state(self) -> np.ndarray:
        return self.state

    def set_state(self, state: np.ndarray) -> None:
        self.state = state

    def learn(self, row: int) -> None:
        weights, seen, again = self.state[1:].reshape(3, -1)
        again[row] += seen[row] > 1e-9
        seen[row] += 1
        weights[row] += 1


class _LedgerTrainer(LearnerTrainer):
    """Like an estimator's, it can offer a start after it has trained."""

    def initial_state(self, data: Any = None) -> np.ndarray:
        return Ledger(self.weights - 1).state


@dataclass(frozen=True)
class _FitfulFeed(SourceFeed):
    """A source that has nothing for a while before some of its batches."""

    pauses: int = 0

    def segments(self, position: Any, prepare: Any) -> Iterator[Any]:
        for segment in super().segments(position, prepare):
            if self.pauses and segment.origin[-1] % 7 == 3:
                yield from [None] * self.pauses
            yield segment


def _rows(rows: range, start: int = 0) -> Iterator[int]:
    return iter(rows[start:])


def _random_rules(choose: random.Random) -> dict[str, Any]:
    sync = choose.choice(["fgm"] * 6 + ["periodic", "once"])
    zone = choose.choice(["fixed"] * 3 + ["measured"] * 3 + ["auto", "budget"])
    is_fgm, (bits, density) = (
        sync == "fgm",
        choose.choice([(0, 0), (0, 0), (8, 0), (4, 0), (4, 0.1)]),
    )
    return {
        "sync": sync,
        "period": choose.randint(1, 5),
        "safe_function": choose.choice(BUILT_IN),
        "threshold": choose.choice([0.1, 0.2, 0.4]),
        "measured": is_fgm and zone == "measured",
        "auto": zone == "auto",
        "budget": choose.choice([100, 1000]) * (is_fgm and zone == "budget"),
        "lead": choose.choice([0, 2, 8]) * is_fgm,
        "open_ended": is_fgm and choose.random() < 0.5,
        "max_lag": choose.choice([0, 1, 4, 50, *[None] * 3 * is_fgm]),
        "bits": bits,
        "density": density,
        "momentum": choose.choice([0, 0, 0.6]),
        "outer_rate": choose.choice([1, 1, 1, 0.7, 1.5]),
        "correction": choose.random() < 0.2,
        "warm_up": choose.random() < 0.7,
        "max_round_seconds": choose.choice([None, 30]),
    }


def _rules_of_loops(seed: int, rules: dict[str, Any]) -> dict[str, bool]:
    """Every third run has them. They take no draw, since tests name histories by their seeds."""
    if seed % 3:
        return {}
    is_top_k = bool(rules["measured"] and rules["density"])
    return {"awaits_lost_sites": rules["open_ended"], "probes_links": is_top_k}


def build(seed: int, **changes: Any) -> tuple[FaultySimulation, list[range]]:
    """A random run, and each site's rows. Some sources can't replay, and some pause."""
    choose = random.Random(seed)
    ends = np.cumsum([0, *(choose.choice([0, 2, 15, 40]) for _ in range(choose.randint(1, 5)))])
    shares = [range(*pair) for pair in zip(ends[:-1].tolist(), ends[1:].tolist(), strict=True)]
    replay = choose.choice([1, 1, 0.5])
    sources = [partial(_rows, s) if choose.random() < replay else s.__iter__ for s in shares]
    feeds = [_FitfulFeed(source, pauses=choose.choice([0, 0, 0, 4])) for source in sources]
    trainer = _LedgerTrainer(Ledger(int(ends[-1])))
    delay, rate = 10 ** choose.uniform(-1, 1), choose.choice([math.inf, 100])
    rules = _random_rules(choose)
    simulation = FaultySimulation(
        RunPlan(Rules(**rules | _rules_of_loops(seed, rules) | changes), trainer, seed),
        [SiteSpec(site, feed) for site, feed in enumerate(feeds)],
        RunSnapshot(Commit(estimate=trainer.initial_state() if choose.random() < 0.7 else None)),
        Timing(step=1, spread=3, delay=delay / 5, jitter=delay, rate=rate, idle=3, burst=1),
        rate=choose.choice([0.005, 0.02, 0.1]),
        faults=choose.randint(1, 8),
    )
    return simulation, shares


def check_rows(simulation: FaultySimulation, shares: list[range]) -> None:
    """Only a site that was given up may lack rows, and then only those after its commit."""
    commit, rules = simulation.coordinator.commit, simulation.plan.rules
    counts = np.zeros(shares[-1].stop, int)
    if commit.estimate is not None:
        weights, seen, again = commit.estimate[1:].reshape(3, -1)
        counts = (seen > 1e-9).astype(int) + (again > 1e-9)
        is_plain = not (rules.bits or rules.momentum or rules.correction) and rules.outer_rate == 1
        if is_plain and not np.array_equal(weights, seen):
            raise AssertionError(f"the weights are {weights}, and the buffers {seen}")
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


def faults_in(seeds: range) -> Counter[tuple[str, str]]:
    """How often each fault struck in each phase. It raises at the first run that goes wrong."""
    return sum((simulate(seed).struck for seed in seeds), Counter())


def _faults_if_passed(seed: int) -> Counter[tuple[str, str]] | None:
    try:
        return simulate(seed).struck
    except Exception as error:
        print(f"seed {seed} fails: {error!r}", file=sys.stderr, flush=True)
        return None


def measure(seeds: int = 100_000) -> dict[str, Any]:
    """It takes about an hour, so it names every seed that fails before it raises."""
    with ProcessPoolExecutor(2) as pool:
        results = list(pool.map(_faults_if_passed, range(seeds), chunksize=_SEEDS_IN_A_JOB))
    if failed := [seed for seed, result in enumerate(results) if result is None]:
        raise AssertionError(f"these seeds fail: {failed}")
    struck = sum(results, Counter())
    by_kind = {f"{fault} in {phase}": count for (fault, phase), count in sorted(struck.items())}
    return {"seeds passed": seeds, "faults": struck.total(), "by kind": by_kind}


def markdown(figures: dict[str, Any]) -> str:
    """`measure` raises unless this is true of every run."""
    return (
        f"In {figures['seeds passed']:,} simulations with {figures['faults']:,} faults, "
        "every run ends, keeps the guarantee, and has each row once."
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        print("\n".join(simulate(int(sys.argv[1])).trace))
    else:
        show(measure())
