import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.linear_model import SGDClassifier, SGDRegressor
from sklearn.tree import DecisionTreeClassifier

from driftsync.workers.models.choose import make_trainer
from driftsync.workers.models.rows import Rows
from driftsync.workers.models.trainer import BatchError

from .driving import begin, fit, flat, table, train_all

both_formats = pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])


class Renamed(SGDClassifier):
    def predict(self, X):
        return super().predict(X)


class Doubling(SGDClassifier):
    def partial_fit(self, X, y, classes=None):
        return super().partial_fit(2 * X, y, classes=classes)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("make", "store", "path"),
    [
        (Renamed, np.asarray, "kernel"),
        (Doubling, np.asarray, "partial_fit"),
        (SGDClassifier, sparse.csr_matrix, "kernel"),
        (Doubling, sparse.coo_array, "partial_fit"),
        (getattr(linear_model, "PassiveAggressiveClassifier", Doubling), np.asarray, "partial_fit"),
    ],
)
def test_every_path_gives_the_model_of_partial_fit_and_says_which_ran(make, store, path):
    X, y = table(3)
    labels = np.array(["a", "b", "c"])
    trainer = pickle.loads(pickle.dumps(make_trainer(make(), labels)))
    state = fit(trainer, (store(X), labels[y]), [0, 25, 25, 60])
    oracle = make(shuffle=False)
    for span in slice(25), slice(25, 60):
        oracle.partial_fit(store(X[span]), labels[y[span]], classes=labels)
    np.testing.assert_allclose(state, flat(oracle))
    assert trainer.path == path


@pytest.mark.parametrize(
    ("model", "classes", "message"),
    [
        (DecisionTreeClassifier(), [0, 1], "DecisionTreeClassifier can't .* SGDClassifier"),
        (SGDClassifier, [0, 1], "rather than its class"),
        (SGDRegressor(average=True), None, "average must be False"),
        (SGDRegressor(early_stopping=True), None, "early_stopping must be False"),
        (SGDRegressor(loss="hinge"), None, "'loss' parameter"),
        (SGDClassifier(alpha=0), [0, 1], "alpha must be > 0"),
        (SGDClassifier(class_weight="balanced"), [0, 1], "class_weight must be a dict"),
        (SGDClassifier(class_weight={"x": 2}), [0, 1], "not in class_weight"),
        (SGDClassifier(), None, "needs classes="),
        (SGDClassifier(), [1, 1], "one class"),
        (SGDClassifier(), [1, np.nan], "NaN"),
        (SGDClassifier().partial_fit([[1]], [0], classes=[0, 1]), [0, 2], "was fitted on"),
    ],
)
def test_what_cannot_be_trained_is_refused(model, classes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make_trainer(model, classes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_the_result_is_a_plain_estimator_that_either_side_can_continue(classes, dtype):
    X, y = table(classes, dtype=dtype)
    model = (SGDClassifier if classes else SGDRegressor)(alpha=0.1, verbose=False, shuffle=True)
    trainer = make_trainer(model, range(classes))
    assert (trainer.fitted, trainer.initial_state()) == (False, None)
    result = trainer.model(fit(trainer, (X, y), [0, 60]), 60)
    assert not hasattr(model, "coef_")
    assert result.get_params() == model.get_params()
    assert b"driftsync" not in pickle.dumps(result)
    assert result.predict(X).shape == (60,)

    again = make_trainer(result)
    assert (again.fitted, again.rows_before) == (True, 60)
    np.testing.assert_array_equal(again.initial_state(), flat(result))
    continued = again.model(fit(again, (X, y), [0, 60]), 60)
    result.set_params(shuffle=False).partial_fit(X, y)
    np.testing.assert_allclose(flat(continued), flat(result), atol=1e-5)
    assert continued.t_ == result.t_


def test_width_and_dtype_alone_give_the_first_state():
    trainer = make_trainer(SGDClassifier(), ["a", "b", "c"])
    data, rows = trainer.prepare(Rows(np.empty((0, 4), np.float32), np.empty(0)))
    state = trainer.initial_state(data)
    assert (rows, state.shape, state.dtype) == (0, (15,), np.float32)


@pytest.mark.parametrize(
    "form",
    [
        lambda X, y: (X.tolist(), y.tolist()),
        lambda X, y: [pd.DataFrame(X), pd.Series(y)],
        lambda X, y: (pd.DataFrame(X).convert_dtypes(), pd.DataFrame(y), [1] * len(y)),
        lambda X, y: (X.astype(int), y.astype(float)),
        lambda X, y: (np.asfortranarray(X), y.astype(object)),
        lambda X, y: Rows(X.astype(">f8"), y.astype(np.uint8)),
        lambda X, y: (X.astype(np.float32), y),
    ],
)
def test_ordinary_forms_of_a_batch_train_alike(form):
    X, y = table(3)
    X = (X * 5).round()
    expected = fit(make_trainer(SGDClassifier(), range(3)), (X, y), [0, 60])
    state = fit(make_trainer(SGDClassifier(), range(3)), form(X, y), [0, 60], state=np.zeros(24))
    np.testing.assert_array_equal(state, expected)


@pytest.mark.parametrize("labels", [["no", "yes"], ["a", "bb", "c"], [False, True], [-5, 3, 40]])
@pytest.mark.parametrize("wrap", [np.array, pd.Series, pd.Categorical])
def test_labels_of_any_kind_are_numbered_in_sorted_order(labels, wrap):
    trainer = make_trainer(SGDClassifier(), labels[::-1])
    data, _ = trainer.prepare((np.ones((len(labels), 1)), wrap(labels)))
    assert data.y.tolist() == list(range(len(labels)))


def test_contiguous_features_are_not_copied():
    X, y = table(0, dtype=np.float32)
    assert make_trainer(SGDRegressor()).prepare((X, y))[0].X is X


@pytest.mark.parametrize(
    ("classes", "batch", "message"),
    [
        ([0, 1], ([[1, 2]], [2]), r"label 2, which isn't in classes \[0, 1\]"),
        ([0, 1, 2], ([[1, 2]], [3]), "label 3"),
        ([0, 1], ([[1, 2]], ["1"]), "label '1'"),
        (["a", "b"], ([[1, 2]], [None]), "label None"),
        ([0, 1], ([[1, 2]], [np.nan]), "y contains NaN"),
        (None, ([[1, 2]], [np.inf]), "y contains infinity"),
        (None, ([[1, 2]], ["high"]), "y must hold numbers"),
        (None, ([[1, 2]], [1], [np.nan]), "sample_weight contains NaN"),
        (None, ([[1, 2]], [1, 2]), "one value for each"),
        (None, ([[1, 2]], None), "no y"),
        (None, ([[1, 2, 3]], [1]), "3 features, but the model has 2"),
        (None, ([1, 2], [1, 2]), r"shape \(rows, features\)"),
        (None, ([[1, 2], [3]], [1, 2]), "rectangular"),
        (None, ([[1, "x"]], [1]), "X must hold numbers"),
        (None, ([[1, 2j]], [1]), "real numbers"),
        (None, (pd.DataFrame({"b": [1], "a": [2]}), [1]), "column 0 of X is 'b'"),
        (None, np.ones((2, 2)), r"must be \(X, y\)"),
    ],
)
def test_a_bad_batch_is_refused_with_its_cause(classes, batch, message):
    trainer = make_trainer(SGDClassifier() if classes else SGDRegressor(), classes)
    trainer.prepare((pd.DataFrame({"a": [], "b": []}), []))
    with pytest.raises(BatchError, match=message):
        trainer.prepare(batch)


@both_formats
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize(("row", "index"), [(59, 0), (14, 2)])
def test_a_non_finite_feature_names_its_minibatch_and_column(store, value, word, row, index):
    X, y = table(2)
    X[row, 3] = value
    trainer = make_trainer(SGDClassifier(), [0, 1])
    with pytest.raises(BatchError, match=f"X contains {word} in column 3") as raised:
        fit(trainer, (store(X), y), [0, 20, 40, 60], np.arange(60)[::-1])
    assert raised.value.index == index


@both_formats
def test_data_of_another_width_than_the_shared_model_is_refused(store):
    X, y = table(0)
    with pytest.raises(BatchError, match="7 features, but the model has 4"):
        fit(make_trainer(SGDRegressor()), (store(X), y), [0, 60], state=np.zeros(5))


@both_formats
def test_a_diverging_model_suggests_scaling(store):
    X, y = table(0, dtype=np.float32)
    with pytest.raises(BatchError, match=r"diverged.*Scale.*smaller learning rate"):
        fit(make_trainer(SGDRegressor()), (store(X * 1e30), y), [0, 60])


@both_formats
def test_weights_that_are_all_zero_teach_nothing(store):
    X, y = table(0)
    trainer = make_trainer(SGDRegressor(penalty=None))
    state = fit(trainer, (store(X), y, np.zeros(60)), [0, 60], state=np.ones(8))
    np.testing.assert_array_equal(state, np.ones(8))


def test_one_model_takes_batches_of_any_precision_and_storage_in_turn():
    X, y = table(2, dtype=np.float32)
    trainer, oracle = make_trainer(SGDClassifier(), [0, 1]), SGDClassifier(shuffle=False)
    begin(trainer, (X, y))
    for store in np.asarray, sparse.csr_array, np.asarray:
        state = train_all(trainer, trainer.prepare((store(X.astype(float)), y))[0], [0, 60])
        oracle.partial_fit(store(X), y, classes=[0, 1])
        trainer = pickle.loads(pickle.dumps(trainer))
    assert state.dtype == np.float32
    np.testing.assert_allclose(state, flat(oracle), rtol=1e-3)
