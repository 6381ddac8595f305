"""``driftsync train`` with its default model."""

import json
import logging
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge

from driftsync.coordinator import load_run
from driftsync.coordinator.tables import plan, training
from driftsync.coordinator.tables.spec import TableSpec
from driftsync.coordinator.tables.training import Training, TrainingRequest
from driftsync.workers.models import jit
from driftsync.workers.tables import files
from tests.cli.helpers import COMMAND, error_of, invoke, orders, train

LATE = ["late.csv", "--target", "late"]


@pytest.fixture
def random():
    return np.random.default_rng(0)


def fit(table, *flags):
    """The summary of a run at four sites that is scored on the last fifth of the rows."""
    cut = len(table) * 4 // 5
    table[:cut].to_csv("train.csv", index=False)
    table[cut:].to_csv("test.csv", index=False)
    return train("train.csv", "--test", "test.csv", "--target", "y", "--sites", 4, *flags)


def curved(random, n_rows=4000):
    X = pd.DataFrame(random.uniform(-3, 3, (n_rows, 4)), columns=list("abcd"))
    return X.assign(y=np.sin(2 * X.a) + (X.b > 1) * X.c + random.normal(0, 0.2, n_rows))


def test_it_matches_boosting_on_curves_and_interactions_and_stops_by_itself(random):
    table = curved(random)
    summary, X = fit(table, "--out", "run"), table.drop(columns="y")
    boosting = HistGradientBoostingRegressor().fit(X[:3200], table.y[:3200])
    assert summary["score"] > boosting.score(X[3200:], table.y[3200:]) - 0.01
    assert (summary["model"], summary["interrupted"]) == ("table", False)
    assert 3 < summary["best_pass"] <= summary["passes"] < load_run("run").settings["passes"]
    assert summary["rows"] == 3200 * summary["passes"]
    losses = load_run("run").report_.pass_losses
    assert (len(losses), np.argmin(losses) + 1) == (summary["passes"], summary["best_pass"])


def test_it_matches_ridge_on_many_categories_with_few_rows_each(random):
    shop, a = random.integers(150, size=1500), random.normal(size=1500)
    y = 2 * random.normal(size=150)[shop] + a + random.normal(0, 0.3, 1500)
    table = pd.DataFrame({"shop": [f"s{number}" for number in shop], "a": a, "y": y})
    X = pd.get_dummies(table[["shop", "a"]])
    ridge = Ridge(0.1).fit(X[:1200], y[:1200]).score(X[1200:], y[1200:])
    assert fit(table)["score"] > ridge - 0.01


def test_it_does_not_memorise_noise(random):
    table = pd.DataFrame(random.normal(size=(1000, 30))).add_prefix("x")
    summary = fit(table.assign(y=random.normal(size=1000)))
    assert summary["passes"] < 20 and summary["score"] > -0.15


def test_it_finds_the_difference_of_two_nearly_equal_columns(random):
    start, hours = random.uniform(0, 1000, 2000), random.uniform(0, 10, 2000)
    assert fit(pd.DataFrame({"start": start, "end": start + hours, "y": hours > 5}))["score"] > 0.9


def test_a_total_is_followed_beyond_the_training_rows(random):
    parts = pd.DataFrame(random.lognormal(size=(500, 3)), columns=list("abc"))
    parts.iloc[-1] = 500
    assert fit(parts.assign(y=parts.sum(axis=1)))["score"] > 0.999


def test_sites_whose_rows_differ_in_a_strong_column_do_as_well_as_mixed_ones(random):
    table = curved(random).assign(band=lambda table: table.c // 1.5)
    mixed = fit(table, "--ignore", "band")["score"]
    assert fit(table, "--ignore", "band", "--site-by", "band")["score"] > mixed - 0.02


def test_rows_that_are_sorted_by_their_target_are_dealt_out(random):
    table = curved(random)
    mixed = fit(table)["score"]
    table = pd.concat([table[:3200].sort_values("y"), table[3200:]])
    assert fit(table, "--out", "run")["score"] > mixed - 0.02
    assert "in turn" in json.loads(Path("run/run.json").read_text())["notices"][0]


def test_a_sorted_file_of_many_pieces_is_mixed_in_one_pass(random, monkeypatch):
    monkeypatch.setattr(files, "PIECE_ROWS", 256)
    table = curved(random, 10_000)
    mixed = fit(table, "--passes", 1, "--sites", 1)["score"]
    table = pd.concat([table[:8000].sort_values("y"), table[8000:]])
    assert fit(table, "--passes", 1, "--sites", 1)["score"] > mixed - 0.02


@pytest.mark.parametrize("flags", ["--compression int4", "--threshold auto", "--sync periodic"])
def test_it_trains_under_other_schedules(flags, random):
    summary = fit(curved(random), *flags.split())
    assert summary["score"] > 0.85
    assert (summary["best_pass"] is None) == ("periodic" in flags)


def test_given_passes_are_all_made():
    summary = train(*LATE, "--passes", 3)
    assert (summary["rows"], summary["passes"], summary["best_pass"]) == (1800, 3, None)


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        ("", "table"),
        ("--param alpha=0.001", "logistic"),
        ("--param class_weight=balanced", "logistic"),
        ("--param learning_rate=optimal", "logistic"),
        ("--param learning_rate=0.05", "table"),
        ("--param bins=4", "table"),
        ("--model table --param class_weight=balanced", "table"),
    ],
)
def test_a_parameter_of_sgd_alone_still_means_the_linear_model(flags, model):
    assert train(*LATE, "--passes", 1, *flags.split())["model"] == model


def test_a_run_is_resumed_with_the_model_that_it_began_with():
    train(*LATE, "--model", "svm", "--out", "run")
    assert train(*LATE, "--out", "run", "--resume")["model"] == "svm"


def test_a_default_model_that_would_be_huge_gives_way_to_a_linear_one(monkeypatch):
    monkeypatch.setattr(training, "_LARGEST_DEFAULT", 1000)
    result = invoke("train", *LATE, "--out", "run")
    assert "a linear one is trained. --model table would" in result.stderr
    assert train(*LATE, "--out", "run", "--resume")["model"] == "logistic"
    assert train(*LATE, "--model", "table", "--passes", 1)["model"] == "table"


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--param bins=0", "bins must be"),
        ("--model table --param alpha=1", "no parameter 'alpha'"),
        ("--model table --param class_weight={'maybe':2}", "'maybe', which isn't in classes"),
        ("--text nothing", "has no column 'nothing'"),
        ("--categorical late", "--task says"),
        ("--text km --numeric km", "both --text and --numeric"),
        ("--features km --date kg", "in --date, but not in --features"),
        ("--features km,kg --ignore kg", "in --ignore, and also in --features"),
        ("--ignore km,kg --ignore depot", "no column to learn from"),
        ("--numeric depot", "line 2, column 'depot'"),
        ("--date depot", "line 2, column 'depot'"),
    ],
)
def test_a_mistake_is_named(flags, named):
    assert named in error_of(invoke("train", *LATE, *flags.split()))


def test_text_ids_and_dates_are_recognised_and_said(random):
    n_rows, filler = 3000, [f"w{i}" for i in range(200)]
    user, store, pleased = (random.integers(n, size=n_rows) for n in (150, 60, 2))
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(400, size=n_rows), "D")
    notes = [" ".join([*random.choice(filler, 5), ("awful", "Great!")[p]]) for p in pleased]
    y = random.normal(size=150)[user] + random.normal(size=60)[store] + 2 * pleased
    table = pd.DataFrame({"userId": 1000 * user, "store": store, "note": notes, "day": day})
    table = table.assign(
        row_id=range(n_rows), km=random.random(n_rows), y=y + (day.day_of_week == 2)
    )
    summary = fit(table)
    assert summary["score"] > 0.97
    assert summary["columns"] == {
        **dict.fromkeys(["userId", "store"], "number and category"),
        "day": "date",
        "km": "number",
        "note": "text",
    }
    said = invoke("train", "train.csv", "--target", "y", "--passes", 1).stderr
    assert "read as number and category: userId, store\n" in said
    assert "read as text: note\n" in said and "'row_id' looks like an id" in said


@pytest.mark.parametrize("model", ["table", "logistic"])
def test_each_guess_can_be_overruled_and_predict_remembers(model, random):
    days = pd.date_range("2024-01-01", periods=300)
    table = pd.DataFrame(
        {
            "mood": random.choice(["very good", "not good"], 300),
            "code": random.choice([1, 2, 3, np.nan], 300),
            "item_id": range(300),
            "day": days.strftime("%Y%m%d"),
            "secret": days.day_of_week >= 5,
            "y": days.day_of_week >= 5,
        }
    ).sample(frac=1, random_state=0)
    flags = "--text mood --categorical code --numeric item_id --date day --ignore secret"
    summary = fit(table, *flags.split(), "--model", model, "--out", "run")
    ways = {"mood": "text", "code": "category", "item_id": "number", "day": "date"}
    assert (summary["columns"], summary["score"]) == (ways, 1.0)
    saved, rows = load_run("run"), table.dropna().drop(columns="secret")
    as_written, as_integers = (saved.transform(r) for r in (rows, rows.astype({"code": int})))
    assert (as_written != as_integers).nnz == 0
    assert {"mood:good", "code=3"} <= set(saved.feature_names)


@pytest.mark.parametrize("form", ["npz", "svm"])
def test_it_trains_on_matrices(form, random):
    X = random.normal(size=(2000, 5)) * [1, 1, 1, 1, 0]
    y = (X[:, 0] * X[:, 1] > 0).astype(int)
    np.savez("rows.npz", X=X, y=y) if form == "npz" else dump_svmlight_file(X, y, "rows.svm")
    assert train(f"rows.{form}", "--holdout", 0.2, "--out", "run")["score"] > 0.9
    assert (load_run("run").predict(X) == y).mean() > 0.9
    ranked = json.loads(Path("run/result.json").read_text())["diagnostics"]["importance"]["columns"]
    assert {column["name"] for column in ranked[:2]} == {"x0", "x1"}


@pytest.mark.parametrize("model", ["table", "logistic"])
def test_memory_follows_the_filled_cells_and_not_the_categories(model, random):
    table = orders(20_000).assign(town=[f"t{n}" for n in random.integers(1000, size=20_000)])
    table.to_csv("towns.csv", index=False)
    planned = Training(TrainingRequest(TableSpec(("towns.csv",), "late"), model), None).plan
    (part,) = planned.training_parts
    part.load()  # which imports what it needs
    tracemalloc.start()
    X = part.load().X
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sparse.issparse(X) and peak < 500 * 20_000


def test_cells_that_are_empty_or_zero_in_a_sparse_column_have_no_entries(random):
    filled = random.random((1000, 40)) < 0.05
    values = np.where(filled, random.uniform(1, 9, filled.shape), [0, np.nan] * 20)
    table = pd.DataFrame(values).add_prefix("x").assign(y=filled[:, :2].any(axis=1))
    assert fit(table, "--out", "run")["score"] > 0.98
    assert load_run("run").transform(table).nnz <= 4 * filled.sum()


def test_a_table_of_ten_thousand_columns_is_read_in_one_piece(random):
    table = pd.DataFrame(random.integers(0, 9, (70, 10_000))).add_prefix("x")
    table.assign(y=table.x0 > 4).to_csv("wide.csv", index=False)
    planned = Training(TrainingRequest(TableSpec(("wide.csv",), "y")), None).plan
    (part,) = planned.training_parts
    assert part.load().X.shape == (70, 10_000)


def test_a_small_job_starts_no_process_and_imports_neither_dask_nor_scikit_learn():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "train", *LATE, "--out", "run"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numba" in imported and not imported & {"distributed", "sklearn"}


def test_a_job_is_small_by_its_bytes_and_compressed_ones_count_for_more(monkeypatch):
    orders().to_csv("late.csv.gz")
    size = len(Path("late.csv").read_text())
    monkeypatch.setattr(plan, "_SMALL_BYTES", size)
    monkeypatch.setattr(plan, "_FEW_CORES_BYTES", 0)
    assert plan.is_small(TableSpec(("late.csv",)))
    assert not plan.is_small(TableSpec(("late.csv",), test=("minutes.csv",)))
    assert not plan.is_small(TableSpec(("late.csv.gz",)))


def _answer():
    return 42


def test_compiling_is_announced_and_loading_is_not(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(jit.numba.config, "CACHE_DIR", str(tmp_path))
    caplog.handler.setLevel(logging.INFO)  # a local Dask cluster raises every handler's level
    for _ in range(2):
        assert jit.compile_once(_answer, ())() == 42
    assert ["compiling" in record.getMessage() for record in caplog.records] == [True]
