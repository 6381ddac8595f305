import random

import numpy as np
import pytest

from driftsync.coordinator.runs.base.journal import RunSnapshot
from driftsync.coordinator.runs.base.plan import RunPlan
from driftsync.coordinator.runs.base.timing import Timing
from driftsync.coordinator.runs.simulator.guarantee import Guarantee, GuaranteeBroken
from driftsync.coordinator.runs.simulator.simulation import Simulation
from driftsync.protocol.roster import Commit
from driftsync.protocol.rules import Rules
from driftsync.protocol.safe_functions import BUILT_IN
from driftsync.protocol.site import Site
from driftsync.workers.models.choose import make_trainer
from driftsync.workers.sites.feeds import SourceFeed
from driftsync.workers.sites.runner import SiteSpec
from tests.learners import Walker


def simulate(seed, **rules):
    """Random walks with a trend, on links that take from a fraction of a step to a hundred."""
    choose, rng = random.Random(seed), np.random.default_rng(seed)
    walks = [
        (rng.normal(size=(choose.randrange(1, 100), 3)) + rng.normal(size=3) + 1) * 0.02
        for _ in range(choose.randint(1, 6))
    ]
    rules = {
        "safe_function": choose.choice(BUILT_IN),
        "threshold": choose.choice([0.05, 0.2, 0.5]),
        "lead": choose.choice([0, 3, 20]),
        "correction": choose.random() < 0.3,
        "bits": choose.choice([0, 8, 4]),
        "momentum": choose.choice([0, 0, 0.6]),
        "max_lag": choose.choice([0, 0, 3, None]),
    } | rules
    delay = 10 ** choose.uniform(-1, 2)
    simulation = Simulation(
        RunPlan(Rules(**rules), make_trainer(Walker(3)), seed),
        [SiteSpec(site, SourceFeed(walk.__iter__)) for site, walk in enumerate(walks)],
        RunSnapshot(Commit(estimate=np.ones(3))),
        Timing(step=1, spread=5, delay=delay / 10, jitter=delay, burst=1),
    )
    guarantee = Guarantee(simulation)
    while not simulation.finished:
        simulation.step()
    return guarantee.checks, simulation.coordinator.estimate, walks


def test_the_guarantee_holds_at_every_event():
    assert sum(simulate(seed)[0] for seed in range(70)) > 15_000


def test_the_last_drifts_reach_the_final_model():
    for seed in range(30):
        _, estimate, walks = simulate(seed, correction=False, momentum=0, lead=20, warm_up=False)
        assert estimate == pytest.approx(1 + np.concatenate(walks).sum(axis=0) / len(walks))


def breaks(seeds, **rules):
    with pytest.raises(GuaranteeBroken):
        for seed in seeds:
            simulate(seed, **rules)


def test_the_check_fails_when_z_is_reset_after_each_minibatch(monkeypatch):
    trained = Site.trained

    def forgetful(site, mark, phi, *rest):
        notices = trained(site, mark, phi, *rest)
        site._counter.z = phi
        return notices

    monkeypatch.setattr(Site, "trained", forgetful)
    breaks(range(5))


def test_the_check_fails_without_the_wait(monkeypatch):
    trained = Site.trained

    def impatient(site, *arguments):
        notices = trained(site, *arguments)
        site._allowance.acknowledge(site._counter.value, site._allowance.limit)
        return notices

    monkeypatch.setattr(Site, "trained", impatient)
    breaks(range(10))


@pytest.mark.parametrize("max_lag", [3, None])
def test_the_check_fails_if_a_site_runs_further_ahead_than_is_stated(monkeypatch, max_lag):
    lag = Rules.lag
    monkeypatch.setattr(Rules, "lag", lambda *arguments: 3 * lag(*arguments))
    monkeypatch.setattr(Rules, "lag_in_zones", np.inf)
    breaks(range(20), max_lag=max_lag)
