import os
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
)

from driftsync.coordinator import FGMClassifier
from driftsync.coordinator.estimators import scalers

from .models import logistic, simulated


def test_a_pipeline_trains_as_its_last_step_does_on_transformed_rows(data):
    X, y = data
    X = X * 1000 + 5
    given = X.copy()
    steps = make_pipeline(StandardScaler(copy=False), "passthrough", PolynomialFeatures())
    model = simulated(make_pipeline(steps, logistic()), passes=2).fit(X, y)
    np.testing.assert_array_equal(X, given)
    expected = simulated(passes=2).fit(clone(steps).fit_transform(given), y)
    np.testing.assert_allclose(model.estimator_[-1].coef_, expected.estimator_.coef_)
    assert model.n_features_in_ == 5
    assert b"driftsync" not in pickle.dumps(model.estimator_)


def test_partial_fit_keeps_the_steps_as_first_fitted(data):
    X, y = data
    model = simulated(make_pipeline(StandardScaler(), logistic())).partial_fit(X[:500], y[:500])
    model.partial_fit(X[500:], y[500:])
    np.testing.assert_allclose(model.estimator_[0].mean_, X[:500].mean(axis=0))
    assert model.estimator_[-1].t_ == len(X) + 1


def test_steps_get_a_data_frame_with_its_types(data):
    X, y = data
    frame = pd.DataFrame({"x": X[:, 2], "kind": pd.Categorical(np.where(y, "p", "q")), "n": 1})
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]), (StandardScaler(), ["x"]))

    def check(part):
        assert part.dtypes.equals(frame.dtypes)
        return part

    model = simulated(make_pipeline(FunctionTransformer(check), encoder, logistic()))
    assert model.fit(frame, y, sites=np.arange(len(y)) % 3).score(frame, y) == 1
    assert list(model.feature_names_in_) == ["x", "kind", "n"]


@pytest.mark.parametrize(
    "convert", [list, pd.Series, lambda texts: dd.from_pandas(pd.Series(texts), npartitions=3)]
)
def test_text_is_hashed(client, convert):
    texts, y = convert(["a fine day", "an awful night"] * 100), np.array([1, 0] * 100)
    pipeline = make_pipeline(HashingVectorizer(n_features=64), logistic())
    assert FGMClassifier(pipeline, client=client).fit(texts, y).score(texts, y) == 1


def test_stateless_steps_run_at_the_sites(data, client):
    here = os.getpid()

    def elsewhere(X):
        assert len(X) <= 2 or os.getpid() != here
        return X

    model = FGMClassifier(make_pipeline(FunctionTransformer(elsewhere), logistic()), client=client)
    assert model.fit(*data).estimator_[-1].score(*data) > 0.97


def test_scalers_are_fitted_across_workers(data, client):
    X, y = data
    X = np.sort(X, axis=0) * 100
    pipeline = make_pipeline(MinMaxScaler(), PolynomialFeatures(), StandardScaler(), logistic())
    model = FGMClassifier(pipeline, client=client).fit(da.from_array(X, (300, 5)), y)
    expected = pipeline[:-1].fit_transform(X)
    np.testing.assert_allclose(model.estimator_[:-1].transform(X), expected, atol=1e-9)


@pytest.mark.parametrize(
    "scaler",
    [
        StandardScaler(),
        StandardScaler(with_std=False),
        StandardScaler(with_mean=False, with_std=False),
        MinMaxScaler((-2, 3)),
        MaxAbsScaler(),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # a part has a column that is all NaN
def test_merged_scalers_equal_one_fitted_on_all_rows(data, scaler):
    X = pd.DataFrame(np.sort(data[0], axis=0) + 1e6, columns=list("abcde")).assign(b=0.1)
    X.loc[:400, "c"] = np.nan
    merged, whole = clone(scaler), clone(scaler).fit(X)
    scalers.merge(merged, [clone(scaler).fit(part) for part in (X[:1], X[1:300], X[300:])])
    np.testing.assert_allclose(merged.transform(X), whole.transform(X), atol=1e-7)
    np.testing.assert_array_equal(merged.n_samples_seen_, whole.n_samples_seen_)


def test_on_dask_collections_other_steps_must_be_frozen(data, client):
    X, y = data
    lazy = da.from_array(X, (500, 5))
    with pytest.raises(TypeError, match=r"PCA can't be fitted across.*FrozenEstimator"):
        FGMClassifier(make_pipeline(PCA(), logistic()), client=client).fit(lazy, y)
    frozen = make_pipeline(FrozenEstimator(PCA().fit(X[:100])), logistic())
    assert FGMClassifier(frozen, client=client).fit(lazy, y).score(lazy, y) > 0.97
