import copy
import itertools
import math
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import Perceptron, SGDClassifier, SGDRegressor
from sklearn.metrics import log_loss

from driftsync.workers.models.choose import make_trainer
from driftsync.workers.models.rows import Block
from driftsync.workers.models.sgd import exp_as_fraction

from .driving import begin, fit, flat, table, train_all

seeded = settings(max_examples=12, derandomize=True, deadline=None, database=None)
MODELS = [
    *(SGDClassifier(loss=loss) for loss in SGDClassifier.loss_functions),
    *(SGDRegressor(loss=loss) for loss in SGDRegressor.loss_functions),
    Perceptron(),
]


def by_partial_fit(estimator, minibatches, classes):
    estimator = copy.deepcopy(estimator).set_params(shuffle=False)
    options = {"classes": np.arange(classes)} if classes else {}
    for X, y, weight in minibatches:
        estimator.partial_fit(X, y, sample_weight=weight, **options)
    return flat(estimator)


def varied(model, penalty, random):
    """The model with random settings, its classes, a dtype, and weights and an order of 48 rows."""

    def pick(*choices):
        return choices[random.integers(len(choices))]

    classes = 0 if isinstance(model, SGDRegressor) else pick(2, 2, 3, 5)
    wanted = {
        "penalty": penalty,
        "alpha": pick(0.3, 0.02),
        "l1_ratio": pick(0.15, 0.8),
        "eta0": pick(0.01, 0.1),
        "power_t": pick(0.25, 0.5),
        "epsilon": pick(0.1, 0.6),
        "fit_intercept": pick(True, False),
        "learning_rate": pick("constant", "optimal", "invscaling", "adaptive"),
        "class_weight": pick(None, {0: 0.5, 1: 1.5}),
    }
    if wanted["learning_rate"] == "optimal":
        wanted["alpha"] = 2.0  # a smaller one starts at a rate so high that rounding errors grow
    model = copy.deepcopy(model).set_params(
        **{k: wanted[k] for k in model.get_params() & wanted.keys()}
    )
    dtype = pick(np.float32, np.float64)
    weight = random.uniform(0.1, 1.5, 48) * (np.arange(48) % 7 > 0)
    if model.loss != "perceptron":  # whose equal steps cancel, leaving rounding to break the tie
        weight = pick(None, weight)
    order = pick(None, random.permutation(48))
    return model, classes, dtype, weight, order


@pytest.mark.parametrize("penalty", [None, "l2", "l1", "elasticnet"])
@pytest.mark.parametrize("model", MODELS, ids=lambda m: f"{type(m).__name__}-{m.loss}")
@seeded
@given(seed=st.integers(0, 2**32))
def test_the_kernel_does_what_partial_fit_does(model, penalty, seed):
    random = np.random.default_rng(seed)
    model, classes, dtype, weight, order = varied(model, penalty, random)
    X, y = table(classes, 48, random.choice([1, 7, 33, 100]), dtype, seed)
    bounds = [0, 0, 16, 16, 25, 48, 48]

    trainer = make_trainer(model, range(classes))
    state = fit(trainer, (X, y, weight), bounds, order)

    rows = np.arange(48) if order is None else order
    spans = [rows[a:b] for a, b in itertools.pairwise(bounds) if b > a]
    expected = by_partial_fit(
        model, [(X[s], y[s], None if weight is None else weight[s]) for s in spans], classes
    )
    assert (trainer.path, state.dtype) == ("kernel", dtype)
    tolerance = 1e-4 if dtype == np.float32 else 1e-10
    np.testing.assert_allclose(state, expected, rtol=tolerance, atol=tolerance / 10)


@pytest.mark.parametrize(
    "model",
    [
        SGDClassifier(),
        SGDClassifier(loss="log_loss"),
        SGDClassifier(alpha=1e-12, loss="modified_huber"),
        SGDClassifier(alpha=50, learning_rate="constant", eta0=0.1),  # each step zeroes the weights
        SGDClassifier(alpha=5, learning_rate="constant", eta0=0.1),  # their scale underflows
    ],
    ids=repr,
)
def test_the_kernel_matches_at_extreme_rates(model):
    X, y = table(3, rows=2000)
    state = fit(make_trainer(model, range(3)), (X, y), [0, 2000])
    np.testing.assert_allclose(state, by_partial_fit(model, [(X, y, None)], 3), rtol=1e-6)


def cube(drift, estimate, radius):
    return float(np.abs(drift**3).sum()) - radius**3


class Plain(SGDClassifier):
    def partial_fit(self, X, y, **options):
        return super().partial_fit(X, y, **options)


class PlainRegressor(SGDRegressor):
    def partial_fit(self, X, y, **options):
        return super().partial_fit(X, y, **options)


@pytest.mark.parametrize("function", ["ball", "variance", "norm", cube])
@pytest.mark.parametrize(("kind", "path"), [(SGDClassifier, "kernel"), (Plain, "partial_fit")])
def test_training_is_corrected_and_stops_once_phi_reaches_the_limit(function, kind, path):
    X, y = table(3)
    random = np.random.default_rng(1)
    start, correction = random.normal(size=24) / 10, random.normal(size=24) / 100
    bounds = np.array([0, 10, 10, 20, 30, 40, 50, 60])
    model = kind(loss="log_loss", learning_rate="constant", eta0=0.05)
    trainer = make_trainer(model, range(3))
    data, zone = begin(trainer, (X, y), state=start, function=function, correction=correction)

    states = [start]
    for a, b in itertools.pairwise(bounds):
        state = states[-1]
        if b > a:
            state = by_partial_fit(trainer.model(state, 0), [(X[a:b], y[a:b], None)], 3)
        states.append(state + correction)
    phis = [zone.phi(state - start) for state in states]
    limit = (phis[4] + phis[5]) / 2
    assert max(phis[:5]) < limit < phis[5]

    done, phi = 0, -math.inf
    while phi < limit:
        steps, phi, *_ = trainer.train(Block(data, bounds), done, 7, limit)
        done += steps
    assert (done, phi, trainer.path) == (5, pytest.approx(phis[5]), path)
    np.testing.assert_allclose(trainer.get_state(), states[5])
    np.testing.assert_array_equal(zone.estimate, states[0])


@pytest.mark.parametrize("schedule", ["optimal", "invscaling"])
def test_the_schedule_counts_the_rows_of_all_sites(schedule):
    X, y = table(0, rows=12)
    model = SGDRegressor(learning_rate=schedule, alpha=0.1, shuffle=False).partial_fit(X, y)
    plain = PlainRegressor(**model.get_params()).partial_fit(X, y)
    in_kernel, from_python = make_trainer(model), make_trainer(plain)
    state = fit(in_kernel, (X, y), [0, 5, 12], rows=100, sites=4)
    of_sparse = fit(in_kernel, (sparse.csr_matrix(X), y), [0, 5, 12], rows=100, sites=4)
    # The fallback moves the schedule once a minibatch, so it agrees on minibatches of one row.
    model_of_sparse = copy.deepcopy(model)
    slow = fit(from_python, (X, y), range(13), rows=100, sites=4)
    for row in range(12):
        model.t_ = model_of_sparse.t_ = 13.0 + 100 + 4 * row
        model.partial_fit(X[row : row + 1], y[row : row + 1])
        model_of_sparse.partial_fit(sparse.csr_matrix(X[row : row + 1]), y[row : row + 1])
    np.testing.assert_allclose(state, flat(model))
    np.testing.assert_allclose(slow, flat(model))
    np.testing.assert_allclose(of_sparse, flat(model_of_sparse))


@pytest.mark.parametrize("weighted", [False, True])
def test_the_loss_is_taken_before_each_row_is_trained_on(weighted):
    X, y = table(2, rows=20)
    weight = np.linspace(0.5, 2, 20) if weighted else np.ones(20)
    model = SGDClassifier(loss="log_loss", learning_rate="constant", eta0=0.5).partial_fit(
        X, y, classes=[0, 1]
    )
    trainer = make_trainer(model)
    data, _ = begin(trainer, (X, y, weight if weighted else None))
    trained = trainer.train(Block(data, np.array([0, 8, 20])), 0, 2, math.inf)
    served = []
    for row in np.arange(20)[:, None]:
        served.append(model.predict_proba(X[row])[0])
        model.partial_fit(X[row], y[row], sample_weight=weight[row])
    assert trained.loss == pytest.approx(log_loss(y, served, sample_weight=weight, normalize=False))
    assert trained.loss_weight == pytest.approx(weight.sum())


def test_a_call_is_bounded_and_how_calls_are_cut_changes_no_bit():
    X, y = table(2, rows=60_000, width=50, dtype=np.float32)
    bounds = np.arange(0, 60_001, 30)
    trainer = make_trainer(SGDClassifier(loss="log_loss"), [0, 1])
    data, _ = begin(trainer, (X, y))
    block = Block(data, bounds)
    assert 1 < trainer.train(block, 0, len(block), math.inf).steps < len(block)
    whole = fit(trainer, (X, y), bounds)
    begin(trainer, (X, y))
    for start in range(0, len(block), 4):
        assert trainer.train(block, start, start + 4, math.inf).steps == 4
    np.testing.assert_array_equal(trainer.get_state(), whole)


def test_all_forms_of_data_share_one_compiled_kernel_per_dtype():
    from driftsync.workers.models.kernel import kernel_for

    X, y = table(2)
    X.flags.writeable = False
    trainer = make_trainer(SGDClassifier(), [0, 1])
    data, _ = begin(trainer, (X, y, np.ones(60)))
    assert train_all(trainer, data[::2], [0, 30], np.arange(30)[::-1]).any()
    assert len(kernel_for(X.dtype).signatures) == 1


def test_the_kernel_works_with_nowhere_to_cache_it(tmp_path):
    (tmp_path / "file").touch()
    environment = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_OPT": "0",  # it compiles sooner
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
    }
    code = (
        "import numpy; from driftsync.workers.models.kernel import kernel_for\n"
        "assert kernel_for(numpy.dtype('f4')).stats.cache_path is None"
    )
    subprocess.run([sys.executable, "-c", code], env=os.environ | environment, check=True)


def test_the_kernels_exp_is_as_exact_as_its_argument():
    for x in -np.geomspace(1e-9, 700, 2000):
        above, below = exp_as_fraction(x)
        assert above / below == pytest.approx(math.exp(x), rel=2e-15 * max(1, -x), abs=0)
    assert [exp_as_fraction(x)[0] for x in (-709.0, -1e300, -math.inf)] == [0, 0, 0]
