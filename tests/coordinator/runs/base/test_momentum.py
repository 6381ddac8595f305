import numpy as np
import pytest

from benchmarks.simulated_faults import simulate
from driftsync.coordinator import start_run
from driftsync.protocol.coordinator import Coordinator
from driftsync.protocol.site import Site
from tests.coordinator.runs.base.test_runs import LOGISTIC
from tests.learners import linear_source


@pytest.mark.parametrize("bits", [0, 8, 4])
def test_through_faults_every_site_works_out_the_coordinators_e(bits, monkeypatch):
    estimates, pushed = {}, []
    publish, adopt = Coordinator._start_round, Site._start_round

    def published(machine):
        publish(machine)
        estimates[machine.epoch, machine.round] = machine.estimate.copy()

    def adopted(site, order):
        notices = adopt(site, order)
        if not order.regrouped:
            assert np.array_equal(site.zone.estimate, estimates[order.epoch, order.round])
        pushed.append(order.pushed)
        return notices

    monkeypatch.setattr(Coordinator, "_start_round", published)
    monkeypatch.setattr(Site, "_start_round", adopted)
    for seed in range(30):
        simulate(seed, lambda *_: None, momentum=0.6, bits=bits)
    assert sum(pushed) > 100


def test_through_faults_each_row_is_trained_on_once():
    for seed in range(50):
        simulate(seed, momentum=0.6)


@pytest.mark.filterwarnings("ignore:.*lasted about one minibatch")
def test_it_saves_rounds_at_the_same_accuracy():
    sources = [linear_source(seed, batches=200, width=50) for seed in range(4)]
    X, y = map(np.concatenate, zip(*linear_source(9, width=50)(), strict=True))
    scores, rounds, settings = [], [], {"backend": "simulator", "threshold": 0.2}
    for beta in (0, 0.6):
        run = start_run(LOGISTIC, sources, classes=[0, 1], momentum=beta, **settings)
        scores.append(run.result().score(X, y))
        rounds.append(run.report.rounds)
    assert scores[1] > scores[0] - 0.03
    assert rounds[1] < rounds[0]


@pytest.mark.parametrize("beta", [-0.1, 1, float("nan"), True, "0.5"])
def test_a_momentum_outside_its_range_is_refused(beta):
    with pytest.raises(ValueError, match="momentum must be a number of at least 0 and below 1"):
        start_run(LOGISTIC, [linear_source(0)], classes=[0, 1], backend="simulator", momentum=beta)
