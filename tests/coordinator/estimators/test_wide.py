"""On sparse rows, a round sends the weights that were touched."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import SGDClassifier

from benchmarks.common import logistic
from benchmarks.data import hashed_text
from driftsync.coordinator import FGMClassifier
from driftsync.workers.models.sparse_kernel import LazyWeights

pytestmark = pytest.mark.filterwarnings("ignore:.*lasted about one minibatch")


def rows(width, dtype, count=20_000):
    """Two entries a row: one of ten telling columns, and one of all."""
    random = np.random.default_rng(0)
    columns = np.stack([random.integers(10, size=count), random.integers(10, width, count)], axis=1)
    entries = np.ones(columns.size, dtype), columns.ravel(), 2 * np.arange(count + 1)
    return sparse.csr_matrix(entries, (count, width)), columns[:, 0] % 2


def fit(X, y, **settings):
    sgd = SGDClassifier(loss="log_loss", learning_rate="constant", eta0=0.1, alpha=1e-3)
    return FGMClassifier(sgd, n_sites=2, backend="simulator", **settings).fit(X, y)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "settings", [{"threshold": 0.05}, {"threshold": 0.05, "max_lag": 0}], ids=str
)
def test_the_penalty_does_not_make_old_weights_travel_again(dtype, settings):
    X, y = rows(2**18, dtype)
    model = fit(X, y, correction=False, **settings)
    assert model.score(X, y) == 1
    assert model.report_.rounds > 25
    # Each rare column goes up once and down to both sites, as an index and a value.
    assert model.report_.bytes < 1.3 * 3 * X.shape[0] * (2 + X.dtype.itemsize)


@pytest.mark.parametrize("max_lag", [0, 3])
@pytest.mark.parametrize("correction", [False, True])
def test_sending_the_touched_weights_gives_the_model_of_sending_all(
    monkeypatch, max_lag, correction
):
    X, y = rows(2**14, "f8")
    settings = {"sync": "periodic", "period": 10, "max_lag": max_lag, "correction": correction}
    apart = fit(X, y, **settings)
    monkeypatch.setattr(LazyWeights, "take_decay", lambda weights: 1.0)
    whole = fit(X, y, **settings)
    assert apart.coef_ == pytest.approx(whole.coef_, abs=0.02 if max_lag else 1e-12)
    assert correction or apart.report_.bytes < whole.report_.bytes / 5


def test_by_default_a_wide_model_has_few_rounds():
    X, y = rows(2**18, "f4", 200_000)
    model = fit(X, y)
    assert model.score(X, y) == 1
    assert model.report_.rounds < 0.7 * fit(X, y, threshold=0.02).report_.rounds


def test_long_rounds_do_no_harm_where_sites_have_different_labels():
    X, y = hashed_text(0, 120_000)
    test, order = hashed_text(1, 10_000), np.argsort(y, kind="stable")
    model = FGMClassifier(logistic(eta0=0.02), n_sites=4, backend="simulator")
    mixed = model.fit(X, y).score(*test)
    assert model.fit(X[order], y[order]).score(*test) > mixed - 0.01
    assert model.report_.rounds < 20
