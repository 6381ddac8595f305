"""Baselines, the positive class and diagnostics, against scikit-learn on all the rows at once."""

import json
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn import metrics
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier

from driftsync.common.errors import InputError
from driftsync.coordinator.tables import diagnostics, importance
from driftsync.coordinator.tables.assessment import Scorecard
from driftsync.coordinator.tables.outputs import ModelTraits
from driftsync.workers.models.rows import ArrayPart, Rows
from driftsync.workers.tables.cells import Field
from driftsync.workers.tables.encoding import Encoding, Target
from driftsync.workers.tables.features import OneHot, Scaled, Sparse


def numbers(*names):
    return [Scaled(Field(name, "number"), [0], [1], []) for name in names]


def problem(n_classes, n_rows=400, seed=0):
    """The classes are unbalanced, and the rows sorted by target, so most blocks lack a class."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 3))
    y = 10 + X @ [1, 0.5, 0] + 0.5 * random.normal(size=n_rows)
    X, y = X[y.argsort()], np.sort(y)
    return X, np.digitize(y, [9.2, 11][: n_classes - 1]) if n_classes else y


def run_in_batches(function, parts, *args):
    """As on a cluster, where all that comes and goes is pickled."""
    function, args = pickle.loads(pickle.dumps((function, args)))
    batches = (parts[start : start + 2] for start in range(0, len(parts), 2))
    return [function((part.load() for part in batch), *args) for batch in batches]


def assess(model, train_y, X, y, names=(), positive=None, features=None, run=run_in_batches):
    if hasattr(model, "classes_"):
        target = Target(Field("y", "number"), model.classes_.tolist())
        counts = np.bincount(train_y)
    else:
        target, counts = Target(Field("y", "number"), None, train_y.mean()), None
    encoding = Encoding(features or numbers("a", "b", "c"), target)
    scorecard = Scorecard(names, positive, ModelTraits.of("own", model), encoding, counts)
    y = y - target.centre if counts is None else y
    parts = [ArrayPart(Rows(X[rows], y[rows])) for rows in np.array_split(np.arange(len(y)), 5)]
    return scorecard.assess(model, parts, run, diagnose=True)


def fitted(X, y):
    """A regression predicts the centred target, as a run's estimator does."""
    if y.dtype.kind == "f":
        return LinearRegression().fit(X, y - y.mean())
    return LogisticRegression().fit(X, y)


@pytest.mark.parametrize(
    ("n_classes", "names"),
    [
        (0, "r2 neg_mean_absolute_error neg_root_mean_squared_error neg_median_absolute_error"),
        (2, "accuracy f1 precision roc_auc average_precision neg_log_loss d2_brier_score"),
        (3, "accuracy balanced_accuracy f1_macro roc_auc_ovr neg_log_loss top_k_accuracy"),
    ],
)
def test_the_baseline_is_a_dummy_fitted_on_the_training_rows(n_classes, names):
    (train_X, train_y), (X, y) = problem(n_classes), problem(n_classes, seed=1)
    X, y = X[:330], y[:330]  # so that its mean and its classes' frequencies differ
    found = assess(fitted(train_X, train_y), train_y, X, y, names.split())
    dummy = (DummyClassifier() if n_classes else DummyRegressor()).fit(train_X, train_y)
    model = (LogisticRegression() if n_classes else LinearRegression()).fit(train_X, train_y)
    for key, estimator in ("baselines", dummy), ("scores", model):
        with warnings.catch_warnings(action="ignore"):
            expected = {name: metrics.get_scorer(name)(estimator, X, y) for name in names.split()}
        assert found.figures[key] == pytest.approx(expected)
        assert found.figures[key[:-1]] == found.figures[key][names.split()[0]]


@pytest.mark.parametrize(("n_classes", "positive"), [(2, 0), (2, 1), (3, 0), (3, 1)])
def test_the_positive_class_is_set_against_the_rest(n_classes, positive):
    X, y = problem(n_classes)
    model = fitted(X, y)
    actual, predicted = y == positive, model.predict(X) == positive
    chances = model.predict_proba(X)[:, positive]
    expected = {
        "f1": metrics.f1_score(actual, predicted),
        "precision": metrics.precision_score(actual, predicted),
        "recall": metrics.recall_score(actual, predicted),
        "jaccard": metrics.jaccard_score(actual, predicted),
        "positive_likelihood_ratio": metrics.class_likelihood_ratios(actual, predicted)[0],
        "roc_auc": metrics.roc_auc_score(actual, chances),
        "average_precision": metrics.average_precision_score(actual, chances),
        "accuracy": model.score(X, y),
    }
    found = assess(model, y, X, y, list(expected), str(positive))
    assert found.figures["scores"] == pytest.approx(expected)
    assert found.figures["baselines"]["recall"] == (positive == 1)  # the commonest class
    (curve,) = found.diagnostics["roc"]
    assert (curve["label"], curve["auc"]) == (positive, pytest.approx(expected["roc_auc"]))
    calibration = found.diagnostics["calibration"]
    for key, values in ("predicted", chances), ("actual", actual):
        mean = np.average(calibration[key], weights=calibration["rows"])
        assert mean == pytest.approx(values.mean())


@pytest.mark.parametrize(
    ("kind", "labels", "given", "expected"),
    [
        ("text", [False, True], "FALSE", False),
        ("text", [False, True], False, False),
        ("number", [0, 1], "0.0", 0),
        ("number", [-1.5, 2.0], "-1.50", -1.5),
        ("text", ["01", "1"], " 01", "01"),
        ("number", [0, 1], "yes", None),
        ("text", ["no", "yes"], "Yes", None),
        ("text", ["no", "yes"], "", None),
    ],
)
def test_the_positive_class_is_spelt_as_classes_are(kind, labels, given, expected):
    encoding = Encoding([], Target(Field("y", kind), labels))
    arguments = ["f1"], given, ModelTraits("own", ["predict"]), encoding, None
    if expected is None:
        with pytest.raises(InputError, match=f"isn't a class of 'y', which has {labels[0]!r}"):
            Scorecard(*arguments)
    else:
        assert repr(Scorecard(*arguments).positive) == repr(expected)


def test_only_the_metrics_that_fail_to_beat_the_baseline_are_warned_of():
    X, y = problem(2)
    timid = LogisticRegression(C=1e-5).fit(X, y)
    (notice,) = assess(timid, y, X, y, ["accuracy", "neg_log_loss"]).notices
    assert "accuracy is" in notice and "roc_auc" in notice and "neg_log_loss" not in notice
    assert assess(fitted(X, y), y, X, y).notices == []


def test_the_confusion_matrix_and_the_roc_curves_are_those_of_all_the_rows():
    X, y = problem(3)
    X = X.round()  # so that scores tie
    model = fitted(X, y)
    found = assess(model, y, X, y).diagnostics
    assert found["confusion"]["rows"] == metrics.confusion_matrix(y, model.predict(X)).tolist()
    assert [curve["label"] for curve in found["roc"]] == [0, 1, 2]
    for curve, chances in zip(found["roc"], model.predict_proba(X).T, strict=True):
        area = metrics.roc_auc_score(y == curve["label"], chances)
        drawn = metrics.auc(curve["false_positive_rate"], curve["true_positive_rate"])
        assert (curve["auc"], drawn) == (pytest.approx(area), pytest.approx(area, abs=0.002))


def test_many_classes_without_probabilities_are_summed_up_and_lose_no_row():
    random = np.random.default_rng(0)
    y = np.r_[np.arange(200), random.integers(0, 200, 1800), [7] * 100]
    X = random.normal(size=(200, 3))[y]
    model = RidgeClassifier().fit(X, y)
    found = assess(model, y, X, np.r_[y[:-5], [999] * 5]).diagnostics
    confusion = found["confusion"]
    assert (np.shape(confusion["rows"]), confusion["other_classes"]) == ((13, 13), 188)
    assert (np.sum(confusion["rows"]), sum(confusion["unseen"])) == (len(y) - 5, 5)
    assert 7 in confusion["labels"] and len(confusion["mistakes"]) == 10
    assert (len(found["roc"]), found["calibration"]) == (6, None)
    assert found["importance"]["metric"] == "accuracy"


def test_residuals_are_actual_minus_predicted_in_the_targets_units():
    X, y = problem(0)
    found = assess(fitted(X, y), y, X, y + 3).diagnostics["residuals"]
    errors = y + 3 - LinearRegression().fit(X, y).predict(X)
    assert sorted(found["points"]["residual"]) == pytest.approx(sorted(errors), rel=1e-4)
    assert np.mean(found["points"]["predicted"]) == pytest.approx(y.mean())
    assert 0.99 * len(y) <= sum(found["histogram"]["rows"]) <= len(y)


@pytest.mark.filterwarnings("ignore:r2 isn't defined")
@pytest.mark.parametrize("n_classes", [0, 2])
def test_a_single_row_gives_the_diagnostics_that_it_defines(n_classes):
    X, y = problem(n_classes)
    model = fitted(X, y)
    found = assess(model, y, X, y, run=lambda f, parts, *args: [f([parts[0].load()[:1]], *args)])
    saved = json.loads(json.dumps(found.diagnostics, allow_nan=False))
    assert (saved["curve_rows"], saved["importance"], saved.get("roc", [])) == (1, None, [])


def test_what_workers_send_for_diagnostics_is_bounded(monkeypatch):
    monkeypatch.setattr(diagnostics, "CURVE_ROWS", 1000)
    monkeypatch.setattr(importance, "SAMPLE_ROWS", 500)
    X, y = problem(2, 50_000)
    sent = []

    def run(*arguments):
        sent.append(len(pickle.dumps(results := run_in_batches(*arguments))))
        return results

    found = assess(fitted(X[::50], y[::50]), y, X, y, run=run).diagnostics
    assert sum(sent) < 50_000
    assert found["curve_rows"] == pytest.approx(1000, rel=0.15)
    assert np.sum(found["confusion"]["rows"]) == 50_000


def falls(assessment):
    return {one["name"]: one["fall"] for one in assessment.diagnostics["importance"]["columns"]}


@pytest.mark.parametrize(("n_classes", "metric"), [(0, "r2"), (2, "roc_auc"), (3, "neg_log_loss")])
def test_importance_is_scikit_learns_permutation_importance(n_classes, metric):
    X, y = problem(n_classes)
    model = fitted(X, y)
    found = assess(model, y, X, y)
    scored_y = y if n_classes else y - y.mean()
    expected = permutation_importance(model, X, scored_y, scoring=metric, random_state=0)
    assert found.diagnostics["importance"]["metric"] == metric
    assert list(falls(found)) == ["a", "b", "c"]
    assert list(falls(found).values()) == pytest.approx(expected.importances_mean, 0.2, 0.01)


@pytest.mark.parametrize("as_matrix", [np.asarray, sparse.csr_matrix])
def test_all_the_features_of_a_column_are_shuffled_together(as_matrix):
    """The model sees no change if a's two features move together, and nor in b's categories."""
    random = np.random.default_rng(0)
    a, c = random.normal(size=(2, 300))
    X = np.c_[a, a, np.eye(3)[random.integers(0, 3, 300)], c]
    model = LinearRegression()
    model.coef_, model.intercept_ = np.array([5, -5, 7, 7, 7, 1.0]), -7 - c.mean()
    features = [*numbers("a", "a"), OneHot(Field("b", "text"), list("xyz")), *numbers("c")]
    found = falls(assess(model, c, as_matrix(X), c, features=features))
    assert found == pytest.approx({"c": 2, "a": 0, "b": 0}, rel=0.1, abs=1e-9)


def test_a_rare_class_has_all_its_rows_in_the_sample(monkeypatch):
    monkeypatch.setattr(importance, "SAMPLE_ROWS", 100)
    X = np.random.default_rng(0).normal(size=(10_000, 3))
    y = (X[:, 1] > 3).astype(int)
    seen = []

    def run(function, parts, *arguments):
        seen.append(sum(part.load().y.sum() for part in parts))
        return run_in_batches(function, parts, *arguments)

    assert next(iter(falls(assess(fitted(X, y), y, X, y, run=run)))) == "b"
    assert seen == [y.sum(), y.sum()]


@pytest.mark.parametrize("kind", ["table", "matrix", "sparse"])
def test_of_many_columns_a_shortlist_is_shuffled_that_has_those_that_matter(kind):
    random, width = np.random.default_rng(0), 1000
    X = random.normal(size=(300, width)) * (random.random((300, width)) < 0.3)
    model = LinearRegression()
    model.coef_, model.intercept_ = random.normal(0, 0.01, width), 0
    model.coef_[[700, 31]] = 3, -2
    y = X @ model.coef_
    features = {
        "table": numbers(*(f"x{i}" for i in range(width))),
        "matrix": [Scaled(Field("X", "matrix"), [0] * width, [1] * width, [])],
        "sparse": [Sparse(Field("X", "sparse"), width, [1])],
    }[kind]
    X = sparse.csr_matrix(X) if kind == "sparse" else X
    found = assess(model, y, X, y, features=features)
    assert list(falls(found))[:2] == ["x700", "x31"]
    assert len(falls(found)) == importance.SHUFFLED_COLUMNS
    assert found.diagnostics["importance"]["of_columns"] == width


def test_the_default_metrics_and_diagnostics_need_neither_scikit_learn_nor_pandas(tmp_path):
    script = """
import sys
sys.modules.update(sklearn=None, pandas=None)
import numpy as np
from driftsync.coordinator.tables.assessment import Scorecard, check_scoring
from driftsync.coordinator.tables.outputs import ModelTraits
from driftsync.workers.models.rows import ArrayPart, Rows
from driftsync.workers.tables.cells import Field
from driftsync.workers.tables.encoding import Encoding, Target
from driftsync.workers.tables.features import Scaled

class Model:
    predict = decision_function = lambda self, X: X[:, 0]
    predict_proba = lambda self, X: np.c_[1 - X, X]

def run(function, parts, *args):
    return [function((part.load() for part in parts), *args)]

y = np.arange(20.0) % 2
for names, labels in (["accuracy", "roc_auc"], [0, 1]), (["r2"], None):
    check_scoring(names, None, "auto")
    features = [Scaled(Field("x", "number"), [0], [1], [])]
    encoding = Encoding(features, Target(Field("y", "number"), labels))
    card = Scorecard(names, None, ModelTraits.of("own", Model), encoding, np.array([1, 1]))
    found = card.assess(Model(), [ArrayPart(Rows(y[:, None], y))], run, diagnose=True)
    assert found.figures["scores"] == dict.fromkeys(names, 1) and found.diagnostics["importance"]
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
