import dataclasses
import errno
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from driftsync.cli.options import ClusterFlags
from driftsync.cli.train import train as train_command
from driftsync.coordinator import load_run
from driftsync.coordinator.runs.base.settings import RunSettings
from driftsync.coordinator.tables.training import Training
from tests.cli.helpers import SIMULATED, contents, error_of, invoke, orders, train

LATE = ["late.csv", "--target", "late"]
QUICK = [*LATE, *SIMULATED, "--passes", 2]


def test_a_cluster_trains_scores_and_saves(client, folder):
    summary = train(
        *[folder / "late.csv", "--target", "late", "--site-by", "depot", "--holdout", 0.25],
        *["--passes", 5, "--scheduler", client.scheduler.address, "--wait-for-workers", 2],
        *["--out", "run"],
    )
    assert (summary["metric"], summary["rows"], summary["sites"]) == ("accuracy", 5 * 450, 3)
    assert (summary["scored_on"], summary["scored_rows"]) == ("holdout", 150)
    assert summary["score"] > 0.9
    assert min(summary[key] for key in ("rounds", "subrounds", "bytes", "seconds")) > 0
    assert load_run("run").summary == summary
    assert client.submit(abs, -1).result() == 1  # the user's cluster is still there


def test_an_uploaded_package_gives_the_safe_function(client, folder):
    Path("own_zones").mkdir()
    Path("own_zones/__init__.py").write_text(
        "def box(drift, estimate, radius):\n    return float(abs(drift).max()) - radius\n"
    )
    Path("scheduler.json").write_text(json.dumps({"address": client.scheduler.address}))
    train(
        *[folder / "late.csv", "--target", "late", "--passes", 1, "--out", "run"],
        *["--scheduler-file", "scheduler.json"],
        *["--upload", "own_zones", "--safe-function", "own_zones:box"],
    )
    assert load_run("run").settings["safe_function"] == "own_zones:box"


def test_the_summary_says_which_rows_were_scored():
    result = invoke("train", *QUICK)
    assert "on 600 training rows (--holdout or --test" in result.stdout
    assert "won't be saved" in result.stderr
    assert "on 120 held-out rows" in invoke("train", *QUICK, "--holdout", 0.2).stdout
    assert "on 600 test rows" in invoke("train", *QUICK, "--test", "late.csv").stdout


def test_the_summary_counts_skipped_rows_and_imputed_cells():
    table = pd.read_csv("late.csv")
    table.loc[:2, "late"], table.loc[10:14, "km"] = None, None
    table.to_csv("late.csv", index=False)
    output = invoke("train", *QUICK).stdout
    assert "Skipped 3 rows" in output
    assert "Imputed 5 missing values" in output


def test_every_library_setting_has_a_flag():
    flags = {parameter.name for parameter in train_command.params}
    assert {field.name for field in dataclasses.fields(RunSettings)} - {
        "checkpoint"
    } <= flags  # --out


def test_flags_reach_the_run():
    train(
        *[*LATE, *SIMULATED, "--out", "run", "--sync", "periodic", "--period", 3, "--passes", 1],
        *["--batch-size", 10, "--no-shuffle", "--correction", "off", "--max-round-seconds", "inf"],
        *["--model", "svm", "--param", "penalty=l1", "--param", "fit_intercept=false"],
        *["--param", "eta0=0.25", "--features", "km, depot", "--seed", 7, "--momentum", 0.5],
    )
    model = load_run("run")
    assert model.settings["momentum"] == 0.5
    expected = {"shuffle": False, "correction": False, "max_round_seconds": None, "random_state": 7}
    assert expected.items() <= model.settings.items()
    assert model.report_.rounds in (10, 11)  # 300 rows a site, 30 a round, and the warm-up
    expected = {"loss": "hinge", "penalty": "l1", "fit_intercept": False, "eta0": 0.25}
    assert expected.items() <= model.estimator_.get_params().items()
    assert len(model.feature_names) == 4


def test_the_seed_decides_the_model():
    def chances(seed):
        train(*QUICK, "--holdout", 0.2, "--seed", seed, "--out", "run")
        return load_run("run").predict_proba("late.csv")

    assert np.array_equal(chances(1), chances(1))
    assert not np.array_equal(chances(1), chances(2))


def test_time_order_turns_shuffling_off():
    train(*QUICK, "--time-by", "km", "--out", "run")
    assert load_run("run").settings["shuffle"] is False


@pytest.mark.parametrize(
    ("arguments", "metric"),
    [([], "accuracy"), (["--task", "regression"], "r2"), (["--model", "linear"], "r2")],
)
def test_the_task_or_the_model_overrules_what_the_target_suggests(arguments, metric):
    orders().assign(hours=lambda table: table.minutes // 60).to_csv("hours.csv", index=False)
    summary = train("hours.csv", "--target", "hours", *SIMULATED, "--passes", 1, *arguments)
    assert summary["metric"] == metric


def test_listed_classes_may_be_absent_from_the_data():
    train(*QUICK, "--classes", "no,yes,lost", "--param", "class_weight=balanced", "--out", "run")
    assert load_run("run").classes_.tolist() == ["lost", "no", "yes"]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["missing.csv", "--target", "late"], "missing.csv"),
        (["late.csv", "--target", "lait"], "'late'"),
        ([*LATE, "--features", "km,kgs"], "'kgs'"),
        ([*LATE, "--metric", "acuracy"], "did you mean accuracy"),
        ([*LATE, "--model", "forest"], "'logistic'"),
        ([*LATE, "--model", "svm", "--task", "regression"], "is for classification"),
        ([*LATE, "--param", "alfa=1"], "did you mean alpha"),
        ([*LATE, "--param", "alpha=-1"], "'alpha'"),
        ([*LATE, "--param", "alpha"], "KEY=VALUE"),
        ([*LATE, "--param", "average=true"], "average must be False"),
        ([*LATE, "--param", "max_iter=5"], "--passes"),
        ([*LATE, "--threshold", 0], "threshold must be"),
        ([*LATE, "--period", 4], "--sync periodic"),
        ([*LATE, "--holdout", 1.5], "--holdout"),
        ([*LATE, "--resources", "GPU=many"], "must be a number"),
        ([*LATE, "--safe-function", "nowhere:phi"], "nowhere"),
        ([*LATE, "--upload", "late.csv"], ".py or .zip"),
        ([*LATE, "--workers", 2, "--backend", "simulator"], "give only one"),
        ([*LATE, "--out", "late.csv"], "is a file"),
        ([*LATE, "--out", "late.csv/run"], "can't write"),
        ([*LATE, "--out", "."], "isn't a run directory"),
        ([*LATE, "--treshold", 1], "--threshold"),
    ],
)
def test_a_mistake_gets_one_line_before_any_cluster_starts(arguments, named, folder, monkeypatch):
    monkeypatch.setattr(ClusterFlags, "connect", lambda self: pytest.fail("it asked for a cluster"))
    before = contents(folder)
    result = invoke("train", *arguments)
    assert named in error_of(result)
    assert len(result.stderr.splitlines()) == 1
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ([*QUICK, "--metric", "r2"], "doesn't score classification"),
        ([*QUICK, "--metric", "neg_log_loss", "--model", "svm"], "needs probabilities"),
        ([*QUICK, "--metric", "f1", "--classes", "no,yes,lost"], "f1_macro"),
        ([*QUICK, "--param", "class_weight={'never': 2}"], "class_weight"),
        (["minutes.csv", "--target", "minutes", *SIMULATED, "--metric", "f1"], "regression"),
        ([*LATE, "--scheduler-file", "missing.json"], "missing.json"),
    ],
)
def test_a_mistake_that_shows_later_leaves_no_directory(arguments, named):
    assert named in error_of(invoke("train", *arguments, "--out", "runs/new"))
    assert not Path("runs").exists()


def test_a_run_that_fails_leaves_the_earlier_one(monkeypatch):
    train(*QUICK, "--out", "run")
    before = contents(Path("run"))
    diverging = ["minutes.csv", "--target", "minutes", "--param", "eta0=1e30", *SIMULATED]
    assert "diverged" in error_of(invoke("train", *diverging, "--out", "run"))

    def full_disk(*arguments, **keywords):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", full_disk)
    assert "No space left" in error_of(invoke("train", *QUICK, "--out", "run"), status=1)
    assert contents(Path("run")) == before


def test_an_interrupt_while_scoring_keeps_the_model(monkeypatch):
    def interrupt(self, estimator, diagnose):
        raise KeyboardInterrupt

    monkeypatch.setattr(Training, "assess", interrupt)
    result = invoke("train", *QUICK, "--out", "run", "--json")
    assert (result.exit_code, json.loads(result.stdout)["score"]) == (130, None)
    assert load_run("run").report_.rows == 1200


def test_column_names_stay_text_in_the_terminal():
    name = "[bold]\x1b[2Jlate"
    orders().rename(columns={"late": name}).to_parquet("odd.parquet")
    result = invoke("train", "odd.parquet", "--target", name, *SIMULATED, "--passes", 1)
    assert "Predicting [bold]\\x1b[2Jlate" in result.stderr
    assert "\\x1b[2J.csv" in error_of(invoke("train", "\x1b[2J.csv", "--target", "late"))


def test_a_failure_at_a_site_is_named_and_isnt_blamed_on_the_input():
    Path("fragile_zones.py").write_text(
        "def phi(drift, estimate, radius):\n    return 1 // int(not drift.any()) - 2\n"
    )
    own = ["--upload", "fragile_zones.py", "--safe-function", "fragile_zones:phi"]
    error = error_of(invoke("train", *QUICK, *own), status=1)
    assert "site" in error
    assert "ZeroDivisionError" in error
