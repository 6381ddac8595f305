"""Pipelines, weights and settings, with scikit-learn as the oracle."""

from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import Perceptron, SGDClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler, TargetEncoder

from driftsync.coordinator import FGMClassifier, start_run

SGD = SGDClassifier(loss="log_loss", learning_rate="constant", eta0=0.05, shuffle=False)
ONE_SITE = {"n_sites": 1, "shuffle": False, "backend": "simulator"}
RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"user": RANDOM.integers(600, size=1000), "x": RANDOM.normal(size=1000)})
Y = (X.x + RANDOM.normal(size=1000) > 0).to_numpy()


def test_a_target_encoder_gives_its_own_rows_what_fit_transform_does():
    encoder = TargetEncoder(cv=5, target_type="binary")
    columns = make_column_transformer((encoder, ["user"]), remainder="passthrough")
    oracle = make_pipeline(columns, StandardScaler(), clone(SGD).set_params(max_iter=1, tol=None))
    np.random.seed(0)  # the encoder draws its folds from it
    model = FGMClassifier(oracle, **ONE_SITE).fit(X, Y)
    np.random.seed(0)
    oracle.fit(X, Y)
    np.testing.assert_allclose(model.predict_proba(X), oracle.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("estimator", [SGD, Perceptron(shuffle=False)])
def test_negative_weights_count_as_in_scikit_learn(estimator):
    weight = np.where(np.arange(1000) % 5, 1.0, -2.0)
    oracle = clone(estimator).partial_fit(X[["x"]], Y, [False, True], weight)
    model = FGMClassifier(estimator, **ONE_SITE).fit(X[["x"]], Y, weight)
    np.testing.assert_allclose(model.coef_, oracle.coef_)


@pytest.mark.parametrize(
    "estimator", [SGD, MLPClassifier(8, learning_rate_init=0.03, random_state=0)]
)
def test_negative_weights_may_cancel_in_a_minibatch_on_a_cluster(estimator, client):
    weight = np.where(np.arange(1000) % 3, 1.0, -1.0)
    model = FGMClassifier(estimator, batch_size=8, passes=3).fit(X[["x"]], Y, weight)
    assert model.score(X[["x"]], Y) > 0.7


def pick_x(frame):
    """It needs a frame from the step before."""
    return frame[["x"]]


def test_set_config_reaches_fitting_sites_sources_and_prediction(client):
    def source():
        yield pick_x(StandardScaler().fit_transform(X)), Y

    pipeline = make_pipeline(StandardScaler(), FunctionTransformer(pick_x), SGD)
    lazy = dd.from_pandas(X, 2)
    with sklearn.config_context(transform_output="pandas"):
        model = FGMClassifier(pipeline).fit(lazy, Y)
        np.testing.assert_array_equal(model.predict(lazy).compute(), model.predict(X))
        assert model.score(X, Y) > 0.7
        assert start_run(SGD, [source], classes=[False, True]).result().coef_.shape == (1, 1)


TEXTS = np.where(Y, "a fine film", "a dull film").tolist()


def batches(rows):
    return ((rows[at : at + 50], Y[at : at + 50]) for at in range(0, 1000, 50))


@pytest.mark.parametrize(
    ("step", "rows"),
    [
        (HashingVectorizer(n_features=64), TEXTS),
        (RBFSampler(n_components=9, random_state=0), X[["x"]]),
        (StandardScaler().fit(X[:20]), X),
        (make_column_transformer((HashingVectorizer(n_features=64), "t")), X.assign(t=TEXTS)),
    ],
)
def test_start_run_takes_steps_that_need_no_fitting(step, rows):
    run = start_run(
        make_pipeline(step, SGD),
        [partial(batches, rows)],
        classes=[False, True],
        backend="simulator",
    )
    features = (step if hasattr(step, "mean_") else clone(step).fit(rows)).transform(rows)
    oracle = clone(SGD)
    for batch in batches(features):
        oracle.partial_fit(*batch, classes=[False, True])
    np.testing.assert_allclose(run.result().predict_proba(rows), oracle.predict_proba(features))


def test_such_a_pipeline_may_be_fed_on_a_cluster(client):
    pipeline = make_pipeline(HashingVectorizer(n_features=64), SGD)
    with start_run(pipeline, classes=[False, True]) as run:
        for batch in batches(TEXTS):
            run.feed(batch)
        run.stop()
        assert run.result().score(TEXTS, Y) == 1


def test_start_run_refuses_a_step_that_needs_all_rows():
    with pytest.raises(TypeError, match=r"StandardScaler needs fitting.* fit it on a sample"):
        start_run(make_pipeline(StandardScaler(), SGD), [partial(batches, X)], classes=[0, 1])
