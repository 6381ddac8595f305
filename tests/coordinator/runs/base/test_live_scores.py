"""Test-then-train scores."""

import asyncio
import copy
import json
from functools import partial

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn import metrics as sk
from sklearn.cluster import MiniBatchKMeans
from sklearn.linear_model import SGDClassifier, SGDRegressor
from sklearn.neural_network import MLPClassifier

from driftsync.coordinator import RunError, TableClassifier, TableRegressor, start_run
from driftsync.coordinator.runs import read_summary
from driftsync.protocol.rules import Rules
from driftsync.workers import TorchLearner
from driftsync.workers.models import Block, Predictions
from driftsync.workers.models.choose import make_trainer
from tests.clusters import eventually
from tests.learners import Vector, Walker
from tests.streams import finished, logistic, rows, source_of, streams

pytestmark = pytest.mark.filterwarnings("ignore:.*lasted about one minibatch")
ALONE = {"n_sites": 1, "backend": "simulator", "alarms": False, "adapt": False}


def one_minibatch_at_a_time(model, X, y, method, **keywords):
    """What the run's own model says of each minibatch, just before it is fed."""
    run, outputs = start_run(model, **ALONE, **keywords), []
    for at in range(0, len(y), 32):
        outputs.append(getattr(run.model(), method)(X[at : at + 32]))
        run.feed(X[at : at + 32], y[at : at + 32])
        run.sync()
    return np.concatenate(outputs)


def feed(run, X, y, whole):
    """The table model draws its folds from a batch, so only the same batches train it alike."""
    for batch in [(X, y)] if whole else source_of(X, y)():
        run.feed(*batch)
        run.sync()


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("kind", ["dense", "sparse", "mlp", "table"])
def test_each_minibatch_is_scored_by_the_model_from_just_before_it(kind, n_classes):
    X, y = rows(0, 704)
    y = np.array(["a", "b", "c"])[y + (X[:, 2] > 1) * (n_classes - 2)]
    X = sparse.csr_matrix(X) if kind == "sparse" else X
    mlp = MLPClassifier(8, random_state=0, max_iter=1, warm_start=True)
    model = {"mlp": mlp, "table": TableClassifier()}.get(kind) or logistic()
    fit = model.fit if kind == "table" else model.partial_fit
    fit(X[:64], y[:64], classes=np.unique(y))
    X, y = X[64:], y[64:]
    chances = one_minibatch_at_a_time(model, X, y, "predict_proba")

    run = start_run(model, metrics=["accuracy", "neg_log_loss"], **ALONE)
    feed(run, X, y, whole=kind != "table")
    assert run.report.scores.overall == pytest.approx(
        {
            "accuracy": (model.classes_[chances.argmax(axis=1)] == y).mean(),
            "neg_log_loss": -sk.log_loss(y, chances),
        },
        rel=1e-4,
    )


@pytest.mark.parametrize("model", [SGDRegressor(), TableRegressor()], ids=["sgd", "table"])
def test_a_regression_is_scored_in_the_targets_own_units(model):
    X = rows(0, 400)[0]
    y = 50 + 20 * X[:, 0] * X[:, 1]
    model.fit(X[:80], y[:80])
    expected = one_minibatch_at_a_time(model, X[80:], y[80:], "predict")
    run = start_run(model, metrics="neg_mean_absolute_error", **ALONE)
    feed(run, X[80:], y[80:], whole=False)
    (found,) = run.report.scores.overall.values()
    assert found == pytest.approx(-np.abs(expected - y[80:]).mean(), rel=1e-4)


@pytest.mark.parametrize("kind", ["dense", "sparse", "table"])
def test_a_kernel_scores_shuffled_minibatches_alike_in_one_call_or_in_many(kind):
    X, y = rows(0, 300)
    model = TableClassifier().fit(X, y) if kind == "table" else logistic().fit(X, y)
    trainer = model._trainer(None, None, True) if kind == "table" else make_trainer(model)
    data, _ = trainer.prepare((sparse.csr_matrix(X) if kind == "sparse" else X, y))
    block = Block(data, np.array([0, 7, 7, 100, 300]), np.random.default_rng(0).permutation(300))
    start, trainer.tests_first, found = trainer.initial_state(), True, []
    for calls in [(1, 4)], [(1, 3), (3, 4)]:
        trainer.begin_round(Rules().zone(start, trainer.weights), start.copy(), None, 0, 1)
        frozen = trainer.freeze()
        found.append(
            Predictions.join([trainer.train(block, *c, np.inf).predictions for c in calls])
        )
    np.testing.assert_array_equal(found[0].y, y[block.order[7:]])
    np.testing.assert_allclose(found[0].outputs, found[1].outputs, atol=1e-5)
    losses = -np.log(model.predict_proba(X)[np.arange(300), y])[block.order[7:]]
    np.testing.assert_allclose(frozen(block, 1, 4), losses, atol=1e-5)
    np.testing.assert_allclose(found[0].losses(True)[:93], losses[:93], atol=1e-5)


class Parrot(Vector):
    """Predicts the first column whatever it has learnt, so its scores are known beforehand."""

    def __init__(self):
        super().__init__(1)

    def learn(self, batch):
        self.state = self.state + 1

    def decision_function(self, X):
        return X[:, 0]


def right(X, y):
    return (X[:, 0] > 0) == y


def test_recent_and_overall_scores_are_those_of_their_rows_at_each_site_and_merged(where):
    data = [rows(site, 6000, change_at=3000 + 2400 * site) for site in range(2)]
    settings = {"sync": "periodic", "period": 5, "metrics": ["accuracy", "roc_auc"]}
    run = finished(Parrot(), [source_of(*one) for one in data], **where, **settings)
    for summary in run.report.history:
        scores, every, latest = summary.scores, [], []
        for site, own in scores.sites.items():
            hits = right(*data[site])[: own.rows]
            every, latest = [*every, *hits], [*latest, *hits[-own.recent_rows :]]
            assert own.overall["accuracy"] == pytest.approx(hits.mean())
            assert own.recent["accuracy"] == pytest.approx(hits[-own.recent_rows :].mean())
            assert min(1000, own.rows) <= own.recent_rows < 1700
        assert (scores.rows, scores.recent_rows) == (summary.rows, len(latest))
        assert scores.overall["accuracy"] == pytest.approx(np.mean(every))
        assert scores.recent["accuracy"] == pytest.approx(np.mean(latest))
        assert read_summary(json.loads(json.dumps(summary.as_dict()))) == summary
    X, y = map(np.concatenate, zip(*data, strict=True))
    assert scores.overall["roc_auc"] == pytest.approx(sk.roc_auc_score(y, X[:, 0]), abs=1e-4)
    assert run.progress.scores == run.report.scores == scores


def test_a_site_that_has_long_been_silent_is_no_part_of_the_recent_scores():
    X, y = rows(0, 6000)
    sources = [source_of(X[:500], 1 - y[:500]), source_of(X, y)]
    scores = finished(Parrot(), sources, metrics="accuracy").report.scores
    assert scores.sites[0].recent["accuracy"] < 0.2
    assert scores.recent == scores.sites[1].recent


def test_only_a_rows_first_visit_is_scored_and_not_one_of_no_weight():
    X, y = rows(0, 320)
    weights = np.arange(320) % 4

    def source():
        yield X, y, weights

    report = finished(logistic(), [source], metrics="accuracy", passes=3).report
    assert (report.rows, report.scores.rows) == (960, 240)


def test_a_table_model_that_is_fitted_by_the_run_has_not_learnt_the_rows_that_test_it():
    X, y = rows(0, 1500)[0], np.random.default_rng(1).integers(2, size=1500)
    scores = finished(TableClassifier(), [source_of(X, y)], metrics="roc_auc").report.scores
    assert scores.rows == 1500 and scores.overall["roc_auc"] == pytest.approx(0.5, abs=0.04)


def test_a_torch_module_is_scored_by_its_logits_and_learns_as_without_scores():
    module = torch.nn.Sequential(torch.nn.Linear(6, 2), torch.nn.BatchNorm1d(2))
    learner = TorchLearner(module, torch.nn.CrossEntropyLoss(), partial(torch.optim.SGD, lr=0.1))
    X, y = rows(0, 640)
    oracle, hits = copy.deepcopy(learner), []
    for batch in source_of(X, y)():
        hits += list(oracle.predict(batch[0]).argmax(axis=1) == batch[1])
        oracle.learn(batch)
    run = finished(learner, [source_of(X, y)], metrics="accuracy")
    assert run.report.scores.overall["accuracy"] == pytest.approx(np.mean(hits))
    np.testing.assert_allclose(run.state(), oracle.get_state(), atol=1e-5)
    assert (run.live_model().predict(X).argmax(axis=1) == y).mean() > 0.85


def test_a_quiet_stream_with_no_rounds_still_reports(client):
    X, y = rows(0, 200)
    keywords = {"classes": [0, 1], "n_sites": 2, "sync": "once", "metrics": "accuracy"}
    with start_run(Parrot(), client=client, **keywords) as run:
        run.feed(X, y)
        eventually(lambda: run.progress.scores and run.progress.scores.rows == 200)
        assert run.progress.rounds == 0
        assert run.progress.scores.overall["accuracy"] == pytest.approx(right(X, y).mean())
        run.sync()
        assert run.report.scores.rows == 200


@pytest.mark.parametrize(("metric", "rows_scored"), [("f1", 1280), ("roc_auc", 640)])
def test_a_resumed_run_goes_on_counting_unless_it_needs_other_sums(tmp_path, metric, rows_scored):
    for name, resume in ("accuracy", False), (metric, True):
        keywords = {"metrics": name, "checkpoint": tmp_path, "resume": resume}
        run = start_run(logistic(), classes=[0, 1], **ALONE, **keywords)
        run.feed(*rows(0, 640))
        run.stop()
        run.result()
    assert run.report.scores.rows == rows_scored


@pytest.mark.parametrize(
    ("learner", "keywords", "message"),
    [
        (logistic(), {"metrics": ["acuracy"]}, "did you mean accuracy"),
        (logistic(), {"metrics": [len]}, "metrics must be names"),
        (logistic(), {"metrics": "r2"}, "'r2' in metrics is for regression"),
        (SGDRegressor(), {"metrics": "f1"}, "is for classification"),
        (SGDClassifier(), {"metrics": "neg_log_loss"}, "needs probabilities"),
        (logistic(), {"metrics": "f1", "classes": [0, 1, 2]}, "positive, or use f1_macro"),
        (logistic(), {"metrics": "f1", "positive": "yes"}, "isn't one of the classes"),
        (logistic(), {"positive": 1}, "no effect without metrics"),
        (MiniBatchKMeans(), {"metrics": "r2"}, "needs targets"),
        (Walker(1), {"metrics": "accuracy"}, "Walker has no method predict"),
        (logistic(), {"on_alarm": "me"}, "a plain function"),
        (logistic(), {"on_alarm": asyncio.sleep}, "a plain function"),
        (logistic(), {"adapt": True}, "is for the table model"),
        (Parrot(), {"metrics": "accuracy", "classes": [1, 0]}, "classes must be sorted"),
        (logistic(), {"on_alarm": print, "alarms": False}, "never called"),
    ],
)
def test_what_cannot_be_watched_is_refused_at_once(learner, keywords, message):
    with pytest.raises(ValueError, match=message):
        start_run(learner, streams(1, 64), **{"classes": [0, 1]} | keywords)


def test_predictions_of_the_wrong_shape_name_the_method():
    with pytest.raises(RunError, match=r"Parrot.decision_function must give the shape \(32, 3\)"):
        finished(Parrot(), streams(1, 64), classes=[0, 1, 2], metrics="accuracy")
