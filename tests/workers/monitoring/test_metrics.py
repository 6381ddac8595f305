"""Scores from tallies, against scikit-learn's from the rows themselves."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics as sk

from driftsync.workers.models import OutputKind, Predictions
from driftsync.workers.monitoring import Scoring, fault_of
from driftsync.workers.monitoring.metrics import METRICS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def in_pieces(name, kind, y, outputs, positive=None):
    scoring = Scoring.of([name], kind, positive)
    pieces = np.array_split(np.arange(len(y)), 7)
    tally = sum(scoring.tally(Predictions(y[rows], outputs[rows])) for rows in pieces)
    return scoring.scores(tally[None])[0][name]


def by_sklearn(name, y, output, **more):
    scorer = sk.get_scorer(name)
    return scorer._sign * scorer._score_func(y, output, **scorer._kwargs | more)


def suiting(kind):
    return [name for name in METRICS if not fault_of(name, kind, has_positive=True)]


@pytest.mark.parametrize(("n_classes", "positive"), [(2, 1), (2, 0), (4, 2)])
@pytest.mark.parametrize("name", suiting(OutputKind(np.arange(2))))
def test_a_classifiers_score_is_scikit_learns(name, n_classes, positive):
    random = np.random.default_rng(0)
    y = random.integers(min(3, n_classes), size=3000)  # a fourth class never comes
    logits = random.normal(size=(len(y), n_classes)) + 1.5 * np.eye(n_classes)[y]
    logits[:, 0] += 1
    outputs = np.diff(logits) if n_classes == 2 else logits
    found = in_pieces(name, OutputKind(np.arange(n_classes)), y.astype(float), outputs, positive)
    chances, predicted = softmax(logits, axis=1), logits.argmax(axis=1)
    if name in ("roc_auc", "average_precision"):
        expected = by_sklearn(name, y == positive, chances[:, positive])
        assert found == pytest.approx(expected, abs=1e-4 if name == "roc_auc" else 3e-3)
    elif name.startswith("neg_"):
        assert found == pytest.approx(by_sklearn(name, y, chances, labels=np.arange(n_classes)))
    elif name in ("f1", "precision", "recall", "jaccard"):
        assert found == pytest.approx(by_sklearn(name, y == positive, predicted == positive))
    else:
        assert found == pytest.approx(by_sklearn(name, y, predicted))


@pytest.mark.parametrize("name", suiting(OutputKind(None)))
def test_a_regressions_score_is_scikit_learns_in_the_targets_units(name):
    y, noise = np.random.default_rng(0).normal(3, size=(2, 500))
    found = in_pieces(name, OutputKind(None, scale=10), y, (y + noise / 4)[:, None])
    assert found == pytest.approx(by_sklearn(name, 10 * y, 10 * (y + noise / 4)))


@pytest.mark.parametrize(("size", "centre"), [(0.05, 0), (0.3, -5), (200, 0)])
def test_roc_auc_is_close_whatever_the_size_of_the_logits(size, centre):
    random = np.random.default_rng(0)
    y = random.integers(2, size=5000)
    logits = centre + size * (y + random.normal(size=len(y)))
    found = in_pieces("roc_auc", OutputKind(np.arange(2)), y, logits[:, None])
    assert found == pytest.approx(sk.roc_auc_score(y, logits), abs=0.005)


@pytest.mark.parametrize(("name", "classes"), [("roc_auc", np.arange(2)), ("r2", None)])
def test_a_constant_target_leaves_a_score_undefined(name, classes):
    assert in_pieces(name, OutputKind(classes), np.ones(70), np.zeros((70, 1))) is None
