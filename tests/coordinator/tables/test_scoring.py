"""Scores put together from blocks, against scikit-learn's scorers on all the rows at once."""

import pickle

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import get_scorer, get_scorer_names

from driftsync.common.errors import InputError
from driftsync.coordinator.tables import scoring
from driftsync.coordinator.tables.outputs import ModelTraits
from driftsync.workers.models.rows import Rows
from driftsync.workers.tables.cells import Field
from driftsync.workers.tables.encoding import Encoding, Target


def problem(n_classes, n_rows=300):
    """The rows are sorted by target, so most blocks lack a class."""
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, 2))
    y = 10 + X[:, 0] + random.normal(size=n_rows)
    X, y = X[y.argsort()], np.sort(y)
    if n_classes:
        y = np.digitize(y, [9.5, 11][: n_classes - 1])
    model = LogisticRegression() if n_classes else LinearRegression()
    return X, y, model.fit(X[::7], y[::7])


def metric_of(name, n_classes):
    encoding = Encoding([], Target(Field("y", "number"), list(range(n_classes)) or None))
    model = ModelTraits.of("linear", LogisticRegression if n_classes else LinearRegression)
    return scoring.Metric(name, model, encoding, 1 if n_classes == 2 else None)


def outputs(metric, X, y, model, share=1.0):
    blocks = [Rows(X[rows], y[rows]) for rows in np.array_split(np.arange(len(y)), 7)]
    return [*metric.outputs(blocks[:2], model, share), *metric.outputs(blocks[2:], model, share)]


@pytest.mark.filterwarnings("ignore:'k'")
@pytest.mark.parametrize("name", [n for n in get_scorer_names() if not n.endswith("_samples")])
def test_every_scorer_gives_the_score_of_the_whole_table(name):
    scored = []
    for n_classes in 0, 2, 3:
        try:
            metric = metric_of(name, n_classes)
        except InputError:
            continue
        X, y, model = problem(n_classes)
        scored.append(metric.score(outputs(metric, X, y, model)))
        assert scored[-1] == pytest.approx(get_scorer(name)(model, X, y), rel=1e-9)
    assert scored


@pytest.mark.parametrize(
    ("name", "n_classes"), [("accuracy", 2), ("f1_macro", 3), ("neg_log_loss", 3), ("r2", 0)]
)
def test_what_workers_send_does_not_grow_with_the_rows(name, n_classes):
    metric = metric_of(name, n_classes)
    assert metric.share(10**9) == 1
    assert len(pickle.dumps(outputs(metric, *problem(n_classes, 30_000)))) < 2000


def test_a_ranking_of_many_rows_is_estimated_from_a_sample_with_a_notice(monkeypatch):
    monkeypatch.setattr(scoring, "SAMPLE_ROWS", 5000)
    metric, (X, y, model) = metric_of("roc_auc", 2), problem(2, 50_000)
    with pytest.warns(UserWarning, match="5,000 or so of the 50,000"):
        found = outputs(metric, X, y, model, metric.share(len(y)))
    assert len(pickle.dumps(found)) < 5000 * 10
    assert metric.score(found) == pytest.approx(get_scorer("roc_auc")(model, X, y), abs=0.02)


def test_one_block_that_defines_no_score_leaves_the_whole_without_one():
    metric, (X, y, model) = metric_of("neg_mean_gamma_deviance", 0), problem(0)
    y[-1] = -1
    with pytest.warns(UserWarning, match="isn't defined on these rows: .*positive"):
        assert metric.score(outputs(metric, X, y, model)) is None
