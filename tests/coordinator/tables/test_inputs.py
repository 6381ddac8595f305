"""Tables as people have them, from ``driftsync train`` through to ``driftsync predict``."""

import functools
import io

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

from tests.cli.helpers import SIMULATED, error_of, invoke, train
from tests.workers.tables.samples import small_pieces, write  # noqa: F401
from tests.workers.tables.test_formats import FORMS, TABLE, TEXT

pytestmark = pytest.mark.usefixtures("small_pieces")

QUICK = [*SIMULATED, "--passes", 2]
#: Their files or row groups end between other rows, which changes the order of training.
CUT_ELSEWHERE = {"zip", "parquet of small row groups", "parquet of uneven row groups"}
CUT_ELSEWHERE |= {"parquet in gzip", "parquet in zip"}
REORDERED = TABLE.iloc[:, ::-1].to_csv(index=False)


def predicted(run, data, *arguments):
    result = invoke("predict", run, data, *arguments)
    assert result.exit_code == 0, result.stderr
    return pd.read_csv(io.StringIO(result.stdout))


def outcome(path, *arguments):
    run = path.with_suffix(".run")
    flags = ["--target", "y", "--holdout", 0.2, "--metric", "neg_log_loss", "--out", run]
    score = train(path, *flags, *QUICK, *arguments)["score"]
    return [score, *predicted(run, path, "--proba").proba_yes]


@pytest.fixture(scope="module")
def clean_outcome(tmp_path_factory):
    """The clean file is trained on once for each set of flags."""
    return functools.cache(
        lambda *flags: outcome(write(tmp_path_factory.mktemp("clean") / "clean.csv", TEXT), *flags)
    )


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_the_same_score_and_predictions(form, tmp_path, clean_outcome):
    # Unshuffled minibatches of one row, in fixed periods, don't depend on where pieces end.
    flags = ["--no-shuffle", "--batch-size", 1, "--param", "eta0=0.01"]
    flags += ["--sync", "periodic", "--period", 10]
    flags *= form in CUT_ELSEWHERE
    expected = clean_outcome(*flags)
    found = outcome(write(tmp_path / "data", FORMS[form]), *flags)
    assert found == (pytest.approx(expected, abs=1e-6) if flags else expected)


def test_the_order_of_columns_changes_only_the_rounding(tmp_path, clean_outcome):
    linear = "--model", "logistic"  # the table model's random start goes by the columns' places
    expected = clean_outcome(*linear)
    assert outcome(write(tmp_path / "data", REORDERED), *linear) == pytest.approx(
        expected, abs=1e-5
    )


@pytest.mark.parametrize("form", ["npy", "npz", "svmlight"])
def test_files_without_column_names_train_and_predict(form, tmp_path):
    X = np.random.default_rng(0).normal(size=(300, 3))
    y = (X[:, 0] > X[:, 1]).astype(int)
    (data := tmp_path / "data").mkdir()
    if form == "npy":
        np.save(data / "X.npy", X)
        np.save(data / "y.npy", y)
    elif form == "npz":
        np.savez(data / "a.npz", X=X, y=y)
    else:
        dump_svmlight_file(X, y, str(data / "a.svm"))
    assert train(data, "--holdout", 0.2, *QUICK, "--out", tmp_path / "run")["score"] > 0.9
    assert (predicted(tmp_path / "run", data).prediction == y).mean() > 0.9


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT + "lots,Rome,1,2024-01-01,True,no\n", "line 202, column 'price': 'lots'"),
        (TEXT + "inf,Rome,1,2024-01-01,True,no\n", "line 202, column 'price': the value is inf"),
        (TEXT + "1,Rome,1\n", "line 202, column 'day': the row has 3 cells"),
    ],
    ids=["word", "infinite", "ragged"],
)
def test_both_commands_name_the_place_of_a_mistake(content, message, tmp_path):
    run, bad = tmp_path / "run", write(tmp_path / "bad.csv", content)
    train(write(tmp_path / "clean.csv", TEXT), "--target", "y", *QUICK, "--out", run)
    assert message in error_of(invoke("train", bad, "--target", "y", "--holdout", 0.2, *QUICK))
    assert message in error_of(invoke("predict", run, bad, "--out", tmp_path / "out.csv"))


def test_what_is_left_out_or_changed_is_said(tmp_path):
    table = TABLE[:30].assign(code=[f"c{i}" for i in range(30)])
    path = write(tmp_path / "a.csv", "Sales\n" + table.to_csv(index=False))
    result = invoke("train", path, "--target", "Y", *QUICK, "--sites", 40)
    assert result.exit_code == 0, result.stderr
    said = " ".join(result.stderr.split())
    for notice in (
        "table is taken to start at line 2",
        "'code' looks like an id",
        "30 sites, not 40",
    ):
        assert notice in said
