"""Streams whose rule may change. Workers get them by value."""

import sys

import cloudpickle
import numpy as np
from sklearn.linear_model import SGDClassifier

from driftsync.coordinator import start_run

cloudpickle.register_pickle_by_value(sys.modules[__name__])


def logistic(rate=0.05):
    return SGDClassifier(loss="log_loss", learning_rate="constant", eta0=rate)


def rows(seed, n_rows, change_at=None):
    """The label follows the first column, and from row ``change_at`` on the second."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 6))
    column = np.arange(n_rows) >= (change_at or n_rows)
    return X, (X[np.arange(n_rows), column.astype(int)] + random.normal(0, 0.3, n_rows) > 0) * 1


def source_of(X, y, size=32):
    def source(start=0):
        for first in range(start * size, len(y), size):
            yield X[first : first + size], y[first : first + size]

    return source


def streams(n_sites, n_rows, change_at=None, seed=0):
    return [source_of(*rows([seed, site], n_rows, change_at)) for site in range(n_sites)]


def finished(learner, sources, **keywords):
    run = start_run(learner, sources, **{"backend": "simulator", "classes": [0, 1]} | keywords)
    run.result()
    return run


def alarms_of(run):
    return [alarm for summary in run.report.history for alarm in summary.alarms]
