import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import SGDRegressor
from sklearn.neural_network import MLPClassifier

from driftsync.common.errors import InputError
from driftsync.coordinator import FGMClassifier, start_run
from tests.learners import Vector, Walker


def noise(seed, steps=100, size=5000):
    moves = np.random.default_rng(seed).normal(size=(steps, size))
    return lambda start=0: iter(moves[start:])


def test_alone_it_trains_a_network_on_sorted_sites_in_a_fraction_of_the_bytes():
    X, y = load_digits(return_X_y=True)
    order = np.argsort(y[:1400], kind="stable")
    network = MLPClassifier([128], solver="sgd", momentum=0, learning_rate_init=0.1, random_state=0)
    shared = {"n_sites": 4, "passes": 30, "backend": "simulator"}
    top_k, periodic = (
        FGMClassifier(network, **shared, **settings).fit(X[order] / 16, y[order])
        for settings in ({"compression": "topk"}, {"sync": "periodic", "period": 8})
    )
    assert top_k.score(X[1400:] / 16, y[1400:]) > periodic.score(X[1400:] / 16, y[1400:]) > 0.8
    assert top_k.report_.bytes < periodic.report_.bytes / 15


def test_the_buffer_sets_off_no_rounds():
    """It soon holds many times the radius."""
    settings = {"threshold": 1e-9, "min_radius": 200, "momentum": 0, "max_lag": 0}
    exact, sparse = (
        start_run(Walker(5000), [noise(0), noise(1)], backend="simulator", **settings, **more)
        for more in ({}, {"compression": "topk", "density": 0.01})
    )
    assert sparse.result().state == pytest.approx(exact.result().state)
    assert 10 < sparse.report.rounds <= exact.report.rounds + 1


def test_density_sets_the_bytes_in_both_directions():
    def bytes_a_round(density):
        settings = {"compression": "topk", "density": density, "backend": "simulator"}
        run = start_run(Walker(5000), [noise(0)], **settings)
        return np.median(np.diff([summary.bytes for summary in run.rounds()]))

    assert 2 * 50 < bytes_a_round(0.01) < 350
    assert 2 * 300 < bytes_a_round(0.1) < 2 * 700


def test_a_density_without_it_is_refused():
    with pytest.raises(InputError, match="density needs compression='topk'"):
        start_run(Walker(1), [list], density=0.1, compression="int4")


class LeastSquares(Vector):
    def learn(self, batch):
        X, y = batch
        self.state -= 0.03 * X.T @ (X @ self.state - y) / len(y)


@pytest.mark.parametrize("learner", [SGDRegressor(), LeastSquares(500)], ids=["linear", "own"])
def test_alone_it_converges_where_momentum_would_overshoot(learner):
    rule = np.random.default_rng(9).normal(size=500)

    def source(seed):
        def batches(start=0):
            for number in range(start, 1000):
                X = np.random.default_rng([seed, number]).normal(size=(32, 500))
                yield X, X @ rule

        return batches

    run = start_run(learner, [source(0), source(1)], compression="topk", backend="simulator")
    run.result()
    assert np.linalg.norm(run.state()[:500] - rule) < 0.1 * np.linalg.norm(rule)


def test_the_result_has_all_that_a_sync_put_in_e():
    run = start_run(Walker(100), n_sites=2, compression="topk", backend="simulator")
    for batch in np.eye(100)[:10]:
        run.feed(batch)
        run.sync()
    synced = run.state()
    run.stop()
    assert np.array_equal(run.result().state, synced)
