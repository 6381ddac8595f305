"""Feeding one row at a time."""

import datetime
import threading

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.pipeline import make_pipeline

from driftsync.coordinator import TableClassifier, TableRegressor, start_run
from tests.clusters import eventually
from tests.learners import Tally
from tests.streams import logistic, rows

X, Y = rows(0, 200)
NAMES = list("abcdef")
FORMS = {
    "flat array": lambda x, y: (x, y),
    "list": lambda x, y: (x.tolist(), int(y)),
    "batch of one": lambda x, y: (x[None], np.array([y])),
    "dict": lambda x, y: (dict(zip(NAMES, x, strict=True)), y),
    "series": lambda x, y: (pd.Series(x, NAMES), y),
    "frame": lambda x, y: (pd.DataFrame([x], columns=NAMES), pd.Series([y])),
    "weighted": lambda x, y: (x, y, 1.0),
}


def state_after(model, calls, **keywords):
    run = start_run(model, n_sites=2, backend="simulator", **keywords)
    for arguments in calls:
        run.feed(*arguments)
    run.stop()
    run.result()
    return run.state()


@pytest.mark.parametrize("form", FORMS)
def test_single_rows_train_as_their_batch_would(form):
    whole = state_after(logistic(), [(X, Y)], classes=[0, 1])
    assert state_after(logistic(), map(FORMS[form], X, Y), classes=[0, 1]) == pytest.approx(whole)


def test_so_do_sparse_rows_and_texts_for_a_pipeline():
    texts, matrix = [f"word{y} and {i}" for i, y in enumerate(Y)], sparse.csr_matrix(X)
    pipeline = make_pipeline(HashingVectorizer(n_features=64), logistic())
    for model, data in (pipeline, texts), (logistic(), matrix):
        whole = state_after(model, [(data, Y)], classes=[0, 1])
        assert state_after(model, zip(data, Y, strict=True), classes=[0, 1]) == pytest.approx(whole)


def records(n_rows):
    random, start = np.random.default_rng(0), datetime.datetime(2024, 1, 1)
    for row in range(n_rows):
        when = start + datetime.timedelta(hours=7 * row)
        yield {
            "km": None if row % 9 == 0 else float(random.normal()),
            "stops": int(random.integers(9)),
            "depot": [None, "east", "west"][row % 3],
            "insured": bool(row % 2),
            "sent": when,
        }


@pytest.mark.parametrize("model", [TableClassifier(), TableRegressor()], ids=["class", "number"])
def test_the_table_model_reads_dicts_as_it_reads_a_frame(model, monkeypatch):
    dicts = list(records(200))
    frame = pd.DataFrame(dicts)
    model.fit(frame, Y)
    run, given = start_run(model, n_sites=1, backend="simulator"), []
    monkeypatch.setattr(run._feeder, "_deal", lambda data, *_: given.append(data))
    for record, y in zip(dicts, Y.tolist(), strict=True):
        run.feed({name: value for name, value in record.items() if value is not None}, y)
    run.feed(frame, Y)
    singly, whole = given
    np.testing.assert_array_equal(singly.X.toarray(), whole.X.toarray())
    np.testing.assert_array_equal(singly.y, whole.y)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([0, 0, np.nan, 0, 0, 0], 1, "NaN in column 2"),
        (np.zeros(5), 1, "5 features"),
        (np.zeros(6), 7, "the label 7"),
        ([0, 0, "many", 0, 0, 0], 1, "must hold numbers"),
        (dict.fromkeys("abcde", 0), 1, "lacks the column 'f'"),
        (dict.fromkeys("abcdefg", 0), 1, "new column 'g'"),
    ],
)
def test_a_bad_row_raises_in_its_own_call_and_costs_no_other(x, y, message):
    run = start_run(logistic(), classes=[0, 1], backend="simulator")
    for row in range(10):
        run.feed(*FORMS["dict"](X[row], Y[row]))
        with pytest.raises(ValueError, match=message):
            run.feed(x, y)
    run.sync()
    assert run.report.rows == 10


@pytest.mark.parametrize(
    ("change", "message"),
    [({"km": "far"}, "'km'"), ({"km": np.inf}, "'km'"), ({"sent": "x"}, "date")],
)
def test_so_does_a_bad_cell_for_the_table_model(change, message):
    dicts = list(records(200))
    run = start_run(TableClassifier().fit(dicts, Y), backend="simulator")
    for record in dicts[:3]:
        run.feed(record, 1)
        with pytest.raises(ValueError, match=message):
            run.feed(record | change, 1)
    run.sync()
    assert run.report.rows == 3


def test_a_refused_dict_does_not_name_the_columns_and_the_precision_is_the_first_rows():
    run = start_run(logistic(), classes=[0, 1], backend="simulator")
    run.feed(X[0].astype(np.float32), 1)
    with pytest.raises(ValueError, match="1 features"):
        run.feed({"oops": 1}, 1)
    run.feed(X[1].astype(np.float32), 1)
    run.sync()
    run.feed(*FORMS["dict"](X[2], 0))
    run.sync()
    assert (run.report.rows, run.state().dtype) == (3, np.float32)


def test_rows_that_cannot_be_joined_are_all_trained_on():
    run = start_run(Tally(20), n_sites=1, backend="simulator")
    for row in range(20):
        run.feed(np.array([[row]]), np.zeros((1, 1 + row // 3)))
    run.stop()
    assert run.result().state.tolist() == [1] * 20


def test_a_row_is_copied_and_goes_to_its_site():
    run, reused = start_run(logistic(), classes=[0, 1], n_sites=2, backend="simulator"), np.empty(6)
    for x, y in zip(X, Y, strict=True):
        reused[:] = x
        run.feed(reused, y, site=1)
    run.stop()
    assert run.result().score(X, Y) > 0.85 and run.report.site_rows == {0: 0, 1: 200}
    with pytest.raises(RuntimeError, match="takes no more rows"):
        run.feed(reused, 1, site=1)


def test_a_few_rows_get_into_the_model_with_no_further_call(client):
    with start_run(logistic(), classes=[0, 1], client=client, max_round_seconds=0.05) as run:
        for total in 3, 6:
            for x, y in zip(X[:3], Y, strict=False):
                run.feed(x, y)
            eventually(lambda total=total: run.progress.rows == total)


def test_threads_may_feed_together(client):
    many = rows(0, 10_000)
    run = start_run(logistic(), classes=[0, 1], client=client)
    threads = [threading.Thread(target=list, args=[map(run.feed, *many)]) for _ in range(3)]
    for step in threading.Thread.start, threading.Thread.join:
        list(map(step, threads))
    run.stop()
    assert run.result().score(*many) > 0.88 and run.report.rows == 30_000
