import pickle
from functools import partial

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from driftsync.coordinator import TableClassifier, TableRegressor, load_run, start_run
from driftsync.coordinator.runs.base.checkpoint import CheckpointError, read_checkpoint
from driftsync.coordinator.tables import estimators, frame_training
from driftsync.workers.tables import sample
from tests.cli.helpers import train


def parcels(n_rows=2000, seed=0):
    """Every kind of column, most with gaps, and the hours that a parcel takes."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "km": random.uniform(0, 100, n_rows),
            "boxes": pd.array(random.integers(1, 5, n_rows), "Int64"),
            "town": pd.Categorical(random.choice(["Ely", "Rye", "Looe"], n_rows)),
            "express": random.random(n_rows) < 0.3,
            "sent": pd.to_datetime(random.integers(0, 10**8, n_rows), unit="s", utc=True),
            "note": [f"{a} box {b}" for a, b in random.choice(["glass", *"abcdefgh"], (n_rows, 2))],
        }
    )
    hours = X.km / 20 * ~X.express + 3 * (X.town == "Looe") + 2 * (X.sent.dt.day_of_week >= 5)
    hours += 2 * X.note.str.contains("glass") + random.normal(0, 0.2, n_rows)
    for name in "km", "boxes", "town", "sent", "note":
        X.loc[random.random(n_rows) < 0.005, name] = None
    return X, hours


(X, HOURS), (NEW, NEW_HOURS) = parcels(), parcels(500, seed=1)
SPEED, NEW_SPEED = (
    pd.cut(hours, [-9, 2, 5, 99], labels=["fast", "NA", "slow"]).astype(str)
    for hours in (HOURS, NEW_HOURS)
)


@pytest.fixture(scope="module")
def classifier():
    return TableClassifier().fit(X, SPEED)


@parametrize_with_checks(
    [TableClassifier(), TableRegressor()],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{form}_data": "a weight only scales a step"
        for form in ("dense", "sparse")
    },
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_raw_frame_is_read_as_it_is(classifier):
    assert classifier.score(NEW, NEW_SPEED) > 0.85
    assert classifier.classes_.tolist() == ["NA", "fast", "slow"]
    assert classifier.columns_ == {
        "km": "number",
        "boxes": "number",
        "sent": "date",
        "town": "category",
        "express": "category",
        "note": "text and category",
    }
    assert classifier.report_.best_pass and classifier.feature_names_in_.tolist() == list(X)


def test_columns_are_found_by_name_whatever_their_types_and_a_missing_one_is_named(classifier):
    other = NEW.astype({"town": object, "boxes": float, "sent": "string"}).iloc[:, ::-1]
    found = classifier.predict_proba(other.assign(extra=1))
    np.testing.assert_allclose(found, classifier.predict_proba(NEW))
    assert len(classifier.predict(NEW[:0])) == 0
    assert np.isfinite(classifier.predict_proba(NEW.assign(town="Wick", km=None))).all()
    with pytest.raises(ValueError, match="no column 'km'"):
        classifier.predict(NEW.drop(columns="km"))
    with pytest.raises(ValueError, match="row 1, column 'km': 'far'"):
        classifier.predict(NEW.assign(km="far"))


def test_it_is_the_command_lines_model(tmp_path):
    X.assign(hours=HOURS).to_parquet(path := tmp_path / "rows.parquet")
    train(path, "--target", "hours", "--out", tmp_path / "run")
    expected = load_run(tmp_path / "run").predict(NEW)
    np.testing.assert_allclose(TableRegressor().fit(X, HOURS).predict(NEW), expected, rtol=1e-6)


def test_a_pickle_predicts_the_same_and_names_no_class_of_the_preprocessing(classifier):
    data = pickle.dumps(classifier)
    assert np.array_equal(pickle.loads(data).predict_proba(NEW), classifier.predict_proba(NEW))
    assert b"driftsync.workers" not in data


def test_it_works_in_cross_validation_and_grid_search():
    assert (
        cross_val_score(TableClassifier(passes=5), X, SPEED, cv=2, scoring="roc_auc_ovr").min()
        > 0.95
    )
    grid = {"ignore": ["km", None], "learning_rate": [1e-4, 0.1]}
    search = GridSearchCV(TableRegressor(passes=5), grid, cv=2).fit(X, HOURS)
    assert search.best_params_ == {"ignore": None, "learning_rate": 0.1}


def test_weights_choose_between_rows_that_disagree_whatever_their_unit():
    rows, y = pd.DataFrame({"kind": ["a", "b"] * 1000}), np.tile([0.0, 0, 1, 1], 500)
    weight = np.where(rows.kind == "a", 1 + 8 * y, 1 - y)
    found = [TableRegressor().fit(rows, y, unit * weight).predict(rows[:2]) for unit in (1, 2**20)]
    assert found[0] == pytest.approx([0.9, 0], abs=0.05)
    assert np.array_equal(*found)


@pytest.mark.parametrize(("weights", "chance"), [(None, 0.1), ("balanced", 0.5), ({"b": 36}, 0.8)])
def test_class_weights_move_the_probabilities(weights, chance):
    rows, y = pd.DataFrame({"x": [0, 1, 2] * 1000}), np.tile(list("aaaaaaaaab"), 300)
    found = TableClassifier(class_weight=weights).fit(rows, y).predict_proba(rows)
    assert found[:, 1].mean() == pytest.approx(chance, abs=0.06)


def test_texts_records_and_arrays_with_named_columns_are_tables_too():
    texts, is_glass = X.note.fillna("").tolist(), X.note.str.contains("glass").fillna(False)
    assert TableClassifier(passes=3).fit(texts, is_glass).score(texts, is_glass) == 1
    records = X[["town", "express"]].to_dict("records")
    assert TableClassifier(passes=3).fit(records, X.express).score(records, X.express) == 1
    model = TableRegressor(categorical=1, passes=1).fit(X[["km", "boxes"]].to_numpy(float), HOURS)
    assert model.columns_ == {"0": "number", "1": "category"}


@pytest.mark.parametrize(
    ("make", "then"),
    [
        (lambda k: k > 1, lambda column: column.astype(float)),
        (
            lambda k: pd.to_timedelta(k, unit="D").as_unit("ns"),
            lambda column: column.dt.as_unit("s"),
        ),
        (lambda k: pd.cut(k, [-1, 1, 9]), lambda column: column.astype(str)),
        (
            lambda k: pd.period_range("2024-01", periods=4, freq="M")[k],
            lambda c: c.dt.to_timestamp(),
        ),
        (lambda k: [2**70 + int(number) for number in k], lambda column: column.map(str)),
        (
            lambda k: pd.Series([f"\ud800{number}" for number in k], dtype=object),
            lambda column: column,
        ),
    ],
    ids=["booleans", "durations", "intervals", "periods", "long integers", "surrogates"],
)
def test_a_column_of_an_odd_type_is_learnt_and_known_again_in_another(make, then):
    kinds = np.arange(400) % 4
    rows = pd.DataFrame({"c": make(kinds)})
    assert (
        TableRegressor().fit(rows, kinds > 1).score(rows.assign(c=then(rows.c)), kinds > 1) > 0.99
    )


def test_a_model_of_an_array_takes_frames_and_lists_and_one_of_dicts_takes_missing_keys():
    rows = X[["km", "boxes"]][:300]
    model = TableRegressor(passes=1).fit(rows.to_numpy(float, na_value=np.nan), HOURS[:300])
    assert np.array_equal(model.predict(rows), model.predict(rows.to_numpy(float, na_value=np.nan)))
    assert model.predict([[None, 2]]) == model.predict(np.array([[np.nan, 2]]))
    records = rows.to_dict("records")
    model = start_run(
        TableRegressor(), [lambda: [(records, HOURS[:300])]], backend="simulator"
    ).result()
    assert model.predict([{"km": 5}]) == model.predict(pd.DataFrame({"km": [5], "boxes": [None]}))


def test_rows_of_no_weight_have_no_say_in_the_targets_scale():
    y = HOURS.mask(X.index % 10 == 0, -1e6)
    assert TableRegressor(passes=10).fit(X, y, y > -1e6).score(NEW, NEW_HOURS) > 0.9


def test_measurements_named_like_ids_are_kept_and_so_are_ids_that_repeat_beyond_the_sample(
    monkeypatch,
):
    monkeypatch.setattr(sample, "MOST_ROWS", 500)
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"index": random.random(40_000), "userId": random.integers(4000, size=40_000) * 99}
    )
    model = TableRegressor(passes=1).fit(rows, rows["index"])
    assert model.columns_ == {"index": "number", "userId": "number and category"}


def test_a_constant_column_is_said_to_be_so_unless_more_rows_are_to_come(monkeypatch):
    monkeypatch.setattr(estimators, "_FIRST_ROWS", 100)
    rows = pd.DataFrame(
        {"x": np.arange(4000) % 7, "promo": np.arange(4000) % 2 * (np.arange(4000) > 200)}
    )
    y = rows.x + 3 * rows.promo
    assert TableRegressor(passes=1).fit(rows[:100], y[:100]).columns_["promo"] == "constant"
    batches = [(rows[at : at + 50], y[at : at + 50]) for at in range(0, 4000, 50)]
    assert (
        start_run(TableRegressor(), [lambda: batches], backend="simulator").result().score(rows, y)
        > 0.95
    )


def test_a_run_from_a_fitted_model_takes_its_new_rate_and_refuses_a_new_shape():
    model = TableClassifier(passes=1).fit(X, SPEED).set_params(learning_rate=1e-9)
    later = start_run(model, SOURCES, backend="simulator").result()
    np.testing.assert_allclose(later.predict_proba(NEW), model.predict_proba(NEW), atol=1e-4)
    with pytest.raises(ValueError, match="fitted with bins=20"):
        start_run(model.set_params(bins=5), SOURCES, backend="simulator")


def test_a_column_that_is_left_out_is_named_in_a_warning():
    with pytest.warns(UserWarning, match="'parcel_id' looks like an id.*in features"):
        TableRegressor(passes=1).fit(X.assign(parcel_id=X.index, y=1.0), HOURS)


@pytest.mark.parametrize(
    ("model", "y", "weight", "named"),
    [
        (TableRegressor(), SPEED, None, "y must hold numbers"),
        (TableRegressor(), HOURS.shift(), None, "y contains NaN"),
        (TableClassifier(), HOURS, None, "use TableRegressor"),
        (TableClassifier(), SPEED.shift(), None, "missing value"),
        (TableClassifier(class_weight={"quick": 2}), SPEED, None, "'quick'"),
        (TableClassifier(), SPEED, -HOURS, "negative"),
        (TableClassifier(text="notes"), SPEED, None, "no column 'notes'"),
        (TableClassifier(backend="local"), SPEED, None, "backend"),
        (TableClassifier(hidden_units=-1), SPEED, None, "hidden_units"),
    ],
)
def test_a_mistake_is_named(model, y, weight, named):
    with pytest.raises(ValueError, match=named):
        model.fit(X, y, weight)


def test_a_resumed_fit_goes_on_with_its_passes_and_its_best_model(tmp_path, monkeypatch):
    def interrupted(run, settings):
        next(summary for summary in run.rounds() if len(run.report.pass_losses) == 2)
        raise KeyboardInterrupt

    model = TableRegressor(n_sites=2, checkpoint=tmp_path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(frame_training, "await_result", interrupted)
        model.fit(X, HOURS)
    saved = read_checkpoint(tmp_path).snapshot.commit
    assert np.array_equal(saved.passes.best, saved.estimate)
    with pytest.raises(CheckpointError, match="the data changed"):
        model.set_params(resume=True).fit(X.assign(km=X.km + 1), HOURS)
    report = model.fit(X, HOURS).report_
    assert report.pass_losses[:2] == saved.passes.losses
    assert report.rows == len(X) * len(report.pass_losses) and model.score(NEW, NEW_HOURS) > 0.95
    assert read_checkpoint(tmp_path).finished


def test_a_dask_frame_is_trained_on_the_workers_and_predicted_lazily(client):
    frame = dd.from_pandas(X.assign(speed=SPEED, weight=2.0), npartitions=3)
    model = TableClassifier(passes=8).fit(frame[list(X)], frame.speed, frame.weight)
    assert (model.report_.sites, model.report_.rows) == (2, 8 * len(X))
    chances = model.predict_proba(dd.from_pandas(NEW, npartitions=2))
    assert isinstance(chances, da.Array)
    np.testing.assert_allclose(chances.compute(), model.predict_proba(NEW))
    assert model.score(dd.from_pandas(NEW, npartitions=2), NEW_SPEED) > 0.85


def test_a_dask_array_and_a_pandas_frame_train_on_a_cluster_too(client):
    numbers = np.random.default_rng(0).normal(size=(1000, 3))
    y = np.abs(numbers[:, 0])
    lazy = da.from_array(numbers, chunks=300)
    assert TableRegressor(passes=8).fit(lazy, y).score(lazy, y) > 0.95
    model = TableRegressor(passes=8).fit(X, HOURS, sites=X.express)
    assert model.report_.sites == 2 and model.score(NEW, NEW_HOURS) > 0.85


def batches(site, start=0):
    for first in range(site * 1000 + start * 20, site * 1000 + 1000, 20):
        yield X[first : first + 20], SPEED[first : first + 20]


SOURCES = [partial(batches, site) for site in range(2)]


def test_sources_of_raw_frames_train_a_model_that_is_fitted_on_their_first_rows():
    model = TableClassifier(passes=1)
    run = start_run(model, SOURCES, classes=set(SPEED), passes=5, backend="simulator")
    assert run.result().score(NEW, NEW_SPEED) > 0.85
    assert (run.report.rows, run.report.path) == (10_000, "kernel")
    assert not hasattr(model, "classes_")
    with pytest.raises(ValueError, match="needs classes="):
        start_run(model, SOURCES, backend="simulator")
    with pytest.raises(ValueError, match="fit the model first"):
        start_run(model, classes=set(SPEED), backend="simulator")


def test_a_fitted_model_goes_on_with_what_it_is_fed_and_a_bad_batch_spares_the_run():
    model = TableRegressor(passes=1).fit(X[:200], HOURS[:200])
    before = model.score(NEW, NEW_HOURS)
    run = start_run(model, backend="simulator")
    with pytest.raises(ValueError, match="no column 'km'"):
        run.feed(X.drop(columns="km"), HOURS)
    for _ in range(4):
        run.feed(X, HOURS)
    run.stop()
    assert run.result().score(NEW, NEW_HOURS) > 0.85 > before == model.score(NEW, NEW_HOURS)
