"""Under FGM the sites' corrections sum to zero, but each site adds its own once a step."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest

from driftsync.coordinator.runs.base.journal import RunSnapshot
from driftsync.coordinator.runs.base.plan import RunPlan
from driftsync.coordinator.runs.base.settings import RunSettings
from driftsync.coordinator.runs.simulator.simulation import Simulation, Timing
from driftsync.protocol.roster import Commit
from driftsync.workers.models.choose import make_trainer
from driftsync.workers.sites.feeds import ShareFeed
from driftsync.workers.sites.runner import SiteSpec
from tests.learners import Tally, numbered_shares

SIZES = [500, 300, 100]


class Ledger:
    """Each round's correction at each site, and the sum of those that the sites have added."""

    def __init__(self, nodes):
        self.nodes = nodes
        self.rounds, self.added = defaultdict(dict), np.zeros(sum(SIZES))

    def before_minibatch(self, node):
        if (correction := node.runner.machine._replica._correction) is not None:
            self.added += correction

    def after_event(self):
        for node in self.nodes.values():
            if (site := node.runner.machine)._replica._correction is not None:
                self.rounds[site.round][site.site] = site._replica._correction


def simulate(seed):
    settings, trainer = RunSettings(correction=True, threshold=0.5), make_trainer(Tally(sum(SIZES)))
    steps = settings.steps_per_pass(SIZES)
    simulation = Simulation(
        RunPlan(replace(settings.rules(trainer, SIZES), lead=5), trainer, seed),
        [
            SiteSpec(site, ShareFeed(share, steps, 2, seed, site))
            for site, share in enumerate(numbered_shares(SIZES))
        ],
        RunSnapshot(Commit(estimate=np.zeros(sum(SIZES)))),
        Timing(step=1, spread=5, delay=0.1, jitter=1, burst=1),
    )
    simulation.observer = ledger = Ledger(simulation.nodes)
    while not simulation.finished:
        simulation.step()
    return simulation.coordinator.estimate, ledger


def test_corrections_sum_to_zero_and_reach_the_mean_only_through_unequal_steps():
    left_over = []
    for seed in range(20):
        estimate, ledger = simulate(seed)
        assert ledger.rounds
        for corrections in ledger.rounds.values():
            assert len(corrections) == 3
            assert np.abs(sum(corrections.values())).max() < 1e-5
        assert 3 * estimate == pytest.approx(2 + ledger.added, abs=1e-5)
        left_over.append(np.abs(ledger.added).max())
    assert max(left_over) > 0.01
