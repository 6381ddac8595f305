import math
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

from driftsync.workers.models.choose import make_trainer
from driftsync.workers.models.rows import Block, Rows
from driftsync.workers.models.trainer import BatchError

from .driving import begin, fit


class Summing:
    """Keeps whatever array it is given, and changes it in place."""

    def __init__(self, state=None):
        self.state = np.zeros(2) if state is None else state

    def get_state(self):
        return self.state

    def set_state(self, state):
        self.state = state

    def learn(self, batch):
        self.state += np.sum(batch[0], axis=0)
        return np.float32(0.5)


def test_a_learner_is_trained_corrected_and_measured():
    trainer = make_trainer(Summing())
    data, zone = begin(trainer, ([[1, 1], [1, 2]],), correction=np.array([1.0, 1.0]))
    trained = trainer.train(Block(data, np.array([0, 2])), 0, 1, 0.0)
    assert trained == (1, pytest.approx(5 - zone.radius), 1.0, 2, False, None)
    assert (trainer.path, trainer.get_state().tolist()) == ("learn", [3, 4])


def test_an_empty_batch_gets_only_the_correction():
    state = fit(make_trainer(Summing()), (None,), [0, 0], correction=np.array([1.0, 2.0]))
    assert state.tolist() == [1, 2]


def test_rows_reach_a_learner_as_tuples():
    rows = Rows(np.ones((4, 2)), np.zeros(4))
    assert fit(make_trainer(Summing()), rows, [0, 1, 3]).tolist() == [3, 3]


def test_a_learner_shares_no_array_with_anyone():
    learner, start = Summing(), np.zeros(2)
    trainer = make_trainer(learner)
    fit(trainer, ([[1, 1]],), [0, 1], state=start)
    model = trainer.model(start, 1)
    model.learn(([[5, 5]],))
    assert not (start.any() or learner.state.any())
    assert (trainer.get_state().tolist(), model.state.tolist()) == ([1, 1], [5, 5])


@pytest.mark.parametrize(
    ("batch", "rows"),
    [
        ((np.ones((5, 2)), None), 5),
        ((sparse.eye(4), None), 4),
        ((1.0, 2.0, 3.0), 3),
        (["a", "b"], 2),
        (np.array(1.0), 1),
        (object(), 1),
    ],
)
def test_batches_are_counted_and_left_alone(batch, rows):
    data, counted = make_trainer(Summing()).prepare(batch)
    assert data is batch
    assert counted == rows


def test_only_booleans_set_fitted_and_gradient():
    learner = Summing()
    learner.gradient = np.zeros(2)
    assert (make_trainer(learner).fitted, make_trainer(learner).gradient) == (False, True)
    learner.fitted, learner.gradient = True, False
    assert (make_trainer(learner).fitted, make_trainer(learner).gradient) == (True, False)


@pytest.mark.parametrize(
    "state", [[0.0], np.zeros((2, 2)), np.zeros(2, int), np.zeros(0), np.array([math.nan])]
)
def test_a_state_that_is_not_a_flat_finite_float_vector_is_refused(state):
    with pytest.raises((TypeError, ValueError), match=r"Summing\.get_state\(\)"):
        make_trainer(Summing(state))


def test_a_state_that_changes_length_or_diverges_is_an_error():
    class Growing(Summing):
        def learn(self, batch):
            self.state = np.zeros(3)

    with pytest.raises(ValueError, match="went from 2 to 3"):
        fit(make_trainer(Growing()), "batch", [0, 5])
    with pytest.raises(BatchError, match="diverged"):
        fit(make_trainer(Summing()), ([[math.inf, 0]],), [0, 1])


def test_a_learner_needs_neither_numba_nor_scikit_learn():
    code = """
import sys, numpy
from driftsync.workers.models.choose import make_trainer
class Mine:
    get_state = set_state = learn = lambda *_: numpy.zeros(1)
make_trainer(Mine())
assert not {"numba", "sklearn"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
