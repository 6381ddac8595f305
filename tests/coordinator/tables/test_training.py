"""The default models and the metrics, against scikit-learn working on whole tables."""

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer, log_loss, mean_absolute_error
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import compute_class_weight

from driftsync.coordinator import load_run
from tests.cli.helpers import SIMULATED, invoke, orders, train


@pytest.fixture
def fit(tmp_path):
    """Trains on one table and scores on another, which comes in several files."""

    def fit(table, test, target, *arguments):
        table.to_parquet(tmp_path / "train.parquet", index=False)
        for start in range(6):
            test[start::6].to_parquet(tmp_path / f"test{start}.parquet", index=False)
        train(
            *[tmp_path / "train.parquet", "--test", tmp_path / "test*.parquet", "--target", target],
            *[*SIMULATED, "--out", tmp_path / "run", *arguments],
        )
        return load_run(tmp_path / "run")

    return fit


@pytest.mark.parametrize(
    ("name", "model", "slack"),
    [
        ("digits", "logistic", 0.02),
        ("breast_cancer", "logistic", 0.02),
        ("breast_cancer", "svm", 0.02),
        ("breast_cancer", "perceptron", 0.05),
        ("iris", "logistic", 0.05),
        ("diabetes", "linear", 0.02),
        ("digits", "table", 0.02),
        ("breast_cancer", "table", 0.02),
        ("iris", "table", 0.05),
    ],
)
def test_the_defaults_come_near_a_batch_model(fit, name, model, slack):
    frame = getattr(datasets, f"load_{name}")(as_frame=True).frame
    table, test = train_test_split(frame, test_size=0.3, random_state=0)
    batch = make_pipeline(StandardScaler(), Ridge() if model == "linear" else LogisticRegression())
    batch.fit(table.drop(columns="target"), table.target)
    best = batch.score(test.drop(columns="target"), test.target)
    assert fit(table, test, "target", "--model", model).summary["score"] > best - slack


@pytest.mark.parametrize("name", ["linear", "table"])
def test_a_wide_regression_with_heavy_tails_stays_stable(fit, name):
    random = np.random.default_rng(0)
    X = random.lognormal(size=(3000, 200)) * random.uniform(1, 1e4, 200)
    table = pd.DataFrame(X).add_prefix("x").assign(y=X @ random.normal(size=200))
    assert fit(table[:2500], table[2500:], "y", "--model", name).summary["score"] > 0.95


@pytest.mark.parametrize("name", ["logistic", "table"])
def test_the_default_rate_follows_a_rule_that_changes(fit, name):
    x = np.random.default_rng(0).normal(size=61_000)
    time = np.arange(len(x))
    table = pd.DataFrame({"time": time, "x": x, "y": (x > 0) == (time < 50_000)})
    flags = "--time-by", "time", "--features", "x", "--model", name
    model = fit(table[:60_000], table[60_000:], "y", *flags)
    assert name == "table" or model.summary["passes"] == 1
    assert model.summary["score"] > 0.9


@pytest.mark.parametrize(
    ("name", "metric"),
    [("breast_cancer", m) for m in ("f1", "roc_auc", "average_precision", "neg_brier_score")]
    + [("wine", m) for m in ("accuracy", "f1_macro", "neg_log_loss", "roc_auc_ovr", "rand_score")],
)
def test_a_score_is_the_scorers_on_the_whole_test_table(fit, name, metric):
    frame = getattr(datasets, f"load_{name}")(as_frame=True).frame.iloc[:, -3:]
    table, test = train_test_split(frame, test_size=0.5, random_state=0)
    model = fit(table, test, "target", "--metric", metric, "--passes", 2)
    expected = get_scorer(metric)(model.estimator_, model.transform(test), test.target)
    assert model.summary["score"] == pytest.approx(expected, rel=1e-5)


def test_a_regression_is_scored_in_the_targets_units(fit):
    test = orders(seed=1)
    model = fit(orders(), test, "minutes", "--metric", "neg_mean_absolute_error", "--passes", 2)
    expected = mean_absolute_error(test.minutes, model.predict(test))
    assert model.summary["score"] == pytest.approx(-expected, rel=1e-5)


def test_a_test_table_may_lack_a_class(fit):
    test = orders(seed=1).query("depot != 'north'")
    model = fit(orders(), test, "depot", "--metric", "neg_log_loss", "--passes", 2)
    expected = log_loss(test.depot, model.predict_proba(test), labels=model.classes_)
    assert model.summary["score"] == pytest.approx(-expected, rel=1e-5)


def test_a_score_that_the_rows_dont_define_is_left_out_with_a_notice(tmp_path):
    orders().to_csv(data := tmp_path / "data.csv", index=False)
    orders().query("late == 'no'").to_csv(test := tmp_path / "test.csv", index=False)
    result = invoke(
        *["train", data, "--test", test, "--target", "late", "--metric", "roc_auc"],
        *[*SIMULATED, "--passes", 1, "--out", tmp_path / "run"],
    )
    assert "roc_auc isn't defined" in result.stderr
    assert load_run(tmp_path / "run").summary["score"] is None


def test_balanced_weights_come_from_the_counts_of_all_sites(fit):
    table = orders().sort_values("late").replace({"yes": "1", "no": "0"}).astype({"late": int})
    model = fit(table, table, "late", "--param", "class_weight=balanced", "--passes", 1)
    expected = compute_class_weight("balanced", classes=np.arange(2), y=table.late)
    assert model.estimator_.class_weight == pytest.approx(dict(enumerate(expected)))
