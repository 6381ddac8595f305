import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline

from driftsync.coordinator import FGMClassifier
from driftsync.coordinator.estimators import training
from driftsync.coordinator.runs.base.checkpoint import CheckpointError, read_checkpoint
from driftsync.coordinator.runs.base.identity import fingerprint

X = np.random.default_rng(0).normal(size=(1200, 4))
y = (X[:, 0] > 0).astype(int)


def fit_partly(model, monkeypatch):
    """As if Ctrl-C came after a few rounds."""

    def start(*arguments, **keywords):
        run = real(*arguments, **keywords)
        next(summary for summary in run.rounds() if summary.round >= 3)
        run.close()
        raise KeyboardInterrupt

    real = training.start_on_shares
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training, "start_on_shares", start)
        model.fit(X, y)
    assert not read_checkpoint(model.checkpoint).finished


def test_a_resumed_fit_ends_where_an_undisturbed_one_does(tmp_path, monkeypatch):
    pipeline = make_pipeline(RBFSampler(n_components=20), SGDClassifier())
    model = FGMClassifier(pipeline, n_sites=3, sync="periodic", passes=2, backend="simulator")
    whole = model.set_params(checkpoint=tmp_path / "whole").fit(X, y).decision_function(X)
    fit_partly(model.set_params(checkpoint=tmp_path / "cut"), monkeypatch)
    model.set_params(resume=True, n_sites=None, random_state=None).fit(X, y)
    np.testing.assert_allclose(model.decision_function(X), whole)
    assert (model.report_.rows, model.report_.sites) == (2400, 3)


def test_other_data_or_parameters_are_named(tmp_path, monkeypatch):
    model = FGMClassifier(SGDClassifier(), backend="simulator", checkpoint=tmp_path, passes=9)
    fit_partly(model, monkeypatch)
    model.set_params(resume=True)
    with pytest.raises(CheckpointError, match=r"the data .* changed"):
        model.fit(X, np.append(y[:-1], 1 - y[-1]))
    with pytest.raises(CheckpointError, match="classes was"):
        model.fit(X, y, classes=[0, 1, 2])
    with pytest.raises(CheckpointError, match=r"alpha was 0\.0001 and is 0\.5"):
        model.set_params(estimator__alpha=0.5).fit(X, y)


def test_a_dask_array_gives_the_same_sites_wherever_its_chunks_lie(tmp_path, client):
    models = []
    for number, workers in enumerate([None, [min(client.nthreads())]]):
        chunks = client.persist(da.from_array(X, chunks=(170, 4), name=False), workers=workers)
        model = FGMClassifier(n_sites=3, sync="once", client=client, workers=workers)
        models.append(model.set_params(checkpoint=tmp_path / str(number)).fit(chunks, y))
    np.testing.assert_allclose(models[0].coef_, models[1].coef_)
    model.set_params(checkpoint=tmp_path / "0", resume=True, n_sites=None).fit(chunks, y)
    assert model.report_.site_rows == {0: 400, 1: 400, 2: 400}
    with pytest.raises(CheckpointError, match="the data"):
        model.fit(chunks + 1, y)


@pytest.mark.parametrize(
    "make", [np.asfortranarray, sparse.csr_array, pd.DataFrame, lambda a: pd.Series(map(str, a))]
)
def test_a_fingerprint_goes_by_the_values(make):
    values = X[:20]
    other = values.copy()
    other[-1, -1] += 1
    assert fingerprint(make(values)) == fingerprint(make(values.copy())) != fingerprint(make(other))
