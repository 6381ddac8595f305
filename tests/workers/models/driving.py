"""Drives a trainer as a site does."""

import math

import numpy as np

from driftsync.protocol.safe_functions import Zone
from driftsync.workers.models.rows import Block


def begin(trainer, batch, *, state=None, function="ball", correction=None, rows=0, sites=1):
    """Start a round, and return the prepared batch and the zone."""
    data, _ = trainer.prepare(batch)
    state = trainer.initial_state(data) if state is None else state
    zone = Zone(function, state, threshold=0.5, min_radius=0.1)
    trainer.begin_round(zone, state.copy(), correction, rows, sites)
    return data, zone


def train_all(trainer, data, bounds, order=None):
    block = Block(data, np.array(bounds, np.int64), order)
    done = 0
    while done < len(block):
        done += trainer.train(block, done, len(block), math.inf).steps
    return trainer.get_state().copy()


def fit(trainer, batch, bounds, order=None, **round_):
    data, _ = begin(trainer, batch, **round_)
    return train_all(trainer, data, bounds, order)


def flat(estimator):
    return np.concatenate([estimator.coef_.ravel(), estimator.intercept_])


def table(classes, rows=60, width=7, dtype=np.float64, seed=0):
    """Noisy linear data: a regression if ``classes`` is 0."""
    random = np.random.default_rng(seed)
    X = (random.normal(size=(rows, width)) / math.sqrt(width)).astype(dtype)
    scores = X @ random.normal(size=(width, max(classes, 1)))
    scores += 0.3 * random.normal(size=scores.shape)
    return X, scores.argmax(axis=1) if classes else scores[:, 0]
