import json
import shutil

import numpy as np
import pytest

from driftsync.coordinator import load_run
from driftsync.coordinator.runs.base.report import HISTORY
from tests.cli.helpers import SIMULATED, orders, train

FILES = ["run.json", "preprocessing.json", "model.npz", "rounds.jsonl", "result.json"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    orders().to_csv(folder / "data.csv", index=False)
    train(
        *[folder / "data.csv", "--target", "late", "--features", "km,kg", "--out", folder / "run"],
        *[*SIMULATED, "--sync", "periodic", "--batch-size", 1, "--passes", 4],
    )
    return folder


@pytest.fixture
def run(saved, tmp_path):
    return shutil.copytree(saved / "run", tmp_path / "run")


def test_a_frame_an_array_and_a_path_give_the_same_predictions(saved, run):
    model, table = load_run(run), orders()
    expected = model.estimator_.predict_proba(model.transform(table))
    for data in table, table[["km", "kg"]].to_numpy(), saved / "data.csv", [f"{saved}/*.csv"]:
        np.testing.assert_allclose(model.predict_proba(data), expected, rtol=1e-5)
        assert (model.predict(data) == table.late).mean() == model.summary["score"]
    assert model.predict_proba(table[:0]).shape == (0, 2)
    with pytest.raises(ValueError, match="rows of 2 values"):
        model.predict(np.ones((4, 3)))


def test_arrays_train_and_predict_with_no_column_names(tmp_path):
    X = np.random.default_rng(0).normal(50, 10, size=(500, 4))
    np.savez(tmp_path / "chunk.npz", X=X, y=X[:, 0] > 50)
    train(tmp_path / "chunk.npz", *SIMULATED, "--out", tmp_path / "run")
    assert (load_run(tmp_path / "run").predict(X) == (X[:, 0] > 50)).mean() > 0.95


def test_every_round_has_a_line_and_the_report_has_the_latest(run):
    report = load_run(run).report_
    lines = [json.loads(line) for line in (run / "rounds.jsonl").read_text().splitlines()]
    assert report.rounds > HISTORY == len(report.history)
    assert [line["round"] for line in lines] == list(range(1, report.rounds + 1))
    assert report.site_rows == {0: 1200, 1: 1200}


@pytest.mark.parametrize("name", FILES)
def test_a_cut_off_or_missing_file_is_named(run, name):
    (run / name).write_bytes((run / name).read_bytes()[:-9])
    with pytest.raises(ValueError, match=f"{name} is damaged or cut off"):
        load_run(run)
    (run / name).unlink()
    with pytest.raises(ValueError, match=name):
        load_run(run)


@pytest.mark.parametrize(
    ("change", "named"),
    [({"id": "another"}, "another run"), ({"state": np.array([{}], object)}, "Object arrays")],
)
def test_a_foreign_or_pickled_model_is_refused(run, change, named):
    with np.load(run / "model.npz") as arrays:
        changed = dict(arrays) | change
    np.savez(run / "model.npz", **changed)
    with pytest.raises(ValueError, match=named):
        load_run(run)
