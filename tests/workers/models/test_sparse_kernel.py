import itertools
import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import SGDClassifier, SGDRegressor

from driftsync.workers.models.choose import make_trainer
from driftsync.workers.models.rows import Block, Rows
from driftsync.workers.models.trainer import BatchError

from .driving import begin, fit, table, train_all
from .test_kernel import MODELS, by_partial_fit, cube, seeded, varied


def scattered(classes, rows=48, width=30, dtype=np.float64, seed=0, index=np.int32):
    """Rows of 0 to 8 entries, whose columns are unsorted and may repeat."""
    random = np.random.default_rng(seed)
    starts = np.cumsum([0, 0, *random.integers(9, size=rows - 1)])
    values = (random.normal(size=starts[-1]) / 3).astype(dtype)
    X = sparse.csr_array((values, random.integers(width, size=starts[-1]), starts), (rows, width))
    X.indices, X.indptr = X.indices.astype(index), X.indptr.astype(index)
    return X, table(classes, rows, seed=seed)[1]


def step(trainer, state, batch, classes):
    if not batch[0].shape[0]:
        return state
    return by_partial_fit(trainer.model(state, 0), [(*batch, None)], classes)


@pytest.mark.parametrize("penalty", [None, "l2", "l1", "elasticnet"])
@pytest.mark.parametrize("model", MODELS, ids=lambda m: f"{type(m).__name__}-{m.loss}")
@seeded
@given(seed=st.integers(0, 2**32))
def test_the_sparse_kernel_does_what_partial_fit_does(model, penalty, seed):
    random = np.random.default_rng(seed)
    model, classes, dtype, weight, order = varied(model, penalty, random)
    width, index = random.choice([3, 30, 1000]), [np.int32, np.int64][seed % 2]
    bounds = [0, 0, 16, 16, 25, 48, 48]

    trainer = make_trainer(model, range(classes))
    X, y = scattered(classes, 48, width, dtype, seed, index)
    state = fit(trainer, (X, y, weight), bounds, order)

    X, y = scattered(classes, 48, width, dtype, seed)
    rows = np.arange(48) if order is None else order
    spans = [rows[a:b] for a, b in itertools.pairwise(bounds) if b > a]
    expected = by_partial_fit(
        model, [(X[s], y[s], None if weight is None else weight[s]) for s in spans], classes
    )
    assert (trainer.path, state.dtype) == ("kernel", dtype)
    tolerance = 1e-4 if dtype == np.float32 else 1e-10
    np.testing.assert_allclose(state, expected, rtol=tolerance, atol=tolerance / 10)


@pytest.mark.parametrize("function", ["ball", "variance", "norm", cube])
@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 0.1},
        {"alpha": 0.1, "penalty": "elasticnet", "l1_ratio": 0.5},
        {"alpha": 8},  # the scale underflows
        {"alpha": 50},  # each step zeroes the weights
    ],
    ids=str,
)
@pytest.mark.parametrize("mixed", [False, True])
def test_phi_and_the_correction_follow_the_plain_formulas(function, options, mixed):
    X, y = scattered(3, rows=120, width=20)
    random = np.random.default_rng(1)
    model = SGDClassifier(loss="log_loss", learning_rate="constant", eta0=0.1, **options)
    trainer = make_trainer(model, range(3))
    for _ in range(2):
        estimate, correction = random.normal(size=63) / 3, random.normal(size=63) / 100
        _, zone = begin(trainer, (X, y), state=estimate, function=function)
        state = estimate + random.normal(size=63) / 50  # a drift kept from an earlier round
        trainer.begin_round(zone, state.copy(), correction, 0, 1)
        for turn, (a, b) in enumerate(itertools.pairwise([0, 0, 1, 10, 10, *range(20, 121, 10)])):
            batch = X[a:b].toarray() if mixed and turn % 3 == 2 else X[a:b], y[a:b]
            data, rows = trainer.prepare(batch)
            trained = trainer.train(Block(data, np.array([0, rows])), 0, 1, 1e9)
            state = step(trainer, state, batch, 3) + correction
            assert trained.phi == pytest.approx(zone.phi(state - estimate), abs=1e-9)
            if turn % 4 == 3:
                np.testing.assert_allclose(trainer.get_state(), state, atol=1e-10)
                trainer = pickle.loads(pickle.dumps(trainer))
        np.testing.assert_allclose(trainer.get_state(), state, atol=1e-10)


def test_a_small_drift_from_a_long_estimate_keeps_its_digits_in_float32():
    X, y = scattered(2, rows=20_000, width=5000, dtype=np.float32)
    random = np.random.default_rng(2)
    estimate = (random.normal(size=5001) * 100).astype(np.float32)
    correction = (random.normal(size=5001) / 1e4).astype(np.float32)
    model = SGDClassifier(learning_rate="constant", eta0=0.01, alpha=1e-6)
    trainer = make_trainer(model, [0, 1])
    data, zone = begin(trainer, (X, y), state=estimate, correction=correction)
    block, done = Block(data, np.arange(0, 20_001, 10)), 0
    while done < len(block):
        steps, phi, *_ = trainer.train(block, done, len(block), 1e9)
        done += steps
    drift = np.linalg.norm(trainer.get_state() - estimate)
    assert drift < zone.length / 100
    assert phi + zone.radius == pytest.approx(drift, rel=1e-4)


def test_training_stops_at_the_limit_and_neither_cuts_nor_reads_change_a_bit():
    X, y = scattered(2, rows=600, dtype=np.float32)
    bounds, correction = np.arange(0, 601, 10), np.full(31, 0.01, np.float32)
    trainer = make_trainer(SGDClassifier(learning_rate="constant", eta0=0.01), [0, 1])
    whole = fit(trainer, (X, y), bounds, correction=correction)
    block = Block(begin(trainer, (X, y), correction=correction)[0], bounds)
    phis = []
    for start in range(60):
        phis.append(trainer.train(block, start, start + 1, 1e9).phi)
        state = trainer.get_state().copy()
    np.testing.assert_array_equal(state, whole)
    begin(trainer, (X, y), correction=correction)
    assert trainer.train(block, 0, 60, phis[20])[:2] == (21, phis[20])


def test_the_loss_is_that_of_the_same_rows_made_dense():
    X, y = scattered(3)
    model, results = SGDClassifier(loss="log_loss", alpha=1, fit_intercept=False), []
    for features in X, X.toarray():
        trainer = make_trainer(model, range(3))
        data, _ = begin(trainer, (features, y, np.linspace(0.5, 2, 48)))
        results.append(trainer.train(Block(data, np.array([0, 8, 48])), 0, 2, 1e9))
    assert results[0] == pytest.approx(results[1])


def test_l1_leaves_exact_zeros():
    X, y = scattered(2)
    model = SGDClassifier(penalty="l1", alpha=0.3, learning_rate="constant", eta0=0.1)
    zeros = by_partial_fit(model, [(X, y, None)], 2) == 0
    assert zeros.any()
    np.testing.assert_array_equal(fit(make_trainer(model, [0, 1]), (X, y), [0, 48]) == 0, zeros)


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize("dtype", [np.float64, np.int64])
@pytest.mark.parametrize(
    ("array", "place", "value", "message"),
    [
        ("indices", 5, 48, "the index 48, outside"),
        ("indices", 5, -1, "the index -1, outside"),
        ("indptr", 0, -1, "indptr must be"),
        ("indptr", 5, 10**9, "indptr must be"),
        ("indptr", -1, 10**9, "indptr must be"),
    ],
)
def test_a_malformed_matrix_is_refused(form, dtype, array, place, value, message):
    X, y = scattered(0)
    X = form(X).astype(dtype)
    getattr(X, array)[place] = value
    for batch in (X, y), Rows(X, y):
        with pytest.raises(BatchError, match=message):
            make_trainer(SGDRegressor()).prepare(batch)


@pytest.mark.parametrize(("value", "name"), [(math.nan, "NaN"), (math.inf, "infinity")])
def test_a_value_that_is_not_finite_is_named_with_its_minibatch(value, name):
    X, y = scattered(0)
    X.data[X.indptr[30]] = value
    column = X.indices[X.indptr[30]]
    with pytest.raises(BatchError, match=f"{name} in column {column}") as caught:
        fit(make_trainer(SGDRegressor()), (X, y), [0, 10, 20, 48])
    assert caught.value.index == 2


def test_divergence_is_reported():
    X, y = scattered(0, dtype=np.float32)
    trainer = make_trainer(SGDRegressor(learning_rate="constant", eta0=1e30, penalty=None))
    data, _ = begin(trainer, (X * 1e10, y))
    with pytest.raises(BatchError, match="diverged"):
        train_all(trainer, data, [0, 48])
