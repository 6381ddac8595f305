"""Learners whose state shows what happened to them. Workers get them by value."""

import sys

import cloudpickle
import numpy as np

from driftsync.workers.models.rows import ArrayPart, Rows, Share

cloudpickle.register_pickle_by_value(sys.modules[__name__])


class Vector:
    def __init__(self, size):
        self.state = np.zeros(size)

    def get_state(self):
        return self.state

    def set_state(self, state):
        self.state = state


class Tally(Vector):
    """Entry i counts the times that row i was trained on. Averaging divides that by k."""

    def learn(self, batch):
        ids = batch[0][:, 0]
        np.add.at(self.state, ids.astype(int), 1)


class Witness(Vector):
    """Marks each row that it trains on, and apart from that, each row that it had marked before."""

    def __init__(self, rows):
        super().__init__(2 * rows)

    def learn(self, batch):
        ids = batch[0][:, 0].astype(int)
        seen, again = self.state.reshape(2, -1)
        again[ids] += seen[ids] > 1e-9
        seen[ids] += 1

    def counts(self):
        """For each row: 0, 1, or 2 for more."""
        return (self.state.reshape(2, -1) > 1e-9).sum(axis=0)


class Walker(Vector):
    """Adds each batch to its state."""

    def learn(self, batch):
        self.state = self.state + batch


def numbered_rows(first, stop):
    return Rows(np.arange(first, stop, dtype=float)[:, None], np.zeros(stop - first))


def numbered_shares(sizes):
    ends = np.cumsum(sizes)
    return [
        Share([ArrayPart(numbered_rows(end - n, end))]) for n, end in zip(sizes, ends, strict=True)
    ]


def numbered_source(first, stop, size=4):
    """A replayable source of the rows from `first` to `stop`."""

    def source(start=0):
        for low in range(first + start * size, stop, size):
            rows = numbered_rows(low, min(low + size, stop))
            yield rows.X, rows.y

    return source


def linear_source(seed, batches=60, width=8):
    """Minibatches whose label is the sign of the first feature."""

    def source():
        for X in np.random.default_rng(seed).normal(size=(batches, 32, width)):
            yield X, (X[:, 0] > 0).astype(int)

    return source
