import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from driftsync.coordinator import load_run
from tests.cli.helpers import SIMULATED, contents, error_of, invoke, orders, train


def fit(target, *arguments):
    train(
        f"{target}.csv", "--target", target, *SIMULATED, "--passes", 5, "--out", "run", *arguments
    )


def predict(*arguments):
    result = invoke("predict", "run", *arguments)
    assert result.exit_code == 0, result.stderr
    return pd.read_csv(io.StringIO(result.stdout))


def test_each_input_row_gets_one_prediction_in_order():
    fit("late")
    new = orders(200, seed=1)
    new.loc[0, "depot"], new.loc[1, "km"] = "south", None
    new[:120].to_csv("a.csv", index=False)
    new[120:].iloc[:, ::-1].to_parquet("b.parquet")
    output = predict("a.csv", "b.parquet")
    assert list(output) == ["prediction"]
    assert (output.prediction == new.late).mean() > 0.9


def test_probabilities_are_those_of_the_saved_model():
    fit("late")
    output = predict("late.csv", "--proba")
    assert list(output) == ["prediction", "proba_no", "proba_yes"]
    np.testing.assert_allclose(output.iloc[:, 1:], load_run("run").predict_proba("late.csv"), 1e-6)
    assert ((output.proba_yes > 0.5) == (output.prediction == "yes")).all()


def test_a_regression_predicts_in_the_targets_units():
    fit("minutes")
    assert invoke("predict", "run", "minutes.csv", "--out", "out.csv").output == ""
    assert (pd.read_csv("out.csv").prediction - orders().minutes).abs().mean() < 5
    assert "no probabilities" in error_of(invoke("predict", "run", "minutes.csv", "--proba"))


def test_labels_stay_text_in_the_output():
    table = pd.read_csv("late.csv").replace({"yes": "=1+1", "no": 'a,"b"\x1b[2J'})
    table.to_csv("late.csv", index=False)
    fit("late")
    output = predict("late.csv", "--proba")
    assert set(output.prediction) == {"'=1+1", 'a,"b"\\x1b[2J'}
    assert list(output)[1:] == ["proba_=1+1", 'proba_a,"b"\\x1b[2J']
    assert "=1+1" in load_run("run").predict("late.csv")


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["nowhere", "late.csv"], "no run directory nowhere"),
        ([".", "late.csv"], "isn't a run directory"),
        (["run", "missing.csv"], "missing.csv"),
        (["run", "narrow.csv"], "'kg'"),
        (["run", "late.csv", "wordy.csv", "--out", "earlier.csv"], "heavy"),
        (["run", "late.csv", "--out", "late.csv"], "would overwrite the data"),
        (["run", "late.csv", "--out", "nowhere/out.csv"], "can't write"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(arguments, named, folder):
    fit("late")
    Path("narrow.csv").write_text("km,depot\n1,east\n")
    Path("wordy.csv").write_text("km,kg,depot\n1,2,east\n1,heavy,east\n")
    Path("earlier.csv").write_text("prediction\nyes\n")
    before = contents(folder)
    assert named in error_of(invoke("predict", *arguments))
    assert contents(folder) == before
