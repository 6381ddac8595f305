import threading

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, Event, LocalCluster, get_worker, wait
from distributed.utils_test import async_poll_for
from scipy import sparse
from sklearn.linear_model import SGDRegressor

from driftsync.cluster.checks import check_cluster
from driftsync.cluster.supervisor import Supervisor
from driftsync.coordinator import FGMClassifier, FGMRegressor, RunError
from driftsync.coordinator.estimators.chunks import Store
from driftsync.coordinator.estimators.dask_table import DaskTable
from driftsync.coordinator.estimators.inputs import check_inputs
from driftsync.coordinator.estimators.table import MemoryTable
from driftsync.workers.models.rows import Rows
from driftsync.workers.sites.dask_parts import fetch

from .models import logistic, simulated

ROWS = np.arange(100.0)


def spread(client, values, sizes, homes):
    """A Dask array whose i-th chunk has ``sizes[i]`` rows, and lies on worker ``homes[i]``."""
    workers = sorted(client.nthreads())
    pieces = np.split(values, np.cumsum(sizes)[:-1])
    futures = [
        client.submit(np.copy, piece, workers=[workers[home]], pure=False)
        for piece, home in zip(pieces, homes, strict=True)
    ]
    graph = {
        ("spread-" + futures[0].key, i, *[0] * (values.ndim - 1)): f for i, f in enumerate(futures)
    }
    chunks = (tuple(sizes), *((n,) for n in values.shape[1:]))
    array = da.Array(graph, "spread-" + futures[0].key, chunks, values.dtype).persist()
    wait(array)
    return array


def plan(client, X, n_sites=None, sites=None, workers=None):
    """Each site's worker and row numbers. X is the row number, and y and the weights follow it."""
    inputs = check_inputs(X, da.from_array(-ROWS, 7), 2 * ROWS, sites, numeric=True)
    table = DaskTable(inputs, Store(client), workers or sorted(client.nthreads()))

    def load(share):
        local = all(part.X.key in get_worker().data for part in share.parts)
        return local, Rows.join([part.load() for part in share.parts])

    planned = []
    for share in table.shares(n_sites):
        local, rows = client.submit(lambda s=share: load(s), workers=[share.worker]).result()
        np.testing.assert_array_equal([rows.X[:, 0], rows.X[:, 0]], [-rows.y, rows.weight / 2])
        planned.append((share.worker, local, rows.X[:, 0].tolist()))
    assert sorted(row for *_, rows in planned for row in rows) == ROWS.tolist()
    return planned


@pytest.fixture
def numbered(client):
    return spread(client, ROWS[:, None], [30, 0, 25, 45], [0, 1, 1, 0])


def test_sites_are_divided_among_workers_by_rows_and_train_where_those_lie(client, numbered):
    first, second = sorted(client.nthreads())
    planned = [(w, local, len(rows)) for w, local, rows in plan(client, numbered, n_sites=4)]
    assert planned == [(first, True, 25)] * 3 + [(second, True, 25)]


def test_chunks_on_a_worker_without_a_site_are_fetched(client, numbered):
    first, second = sorted(client.nthreads())
    assert plan(client, numbered, n_sites=1) == [(first, False, ROWS.tolist())]
    assert plan(client, numbered, workers=[second]) == [(second, False, ROWS.tolist())]


@pytest.mark.parametrize(
    ("sites", "n_sites", "expected"),
    [
        ("interleave", 3, [ROWS[site::3] for site in range(3)]),
        (np.array(["b", "a"] * 50), None, [ROWS[1::2], ROWS[::2]]),
        (ROWS >= 30, None, [ROWS[:30], ROWS[30:]]),
        (np.repeat([0, 1, 2, 3], [20, 50, 5, 25]), 2, [ROWS[20:70], np.r_[0:20, 70:100]]),
    ],
    ids=["interleave", "mixed groups", "whole chunks", "balanced groups"],
)
def test_rows_go_to_the_same_sites_from_memory_and_from_chunks(
    client, numbered, sites, n_sites, expected
):
    expected = [rows.tolist() for rows in expected]
    table = MemoryTable(check_inputs(ROWS[:, None], ROWS, None, sites, numeric=True), 2)
    assert [share.parts[0].load().y.tolist() for share in table.shares(n_sites)] == expected
    sites = sites if isinstance(sites, str) else da.from_array(sites, 11)
    planned = plan(client, numbered, n_sites, sites)
    assert [rows for *_, rows in planned] == expected
    assert all(local for _, local, _ in planned)


def unknown_chunks(X, y):
    keep = da.from_array(np.arange(len(X) + 600) >= 600, 500)  # the first chunk becomes empty
    return da.from_array(np.vstack([X[:600], X]), (500, 2))[keep], da.from_array(y, 333)


def frames(X, y):
    frame = pd.DataFrame(np.vstack([X[:700], X]), columns=list("abcde"))
    frame = dd.from_pandas(frame.assign(y=np.r_[y[:700], y], keep=frame.index >= 700), 4)
    frame = frame[frame.keep]
    return frame[list("abcde")], frame.y


def sparse_chunks(X, y):
    return da.from_array(X, (700, 5)).map_blocks(sparse.csr_matrix), y


@pytest.mark.parametrize("convert", [unknown_chunks, frames, sparse_chunks])
def test_awkward_collections_train_and_predict_lazily(client, data, convert):
    X, y = convert(*data)
    estimator = logistic(class_weight="balanced")
    model = FGMClassifier(estimator, client=client).fit(X, y, da.ones(2000, chunks=900))
    assert model.report_.rows == 2000
    assert model.score(X, y) > 0.97
    assert hasattr(model, "feature_names_in_") == (convert is frames)
    for method in "predict", "predict_proba", "decision_function":
        lazy, eager = getattr(model, method)(X), getattr(model, method)(X.compute())
        assert isinstance(lazy, da.Array)
        assert (lazy.dtype, lazy.shape[1:]) == (eager.dtype, eager.shape[1:])
        np.testing.assert_allclose(lazy.compute(), eager)


@pytest.mark.parametrize("convert", [unknown_chunks, frames])
def test_the_simulator_gives_the_same_model_as_on_numpy(data, convert):
    expected = simulated().fit(*data).estimator_.coef_
    np.testing.assert_array_equal(simulated().fit(*convert(*data)).estimator_.coef_, expected)


def test_a_regressor_trains_on_groups_of_a_persisted_frame(client, data):
    frame = pd.DataFrame(data[0], columns=list("abcde")).assign(shop=["x", "y", "z", "z"] * 500)
    frame = dd.from_pandas(frame, 3).persist()
    X, y = frame[list("abcde")], frame.a - frame.c
    model = FGMRegressor(SGDRegressor(eta0=0.05), client=client).fit(X, y, sites=frame.shop)
    assert model.report_.site_rows == {0: 500, 1: 500, 2: 1000}
    assert model.score(X, y) > 0.99


def test_the_client_need_not_be_the_default_one(cluster, data):
    X, y = unknown_chunks(*data)
    with Client(cluster, set_as_default=False) as client:
        model = FGMClassifier(logistic(), client=client)
        assert model.fit(X, y, sites="interleave").score(X, y) > 0.97
        with Client(cluster) as other, pytest.raises(ValueError, match="another Dask client"):
            model.fit(other.persist(da.from_array(data[0])), y)


def test_predictions_compute_nothing_until_asked_but_check_the_columns(data):
    model = simulated().fit(*data)
    broken = dask.delayed(np.load)("no such file")
    assert model.predict_proba(da.from_delayed(broken, (9, 5), float)).shape == (9, 2)
    with pytest.raises(ValueError, match="X has 4 features"):
        model.predict(da.from_delayed(broken, (9, 4), float))


def test_a_failure_is_named_and_leaves_nothing_on_the_cluster(client, data):
    X, y = data
    model = FGMClassifier(client=client)
    with pytest.raises(ValueError, match=r"X and y .* 2000 and 1999 rows") as short:
        model.fit(unknown_chunks(X, y)[0], y[1:])
    with pytest.raises(FileNotFoundError) as unreadable:
        model.fit(da.from_delayed(dask.delayed(np.load)("no such file"), X.shape, float), y)
    doubled = da.from_array(X).map_blocks(lambda block: np.vstack([block, block]))
    with pytest.raises(RunError, match="has 4000 rows, but its array says 2000"):
        model.fit(doubled, y)
    X[1500, 1] = np.inf
    with pytest.raises(RunError, match=r"site \d.*batch.*infinity in column 1") as spoilt:
        model.fit(da.from_array(X, (500, 5)), y)

    async def emptied(dask_scheduler):
        await async_poll_for(lambda: not dask_scheduler.tasks, timeout=20)

    client.run_on_scheduler(emptied)
    del short, unreadable, spoilt  # their tracebacks were alive all along


def test_a_lost_chunk_is_waited_for_if_it_can_be_computed_again(monkeypatch):
    def make():
        if get_worker().name == "survivor":  # ready only once the fetch has begun to wait
            Event("asked").wait()
        return np.arange(3)

    def why_lost(supervisor, key, real=Supervisor.why_lost):
        asked.set()
        return real(supervisor, key)

    asked = threading.Event()
    monkeypatch.setattr(Supervisor, "why_lost", why_lost)
    options = {"host": "127.0.0.1", "dashboard_address": None, "processes": False}
    options |= {"protocol": "tcp", "n_workers": 2, "threads_per_worker": 3}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        doomed, survivor = cluster.workers.values()
        survivor.name = "survivor"
        made = client.submit(make, workers=[doomed.address], allow_other_workers=True)
        scattered = client.scatter(np.arange(4), workers=[doomed.address])
        wait(made)
        key, gone = made.key, scattered.key
        check_cluster(client)
        client.sync(doomed.close)
        fetched = client.submit(lambda: fetch(key))
        assert asked.wait(20)
        Event("asked").set()
        assert fetched.result().tolist() == [0, 1, 2]
        with pytest.raises(RuntimeError, match="was lost, and can't be computed again"):
            client.submit(lambda: fetch(gone)).result()
