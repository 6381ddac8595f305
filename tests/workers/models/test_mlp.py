import copy
import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_circles
from sklearn.neural_network import MLPClassifier, MLPRegressor

from driftsync.coordinator import FGMClassifier, FGMRegressor, start_run
from driftsync.workers.models.choose import make_trainer
from driftsync.workers.models.trainer import BatchError

from .driving import fit, table


def weights(model):
    return np.concatenate([array.ravel() for array in model.coefs_ + model.intercepts_])


@pytest.mark.parametrize(
    ("classes", "dtype", "store", "parameters"),
    [
        (0, np.float64, np.asarray, {"solver": "sgd", "learning_rate": "invscaling"}),
        (0, np.float32, np.asarray, {"hidden_layer_sizes": ()}),
        (2, np.float32, sparse.csr_array, {"activation": "logistic", "hidden_layer_sizes": 3}),
        (3, np.float64, np.asarray, {"hidden_layer_sizes": (5, 4), "batch_size": 4}),
    ],
)
def test_one_site_trains_as_partial_fit_does_across_rounds(classes, dtype, store, parameters):
    X, y = table(classes, rows=200, dtype=dtype)
    options = {"classes": np.array(list("abc")[:classes])} if classes else {}
    y = options["classes"][y] if classes else y
    batches = [(store(X[i : i + 10]), y[i : i + 10]) for i in range(0, 200, 10)]
    model = (MLPClassifier if classes else MLPRegressor)(random_state=3, **parameters)
    run = start_run(model, [lambda: batches], backend="simulator", sync="periodic", **options)
    result, oracle = run.result(), clone(model).set_params(shuffle=False)
    for batch in batches:
        oracle.partial_fit(*batch, **options)
    np.testing.assert_allclose(weights(result), weights(oracle), atol=1e-5)
    losses = [summary.loss for summary in run.report.history if summary.loss is not None]
    np.testing.assert_allclose(losses, oracle.loss_curve_, rtol=1e-4)
    assert (weights(result).dtype, result.t_) == (dtype, 200)
    assert result.score(X, y) == pytest.approx(oracle.score(X, y), abs=1e-4)
    assert result.get_params() == model.get_params()
    assert not hasattr(model, "coefs_")
    assert b"driftsync" not in pickle.dumps(result)
    assert result.partial_fit(*batches[0]).t_ == 210


def test_a_fitted_network_goes_on_where_it_was():
    X, y = table(3)
    model = MLPClassifier(5, shuffle=False).partial_fit(X, y, classes=range(3))
    trainer = make_trainer(model)
    result = trainer.model(fit(trainer, (X, y), [0, 60]), 60)
    np.testing.assert_allclose(weights(result), weights(model.partial_fit(X, y)))


@pytest.mark.parametrize("random_state", [None, np.random.RandomState(1)])
def test_every_site_has_the_same_start(random_state):
    trainer = make_trainer(MLPRegressor(random_state=random_state))
    data, _ = trainer.prepare(table(0))
    first = copy.deepcopy(trainer).initial_state(data)
    assert first.std() > 0.1
    for _ in range(2):
        np.testing.assert_array_equal(trainer.initial_state(data), first)


def test_the_runs_seed_decides_the_start_of_an_unseeded_network():
    model = FGMRegressor(MLPRegressor(hidden_layer_sizes=3), backend="simulator", shuffle=False)
    a, b, c = (
        weights(model.set_params(random_state=seed).fit(*table(0)).estimator_) for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(a, b)
    assert np.abs(a - c).max() > 0.1


def test_sites_on_a_cluster_learn_what_no_line_can(client):
    X, y = make_circles(4000, noise=0.1, factor=0.4, random_state=0)
    network = MLPClassifier(16, learning_rate_init=0.03, warm_start=True)
    model = FGMClassifier(network, passes=2, client=client).fit(X, y)
    assert model.score(X, y) > 0.95
    assert model.predict_proba(X).shape == (4000, 2)


def test_divergence_suggests_scaling():
    X, y = table(0, dtype=np.float32)
    with pytest.raises(BatchError, match="diverged"):
        fit(make_trainer(MLPRegressor(solver="sgd")), (X * 1e30, y), [0, 30, 60])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (MLPRegressor(solver="lbfgs"), "solver must be 'adam' or 'sgd'"),
        (MLPRegressor(early_stopping=True), "early_stopping must be False"),
        (MLPRegressor(hidden_layer_sizes=(4, 0)), "hidden_layer_sizes must be"),
        (MLPRegressor(hidden_layer_sizes=2).partial_fit([[1.0]], [[1, 2]]), "single target"),
        (MLPClassifier(), "needs classes="),
        (object(), "MLPClassifier.*MiniBatchKMeans.*TorchLearner"),
    ],
)
def test_what_cannot_be_trained_is_refused(model, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make_trainer(model)
