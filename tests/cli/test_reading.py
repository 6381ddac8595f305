"""The flags for reading files, from ``train`` through to ``predict`` and ``evaluate``."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from driftsync.coordinator import TableClassifier, load_run
from tests.cli.helpers import error_of, invoke, orders, train

TABLE = orders().drop(columns="minutes")


def test_predict_and_evaluate_remember_the_flags_and_take_others():
    odd = TABLE.assign(
        depot=TABLE.depot.replace("west", "запад"), kg=TABLE.kg.mask(TABLE.index < 9)
    )
    odd.to_csv("plain.csv", index=False, header=False)
    odd.to_csv("odd.txt", sep="~", na_rep="-1", encoding="cp1251", index=False, header=False)
    flags = ["--separator", "~", "--missing", "-1", "--encoding", "cp1251", "--no-header"]
    summary = train("odd.txt", "--target", "-1", *flags, "--out", "run")
    assert (summary["score"], summary["imputed_cells"]) == (
        train("plain.csv", "--target", 4)["score"],
        9,
    )
    remembered = invoke("predict", "run", "odd.txt").stdout
    assert len(remembered.splitlines()) == 601
    plain = ["plain.csv", "--separator", ",", "--encoding", "utf-8"]
    assert invoke("predict", "run", *plain).stdout == remembered
    for data in ["odd.txt"], plain:
        assert (
            json.loads(invoke("evaluate", "run", *data, "--json").stdout)["score"]
            == summary["score"]
        )


def test_a_skipped_row_keeps_its_place_among_the_predictions():
    lines = Path("late.csv").read_text().splitlines()
    Path("bad.csv").write_text(
        "\n".join([*lines[:3], "far,1,east,no", "# no row", *lines[3:], "1"])
    )
    assert "--on-bad-rows skip" in error_of(invoke("train", "bad.csv", "--target", "late"))
    result = invoke("train", "bad.csv", "--target", "late", "--on-bad-rows", "skip", "--out", "run")
    assert "Skipped 2 bad rows" in result.stdout and "bad.csv, line 4, column 'km'" in result.stderr
    good, result = (
        invoke("predict", "run", "late.csv").stdout.splitlines(),
        invoke("predict", "run", "bad.csv"),
    )
    assert result.stdout.splitlines() == [*good[:3], '""', *good[3:], '""']
    assert "Skipped 2 bad rows" in result.stderr
    with pytest.raises(ValueError, match="on_bad_rows='skip'"):
        load_run("run").predict("bad.csv")
    with pytest.warns(UserWarning, match="Skipped"):
        assert load_run("run").predict("bad.csv", on_bad_rows="skip").tolist() == good[1:]


def test_an_estimator_skips_bad_rows_too():
    X, y = TABLE.drop(columns="late"), TABLE.late
    X = X.assign(km=X.km.mask(X.index % 300 == 7, np.inf))
    with pytest.raises(ValueError, match="row 8, column 'km'"):
        TableClassifier().fit(X, y)
    with pytest.warns(UserWarning, match="Skipped 2 bad rows: X, row 8, .* row 308"):
        model = TableClassifier(on_bad_rows="skip").fit(X, y)
    assert model.score(TABLE, y) > 0.9


def test_a_counter_beside_a_sorted_target_earns_no_score():
    noise = np.random.default_rng(0).normal(size=400)
    pd.DataFrame({"Nr": range(400), "x": noise, "y": np.repeat(["a", "b"], 200)}).to_csv(
        "a.csv", index=False
    )
    assert train("a.csv", "--target", "y", "--holdout", 0.25)["score"] < 0.65


def test_a_regression_on_many_categories_is_as_good_as_least_squares():
    random = np.random.default_rng(0)
    shop, x = random.integers(120, size=1500), random.normal(size=1500)
    y = random.normal(size=120)[shop] + x + random.normal(0, 0.2, 1500)
    pd.DataFrame({"shop": np.char.add("s", shop.astype(str)), "x": x, "y": y}).to_csv(
        "a.csv", index=False
    )
    assert (
        train("a.csv", "--target", "y", "--holdout", 0.2)["score"] > 0.965
    )  # the rule itself has 0.98
