import copy
import dataclasses
import doctest
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import SGDClassifier, SGDRegressor
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.utils import compute_class_weight
from sklearn.utils.estimator_checks import check_estimator

from driftsync.coordinator import FGMClassifier, FGMRegressor, RunError
from driftsync.coordinator.estimators import estimators
from driftsync.coordinator.runs.base.settings import RunSettings

from .models import logistic, simulated

ONE_STEP = "SGD takes one long step for a row of weight n, and n short ones for n copies of it"
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": ONE_STEP,
    "check_sample_weight_equivalence_on_sparse_data": ONE_STEP,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model",
    [
        simulated(n_sites=2),
        FGMRegressor(SGDRegressor(eta0=0.02), backend="simulator", n_sites=2, passes=2),
    ],
    ids=["classifier", "regressor"],
)
def test_scikit_learns_own_checks_pass(model):
    results = check_estimator(model, expected_failed_checks=EXPECTED_FAILURES, on_fail=None)
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert {r["check_name"] for r in results if r["status"] == "xfail"} == set(EXPECTED_FAILURES)


def test_the_examples_in_the_docstrings_hold():
    failed, attempted = doctest.testmod(estimators)
    assert attempted and not failed


def test_code_written_for_dask_mls_incremental_works():
    X, y = da.from_array(np.eye(8), chunks=(4, 8)), da.arange(8, chunks=4) % 2
    model = FGMClassifier(backend="simulator").fit(X, y, classes=da.unique(y))
    assert (model.coef_.shape, model.intercept_.shape) == ((1, 8), (1,))


def test_every_setting_is_a_parameter_with_the_same_default():
    settings = dataclasses.asdict(RunSettings())
    del settings["publish_estimate"], settings["detach"]
    assert settings.items() <= FGMClassifier().get_params().items()


def test_a_pickle_from_before_a_setting_existed_gets_its_default():
    model = FGMClassifier(passes=3)
    del model.momentum
    assert pickle.loads(pickle.dumps(model)).get_params() == FGMClassifier(passes=3).get_params()


def test_one_site_in_order_trains_as_scikit_learn_does(data):
    X, y = data
    weight = np.linspace(0, 2, len(y))
    model = simulated(n_sites=1, shuffle=False).fit(X, y, weight)
    oracle = logistic(shuffle=False).partial_fit(X, y, [0, 1], weight)
    assert type(model.estimator_) is SGDClassifier
    assert b"driftsync" not in pickle.dumps(model.estimator_)
    np.testing.assert_allclose(model.predict_proba(X), oracle.predict_proba(X), atol=1e-6)


def test_partial_fit_continues_even_in_another_dtype_and_fit_starts_again(data):
    X, y = data
    model = simulated(n_sites=1, shuffle=False)
    whole = clone(model).fit(X, y).estimator_.coef_
    model.partial_fit(X[:1], [0], classes=[0, 1], sample_weight=[0.0])
    model.partial_fit(X[:700], y[:700]).partial_fit(X[700:].astype("float32"), y[700:])
    np.testing.assert_allclose(model.estimator_.coef_, whole, atol=1e-3)
    assert model.report_.rows == 1300
    np.testing.assert_array_equal(model.fit(X, y).estimator_.coef_, whole)


@pytest.mark.parametrize(
    "convert",
    [sparse.csc_array, pd.DataFrame, np.ndarray.tolist, np.asfortranarray, np.float32],
    ids=["sparse", "pandas", "list", "fortran", "float32"],
)
def test_every_format_gives_the_same_model(data, convert):
    X, y = data
    model = simulated(logistic(fit_intercept=False), sync="once")
    expected = clone(model).fit(X, y).estimator_.coef_
    coef = model.fit(convert(X), pd.Series(y)).estimator_.coef_
    np.testing.assert_allclose(coef, expected, atol=1e-4)
    assert coef.dtype == (np.float32 if convert is np.float32 else np.float64)


def test_sparse_rows_stay_sparse():
    rows, width = 4000, 1_000_000  # 32 GB if dense
    y = np.arange(rows) % 2
    X = sparse.csr_array((np.ones(rows), (np.arange(rows), y * (width - 1))), (rows, width))
    assert simulated(n_sites=2, sync="once", batch_size=1000).fit(X, y).score(X, y) == 1


def test_feature_names_are_kept_and_checked(data):
    X, y = data
    frame = pd.DataFrame(X, columns=list("abcde")).astype({"d": "Float64", "e": int})
    model = simulated().fit(frame, y)
    assert list(model.feature_names_in_) == list(model.estimator_.feature_names_in_) == [*"abcde"]
    assert model.score(frame, y) > 0.97
    with pytest.raises(ValueError, match="same order"):
        model.partial_fit(frame[list("bacde")], y)
    assert not hasattr(model.fit(X, y), "feature_names_in_")


def test_many_text_classes_are_learnt_by_sites_that_each_see_few():
    codes = np.repeat(np.arange(12), 200)
    X = np.random.default_rng(0).normal(size=(len(codes), 12)) + 8 * np.eye(12)[codes]
    y = np.array([f"class {code:02}" for code in codes], object)
    model = simulated().fit(X, y)
    assert list(model.classes_) == sorted(set(y))
    assert model.score(X, y) > 0.95


def test_balanced_class_weights_count_the_rows_of_all_sites(data):
    X, y = data
    y = np.sort(np.where(np.arange(len(y)) % 5, y, 2))
    weights = dict(enumerate(compute_class_weight("balanced", classes=np.arange(3), y=y)))
    model = simulated(logistic(class_weight="balanced")).fit(X, y)
    expected = simulated(logistic(class_weight=weights)).fit(X, y)
    np.testing.assert_allclose(model.estimator_.coef_, expected.estimator_.coef_)
    assert model.estimator.class_weight == "balanced"


def test_rows_without_weight_teach_nothing(data):
    X, y = data
    weight = np.arange(len(y)) >= 1200
    assert simulated().fit(X, np.where(weight, y, 1 - y), weight).score(X, y) > 0.97


def test_there_are_never_more_sites_than_rows(data):
    with pytest.warns(UserWarning, match="n_sites is 8, but there are only 3 rows"):
        model = simulated(n_sites=8).fit(data[0][:3], [0, 1, 0])
    assert model.report_.site_rows == {0: 1, 1: 1, 2: 1}


def test_methods_exist_only_if_the_estimator_has_them():
    assert hasattr(simulated(), "predict_proba")
    assert not hasattr(FGMClassifier(), "predict_proba")
    assert hasattr(FGMClassifier(), "decision_function")
    assert not hasattr(FGMRegressor(), "decision_function")


def test_a_search_works_with_a_client(data, client):
    model = FGMClassifier(logistic(), client=client)
    search = GridSearchCV(model, {"estimator__alpha": [1e-4]}, cv=2, error_score="raise")
    assert search.fit(*data).best_score_ > 0.97
    assert search.best_estimator_.client is client
    assert search.best_estimator_.report_.sites == 2
    assert cross_val_score(simulated(client=client), *data, cv=2).min() > 0.97


def test_copies_share_a_client_and_pickles_leave_it_out(data, client):
    model = FGMClassifier(logistic(), client=client)
    assert clone(model).client is copy.deepcopy(model).client is client
    loaded = pickle.loads(pickle.dumps(model.fit(*data)))
    assert loaded.client is None and model.client is client
    np.testing.assert_array_equal(loaded.predict(data[0]), model.predict(data[0]))


def test_an_unfitted_pickle_trains_on_the_same_cluster(data, cluster):
    with Client(cluster, set_as_default=False) as client:
        address = min(client.nthreads())
        model = pickle.loads(pickle.dumps(FGMClassifier(client=client, workers=address)))
        assert clone(model).fit(*data).report_.sites == 1


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (FGMClassifier(RandomForestClassifier()), TypeError, "Forest.* SGDClassifier"),
        (FGMClassifier(SGDRegressor()), TypeError, "needs a scikit-learn classifier"),
        (FGMRegressor(SGDClassifier()), TypeError, "needs a scikit-learn regressor"),
        (FGMClassifier(logistic(average=True)), ValueError, "average must be False"),
        (FGMClassifier(threshold=0), ValueError, "must be .* above 0, or 'auto', or None; got 0"),
        (FGMClassifier(sync="often"), ValueError, "sync must be one of 'fgm'.*; got 'often'"),
        (FGMClassifier(n_sites=0), ValueError, "n_sites must be .* at least 1.*; got 0"),
    ],
)
def test_a_bad_model_is_refused_before_the_cluster_is_used(data, model, error, message):
    with pytest.raises(error, match=message):
        model.set_params(client=object()).fit(*data)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": [0, 1]}, "X and y .* 4 and 2 rows"),
        ({"y": [0, 1, np.nan, 0]}, "y contains NaN"),
        ({"y": ["a", "b", None, "a"]}, "y contains NaN or a missing value"),
        ({"y": [0, 1, 0.5, 0]}, "continuous.*FGMRegressor"),
        ({"y": [1, 1, 1, 1]}, "at least two classes"),
        ({"y": np.eye(4)}, r"y should be a 1d array, got the shape \(rows, 4\)"),
        ({"sample_weight": [1, 2]}, "X and sample_weight"),
        ({"sites": "random"}, "sites must be None, 'interleave' or a label.*'random'"),
        ({"sites": 2}, "set n_sites"),
        ({"sites": ["a", None, "b", "b"]}, "sites contains NaN or a missing value"),
        ({"X": pd.DataFrame({"city": list("abcd")}, dtype=object)}, "column 'city'"),
        ({"X": np.empty((0, 2)), "y": []}, "X has no rows"),
    ],
)
def test_bad_data_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        simulated().fit(**{"X": np.eye(4), "y": [0, 1, 0, 1]} | changes)


def test_a_bad_row_names_its_site_and_batch_and_the_earlier_model_stays(data):
    X, y = data
    model = simulated(shuffle=False).fit(X, y)
    before = model.estimator_.coef_.copy()
    spoilt = X.copy()
    spoilt[1100, 3] = np.nan
    with pytest.raises(RunError, match=r"site 2.*batch 3.*NaN in column 3"):
        model.fit(spoilt, y)
    with pytest.raises(RunError, match=r"site 3.*batch.*label 7"):
        model.partial_fit(X, [*y[:-1], 7])
    with pytest.raises(ValueError, match=r"X has 4 features.*expecting 5"):
        model.partial_fit(X[:, :4], y)
    np.testing.assert_array_equal(model.estimator_.coef_, before)


@pytest.mark.filterwarnings("error")
def test_a_model_that_diverges_gets_advice(data):
    X, y = data
    with pytest.raises((RunError, Warning), match=r"(?i)scale|smaller"):
        FGMRegressor(backend="simulator").fit(X * 1e4, y)
