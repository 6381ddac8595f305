"""Baselines, several metrics and the positive class in ``train``, ``compare`` and ``evaluate``."""

import json
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import f1_score, r2_score, recall_score

from driftsync.coordinator import load_run
from tests.cli.helpers import SIMULATED, contents, error_of, invoke, orders, train
from tests.cli.report.helpers import FORMATS, copy_of, edit
from tests.release.formats import RUNS, TABLES

QUICK = [*SIMULATED, "--passes", 2]
LATE = ["late.csv", "--target", "late", "--model", "logistic", *QUICK]
MINUTES = ["minutes.csv", "--target", "minutes", *QUICK]
OLD_RUN = FORMATS / "version_1/run"


def evaluate(*arguments):
    result = invoke("evaluate", *arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout), result.stderr


def test_each_score_is_printed_beside_its_baseline():
    result = invoke("train", *LATE, "--test", "late.csv", "--metric", "accuracy", "--metric", "f1")
    first, second, terms = result.stdout.splitlines()[:3]
    assert first.endswith(f"on 600 test rows, baseline {(orders().late == 'no').mean():.4f}")
    assert second.startswith("f1 0.9") and second.endswith(", baseline 0.0000")
    assert terms.endswith("the commonest class, 'no'. The positive class is 'yes'.")
    assert "doesn't beat" not in result.stderr


def test_a_model_that_doesnt_beat_the_baseline_is_warned_of_on_stderr():
    orders().assign(late=["yes", *["no"] * 9] * 60).to_csv("late.csv", index=False)
    result = invoke("train", *LATE, "--json")
    summary = json.loads(result.stdout)
    assert (result.exit_code, summary["baselines"]) == (0, {"accuracy": 0.9})
    assert "Note: the model doesn't beat the baseline" in result.stderr
    assert "--metric roc_auc" in result.stderr


def test_a_positive_class_that_no_metric_uses_gets_a_notice():
    result = invoke("train", *LATE, "--positive", "no")
    assert "--positive doesn't change accuracy" in result.stderr
    assert "positive class" not in result.stdout


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ([*LATE, "--positive", "maybe"], "--positive 'maybe' isn't a class of 'late'"),
        ([*LATE, "--metric", "f1", "--metric", "recal"], "did you mean recall"),
        ([*LATE, "--metric", "roc_auc", "--classes", "no,yes,lost"], "the rest with --positive"),
        ([*MINUTES, "--positive", "1"], "--positive is for classification"),
        ([*MINUTES, "--positive", "1", "--model", "linear"], "--positive is for classification"),
    ],
)
def test_a_metric_or_a_positive_class_that_doesnt_fit_is_named(arguments, named):
    assert named in error_of(invoke("train", *arguments))


def test_compare_scores_one_metric_for_the_positive_class():
    def compare(*arguments):
        few = "--thresholds", 1, "--periods", 4, "--seeds", 2, "--passes", 1, "--json"
        result = invoke(
            "compare", *LATE[:5], *few, "--metric", "f1", "--metric", "recall", *arguments
        )
        assert "uses the last: recall" in result.stderr
        return json.loads(result.stdout)

    yes, no = compare(), compare("--positive", "no")
    assert (yes["metric"], yes["positive"], no["positive"]) == ("recall", "yes", "no")
    assert yes["results"][0]["score"] != no["results"][0]["score"]


def test_evaluate_scores_as_test_does_with_the_runs_choices_unless_given_others():
    table = orders(seed=1).drop(columns="minutes")
    table.loc[:2, "late"], table.loc[3:4, "late"], table.loc[9, "km"] = None, "lost", None
    Path("new").mkdir()
    table[:200].to_csv("new/a.csv", index=False)
    table[200:].to_parquet("new/b.parquet", index=False)
    choices = "--metric", "f1", "--metric", "accuracy", "--positive", "no"
    trained = train(*LATE, *choices, "--test", "new", "--out", "run")
    before = contents(Path("run"))

    summary, notices = evaluate("run", "new/a.csv", "new/*.parquet")
    assert summary.items() <= trained.items()
    assert (summary["scored_rows"], summary["skipped_rows"], summary["positive"]) == (597, 3, "no")
    assert "DATA has labels that training lacks: 'lost'" in notices
    actual, predicted = table.late[3:], load_run("run").predict(table[3:])
    assert summary["score"] == pytest.approx(f1_score(actual == "no", predicted == "no"))

    summary, _ = evaluate("run", "new", "--metric", "recall", "--positive", "yes")
    assert summary["scores"] == {
        "recall": pytest.approx(recall_score(actual == "yes", predicted == "yes"))
    }
    printed = invoke("evaluate", "run", "new").stdout
    assert "on 597 test rows, baseline" in printed and "Skipped 3 rows" in printed
    assert contents(Path("run")) == before


def test_a_regressions_baseline_is_the_mean_of_its_training_rows():
    train(*MINUTES, "--model", "linear", "--out", "run")
    (later := orders(seed=1).eval("minutes = minutes + 100")).to_csv("later.csv", index=False)
    summary, _ = evaluate("run", "later.csv")
    expected = r2_score(later.minutes, [orders().minutes.mean()] * len(later))
    assert summary["baseline"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", RUNS)
def test_a_released_run_is_scored_and_has_a_baseline_only_if_it_is_a_regression(name):
    model = load_run(run := FORMATS / "models_1" / name)
    summary, notices = evaluate(run, TABLES / RUNS[name][0])
    assert model.summary["scored_on"] == "training"
    assert summary["score"] == pytest.approx(model.summary["score"], rel=1e-5)
    is_regression = model.classes_ is None
    assert summary["baseline"] == (pytest.approx(0, abs=1e-6) if is_regression else None)
    assert ("there is no baseline" in notices) != is_regression


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ([OLD_RUN], "give DATA"),
        ([OLD_RUN, "late.csv", "--episodes", 20], "--episodes is for a policy"),
        ([OLD_RUN, "missing.csv"], "missing.csv"),
        ([OLD_RUN, "no_target.csv"], "no_target.csv has no column 'late'"),
        ([OLD_RUN, "empty_target.csv"], "no row of empty_target.csv has a value for 'late'"),
        ([OLD_RUN, "header.csv"], "header.csv"),
        ([OLD_RUN, "late.csv", "--metric", "r2"], "train with --model linear"),
        ([OLD_RUN, "late.csv", "--positive", "maybe"], "--positive 'maybe'"),
        ([FORMATS / "policy_1/ppo", "late.csv"], "DATA (late.csv) is for a model of a table"),
        ([FORMATS / "policy_1/ppo", "--metric", "f1"], "--metric is for a model of a table"),
        (["nowhere", "late.csv"], "no run directory nowhere"),
    ],
)
def test_evaluate_names_what_is_wrong(arguments, named):
    table = pd.read_csv(FORMATS / "version_1/orders.csv")
    table[:0].to_csv("header.csv", index=False)
    table.drop(columns="late").to_csv("no_target.csv", index=False)
    table.assign(late=None).to_csv("empty_target.csv", index=False)
    assert named in error_of(invoke("evaluate", *arguments))


def test_class_counts_that_dont_fit_the_model_are_blamed_on_their_file():
    run = copy_of("version_1/run", "run")
    edit(run / "run.json", lambda saved: saved.update(class_counts=[1, 2, 3]))
    assert "run.json is damaged" in error_of(invoke("evaluate", run, "late.csv"))
