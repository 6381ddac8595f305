from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.cluster import MiniBatchKMeans

from driftsync.coordinator import start_run
from driftsync.workers.models.choose import make_trainer
from driftsync.workers.models.trainer import BatchError

CENTRES = np.array([[-6.0, 0.0], [6.0, 0.0], [0.0, 9.0]])


def blobs(seed, rows=32, batches=30):
    random = np.random.default_rng(seed)
    shape = (batches, rows)
    return list(CENTRES[random.integers(3, size=shape)] + random.normal(size=(*shape, 2)))


def worst_miss(model):
    return model.transform(CENTRES).min(axis=1).max()


@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        np.ndarray.tolist,
        sparse.csr_array,
        pd.DataFrame,
        lambda X: (X,),
        lambda X: (X, None, np.full(len(X), 2)),
    ],
)
def test_one_site_trains_as_partial_fit_does_and_reports_the_inertia_before(form):
    batches, init = blobs(0, batches=6), np.array([[-1.0, 0], [1, 0], [500, 500]])
    model = MiniBatchKMeans(3, init=init)
    run = start_run(model, [lambda: map(form, batches)], backend="simulator", sync="periodic")
    result, oracle = run.result(), MiniBatchKMeans(3, init=init, reassignment_ratio=0)
    centres, inertias = init, []
    for X in batches:
        inertias.append(((X[:, None] - centres) ** 2).sum(axis=2).min(axis=1).mean())
        centres = oracle.partial_fit(X).cluster_centers_
    np.testing.assert_allclose(result.cluster_centers_, centres)
    losses = [summary.loss for summary in run.report.history if summary.loss is not None]
    np.testing.assert_allclose(losses, inertias, rtol=1e-5)
    assert result.reassignment_ratio == model.reassignment_ratio
    assert result.partial_fit(batches[0]).predict(CENTRES).shape == (3,)


def test_sites_on_a_cluster_find_the_clusters_from_one_start(client):
    sources = [partial(list, blobs(seed)) for seed in range(3)]
    assert worst_miss(start_run(MiniBatchKMeans(3), sources, client=client).result()) < 0.5


@pytest.mark.parametrize("rows", [1, 2])
def test_a_first_batch_with_fewer_rows_than_clusters_still_puts_every_centre_to_use(rows):
    sources = [partial(list, blobs(seed, rows, 1) + blobs(seed)) for seed in range(2)]
    model = start_run(MiniBatchKMeans(3), sources, backend="simulator").result()
    assert len(set(model.predict(np.concatenate(blobs(9))))) == 3


def test_a_fitted_model_goes_on_where_it_was():
    first, second = blobs(0, batches=2)
    model = MiniBatchKMeans(3, reassignment_ratio=0, random_state=0).partial_fit(first)
    result = start_run(model, [lambda: [second]], backend="simulator").result()
    np.testing.assert_allclose(result.cluster_centers_, model.partial_fit(second).cluster_centers_)
    assert not make_trainer(model).gradient


@pytest.mark.parametrize(
    ("init", "X", "message"),
    [
        ("random", np.empty((0, 2)), "first batch, which has no rows"),
        ("random", [[1, np.nan]], "X contains NaN"),
        (np.ones((3, 5)), np.ones((4, 2)), r"init must have the shape \(3, 2\)"),
    ],
)
def test_a_start_that_cannot_be_made_names_its_cause(init, X, message):
    trainer = make_trainer(MiniBatchKMeans(3, init=init))
    with pytest.raises(BatchError, match=message):
        trainer.initial_state(trainer.prepare(X)[0])
