"""Early stopping in whole runs, with a learner whose loss in each pass is known."""

import random
from functools import partial

import numpy as np
import pytest

from driftsync.coordinator.runs.base.journal import RunSnapshot
from driftsync.coordinator.runs.base.plan import RunPlan
from driftsync.coordinator.runs.simulator.faults import FaultySimulation
from driftsync.coordinator.runs.simulator.guarantee import Guarantee
from driftsync.coordinator.runs.simulator.simulation import Timing
from driftsync.protocol.roster import Commit
from driftsync.protocol.rules import Rules
from driftsync.protocol.stopping import StoppingRule
from driftsync.workers.models.choose import make_trainer
from driftsync.workers.sites.feeds import SourceFeed
from driftsync.workers.sites.runner import SiteSpec

STEPS, LOSSES = 7, [9, 5, 1, 4, 6, 7, 8, 9, 9, 9]


class Counter:
    """Its state is a constant, which gives the safe zone a size, and its steps in each pass."""

    def __init__(self):
        self.state = np.array([10.0, *[0] * len(LOSSES)])

    def get_state(self):
        return self.state

    def set_state(self, state):
        self.state = state

    def learn(self, step):
        self.state[1 + step // STEPS] += 1
        return LOSSES[step // STEPS]


def steps(start=0):
    return range(start, STEPS * len(LOSSES))


def simulate(seed, faults, **rules):
    choose, trainer = random.Random(seed), make_trainer(Counter())
    rule = StoppingRule(STEPS, 0.0, 0.01)
    rules = Rules(lead=choose.choice([1, 3, 20]), stopping=rule, **rules)
    simulation = FaultySimulation(
        RunPlan(rules, trainer, seed),
        [SiteSpec(site, SourceFeed(partial(steps))) for site in range(choose.randint(1, 4))],
        RunSnapshot(Commit(estimate=trainer.initial_state())),
        Timing(step=1, spread=3, delay=0.2, jitter=1, burst=1),
        rate=0.01,
        faults=faults,
    )
    Guarantee(simulation)
    for _ in range(100_000):
        if simulation.finished:
            return simulation.coordinator.commit
        simulation.step()
    raise AssertionError("the run doesn't end")


@pytest.mark.parametrize("rules", [{}, {"bits": 4}, {"momentum": 0.3}])
def test_each_pass_has_its_own_loss_and_the_run_ends_with_the_best_ones_model(rules):
    for seed in range(10):
        commit = simulate(seed, 0, **rules)
        assert commit.passes.losses == pytest.approx(LOSSES[:7])
        assert {mark.steps for mark in commit.marks.values()} == {7 * STEPS}
        assert commit.finished == commit.marks.keys()
        assert commit.estimate[1:4].all() and not commit.estimate[4:].any()
        if not rules:
            assert commit.estimate[1:4] == pytest.approx(STEPS)


def test_through_any_faults_it_still_stops_near_the_best_pass():
    """A site that outlives its coordinator may bring a drift from beyond the committed pass."""
    kept = [np.count_nonzero(simulate(seed, 4).estimate[1:]) for seed in range(100)]
    assert set(kept) <= {3, 4, 5}
    assert kept.count(3) > 70
