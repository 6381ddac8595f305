"""What a release pickled still loads, and behaves as it did. The files name private modules."""

import pickle

import numpy as np
import pytest

from tests.release import RELEASES
from tests.release.formats import assert_close, expected, plain
from tests.release.pickles import ESTIMATORS, LOADERS, SAMPLES

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")

FILES = [
    path
    for folder in RELEASES
    for path in sorted(folder.glob("pickles/*"))
    if path.suffix in LOADERS
]
FITTED = [path for path in FILES if path.stem.removeprefix("estimator_") in ESTIMATORS]


def label(path):
    return f"{path.parent.parent.name}-{path.name}"


def load(path):
    return LOADERS[path.suffix](path)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the recorder writes its videos here


@pytest.mark.parametrize("path", FILES, ids=label)
def test_a_pickle_answers_as_it_did(path):
    assert_close(plain(SAMPLES[path.stem].ask(load(path))), expected(path))


@pytest.mark.parametrize("path", FITTED, ids=label)
def test_an_estimator_trains_on_and_can_be_pickled_again(path):
    _, X, y = ESTIMATORS[path.stem.removeprefix("estimator_")]
    model = load(path).set_params(backend="simulator")
    output = next(m for m in ("decision_function", "predict_proba", "predict") if hasattr(model, m))
    before = getattr(model, output)(X)
    after = getattr(model.partial_fit(X[:64], y[:64]), output)(X)
    assert model.report_.rows == 64
    assert not np.array_equal(before, after)
    assert np.array_equal(getattr(pickle.loads(pickle.dumps(model)), output)(X), after)
