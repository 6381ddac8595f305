"""Live scores through faults."""

import numpy as np
import pytest

from driftsync.coordinator import Scores
from driftsync.coordinator.runs.base.journal import RunSnapshot
from driftsync.coordinator.runs.base.plan import RunPlan
from driftsync.coordinator.runs.base.timing import Timing
from driftsync.coordinator.runs.simulator.faults import FaultySimulation
from driftsync.protocol.roster import Commit
from driftsync.protocol.rules import Rules
from driftsync.workers.models.choose import make_trainer
from driftsync.workers.monitoring import Monitoring, Scoring
from driftsync.workers.sites.feeds import SourceFeed
from driftsync.workers.sites.runner import SiteSpec
from tests.learners import Tally, numbered_source

ROWS = 360


class Echo(Tally):
    """Its error on a row is the row's number, so the errors' sum tells which rows were scored."""

    def predict(self, X):
        return X[:, 0]


@pytest.mark.parametrize("max_lag", [0, None])
def test_through_any_faults_the_scores_are_of_just_the_rows_in_the_estimate(max_lag):
    trainer = make_trainer(Echo(ROWS))
    scoring = Scoring.of(["neg_mean_absolute_error"], trainer.output_kind())
    specs = [SiteSpec(i, SourceFeed(numbered_source(120 * i, 120 * (i + 1)))) for i in range(3)]
    start, struck = RunSnapshot(Commit(estimate=np.zeros(ROWS))), set()
    for seed in range(40):
        plan = RunPlan(Rules(max_lag=max_lag), trainer, seed, monitoring=Monitoring(scoring, True))
        simulation = FaultySimulation(plan, specs, start, Timing(), rate=0.02, faults=6)
        while not simulation.finished:
            simulation.step()
        struck |= set(simulation.struck)
        assert all(one.scores.rows == one.rows for one in simulation.summaries if one.rows)
        scores = Scores.of(simulation.coordinator.commit.tallies, scoring)
        assert (scores.rows, *scores.overall.values()) == (ROWS, -(ROWS - 1) / 2)
    assert {("coordinator", "COLLECTING"), ("kill", "TRAINING")} <= struck
