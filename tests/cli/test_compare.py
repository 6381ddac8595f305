import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.cli.helpers import SIMULATED, error_of, invoke, orders, train

LATE = ["late.csv", "--target", "late"]
QUICK = ["--seeds", 2, "--thresholds", 0.2, "--periods", 4, "--passes", 1]


def compare(*arguments):
    result = invoke("compare", *arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("model", "compression"), [("logistic", "none"), ("logistic", "int4"), ("table", "int4")]
)
def test_each_schedule_does_what_train_does_with_its_flags(model, compression):
    orders(150, seed=1).drop(columns="minutes").to_csv("test.csv", index=False)
    flags = [*LATE, "--test", "test.csv", "--compression", compression, "--no-shuffle"]
    flags += ["--model", model]
    found = compare(*flags, *QUICK, "--sites", 2)
    assert found["correction"] is (model == "logistic")
    flags += [*SIMULATED, "--passes", 1, "--correction", "on" if found["correction"] else "off"]
    schedules = [["--threshold", 0.2], ["--sync", "periodic", "--period", 4], ["--sync", "once"]]
    for result, schedule in zip(found["results"], schedules, strict=True):
        runs = [train(*flags, *schedule, "--seed", seed) for seed in (0, 1)]
        for key in "score", "bytes", "rounds":
            assert result[key] == pytest.approx(np.mean([run[key] for run in runs]))


def test_train_sends_fewer_bytes_with_compression():
    X = np.random.default_rng(0).normal(size=(400, 100))
    np.savez("wide.npz", X=X, y=X[:, 0] > 0)
    flags = ["wide.npz", *SIMULATED, "--sync", "periodic", "--passes", 2, "--compression"]
    plain, int8, int4 = (train(*flags, name) for name in ("none", "int8", "int4"))
    assert plain["bytes"] > 2 * int8["bytes"] > 2 * int4["bytes"]
    assert int4["score"] == pytest.approx(plain["score"], abs=0.05)


def test_one_average_is_the_answer_for_alike_sites():
    result = invoke("compare", "minutes.csv", "--target", "minutes", "--seeds", 2, "--passes", 4)
    assert "FGM, threshold auto" in result.stdout
    assert "120 held-out rows" in " ".join(result.stdout.split())
    assert "No. One average at the end is as good" in result.stdout
    assert result.stdout.endswith("Train with: --sync once\n")


def test_served_rows_are_scored_in_time_order_before_they_are_trained_on():
    x = np.random.default_rng(0).normal(size=2000)
    table = pd.DataFrame({"x": x, "at": range(2000), "y": (x > 0) == (np.arange(2000) < 1000)})
    table.sample(frac=1, random_state=0).to_csv("flip.csv", index=False)
    flags = ["flip.csv", "--target", "y", "--features", "x", "--time-by", "at", "--sites", 2]
    found = compare(*flags, *QUICK, "--periods", "1,16", "--batch-size", 10, "--correction", "off")
    assert (found["scored_on"], found["scored_rows"]) == ("served", 2000)
    _, often, seldom, once = (result["score"] for result in found["results"])
    assert once == pytest.approx(1 - table.y.mean())  # the untrained model always says False
    assert often > seldom + 0.05


def test_large_data_is_sampled_with_a_notice():
    result = invoke("compare", *LATE, *QUICK, "--max-rows", 100, "--json")
    found = json.loads(result.stdout)
    assert (found["rows"], found["scored_rows"], found["sites"]) == (100, 100, 4)
    assert "a random 100 of 480 rows" in result.stderr


def test_a_columns_name_stays_text():
    pytest.importorskip("matplotlib")
    name = "$\\nope{$ [red]\x1b[2J"
    pd.read_csv("late.csv").rename(columns={"late": name}).to_csv("odd.csv", index=False)
    result = invoke("compare", "odd.csv", "--target", name, *QUICK, "--plot", "plot.svg")
    assert result.exit_code == 0, result.stderr
    for text in result.stderr, Path("plot.svg").read_text():
        assert "Predicting $\\nope{$ [red]\\x1b[2J" in text


def test_the_table_prints_without_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    result = invoke("compare", *LATE, *QUICK, "--plot", "plot.png")
    assert result.exit_code == 0
    assert "driftsync[plot]" in result.stderr
    assert "period 4" in result.stdout
    assert not Path("plot.png").exists()


@pytest.mark.parametrize("data", ["late.png", "late.p*"])
def test_the_plot_never_replaces_the_data(data):
    before = Path("late.csv").rename("late.png").read_bytes()
    result = invoke("compare", data, "--target", "late", "--plot", "late.png")
    assert "would overwrite the data" in error_of(result)
    assert Path("late.png").read_bytes() == before


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--thresholds", "0.1,nan"], "numbers above 0, auto or none"),
        (["--periods", "1.5"], "whole numbers above 0"),
        (["--seeds", 1], "--seeds"),
        (["--tolerance", "nan"], "--tolerance"),
        (["--sites", 1], "--sites 2 or more"),
        (["--holdout", 0], "no rows to compare"),
        (["--time-by", "km", "--passes", 2], "one pass"),
        (["--compression", "zip"], "int8"),
        (["--plot", "minutes.csv"], ".png"),
        (["--plot", "nowhere/plot.png"], "can't write"),
    ],
)
def test_bad_input_ends_in_one_line(flags, cause):
    assert cause in error_of(invoke("compare", *LATE, *flags))


def test_a_link_adds_each_schedules_time_and_names_the_quickest():
    flags = [*LATE, *QUICK, "--model", "logistic", "--step-time", 10, "--tolerance", 1]
    near, far = (compare(*flags, "--link-delay", delay) for delay in (0, 1000))
    steps = -(-near["rows"] // (4 * 32))
    assert near["results"][-1]["seconds"] == pytest.approx(steps * 0.01, rel=0.3)
    periodic = far["results"][1]
    assert periodic["seconds"] == pytest.approx(periodic["rounds"] + 1, abs=1)
    quickest = min(far["results"], key=lambda result: result["seconds"])
    assert far["quickest"].items() <= quickest.items()
    assert quickest["seconds"] < far["results"][0]["seconds"] / 2  # FGM has more round trips
    narrow = compare(*flags, "--link-rate", 0.001)["results"][1]
    assert narrow["seconds"] == pytest.approx(narrow["bytes"] / 4 / 125, rel=0.3)
    assert "simulated" in invoke("compare", *flags, "--link-rate", 10).stdout


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--link-rate", 0], "--link-rate must be"),
        (["--link-delay", "nan"], "--link-delay must be"),
        (["--step-time", 5], "needs --link-rate or --link-delay"),
    ],
)
def test_a_bad_link_is_refused(flags, cause):
    assert cause in error_of(invoke("compare", *LATE, *flags))
