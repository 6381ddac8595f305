"""Four sites that hold Fashion-MNIST sorted by label, and a network to train on it.

The network is 784-512-10, and takes 468 steps of SGD at 0.1 on 32 rows. It is written in NumPy, so
that five workers fit on a small machine and a step takes a millisecond.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.linalg.blas import sgemm

from benchmarks.data import Split, fashion_mnist

SITES, STEPS, BATCH = 4, 468, 32
_SHAPES = (784, 512), (512,), (512, 10), (10,)
_RATE = 0.1

_fashion = cache(fashion_mnist)


class Network:
    """A learner whose step is padded to ``seconds``, as if it ran on an accelerator."""

    def __init__(self, seed: int, seconds: float = 0.0) -> None:
        random, fan_ins = np.random.default_rng(seed), (784, 784, 512, 512)
        layers = [
            random.uniform(-1, 1, shape).ravel() / fan_in**0.5
            for shape, fan_in in zip(_SHAPES, fan_ins, strict=True)
        ]
        self.state, self.seconds = np.concatenate(layers, dtype=np.float32), seconds

    def get_state(self) -> np.ndarray:
        return self.state

    def set_state(self, state: np.ndarray) -> None:
        self.state = state

    def learn(self, batch: Split) -> None:
        until, (X, y) = time.perf_counter() + self.seconds, batch
        first, first_bias, second, second_bias = self._layers()
        hidden, logits = self._forward(X)
        error = np.exp(logits - logits.max(axis=1, keepdims=True))
        error /= error.sum(axis=1, keepdims=True)
        error[np.arange(len(y)), y.astype(int)] -= 1
        error *= _RATE / len(y)
        hidden_error = error @ second.T * (hidden > 0)
        second -= hidden.T @ error
        second_bias -= error.sum(axis=0)
        first_bias -= hidden_error.sum(axis=0)
        sgemm(-1.0, hidden_error.T, X.T, 1.0, first.T, trans_b=True, overwrite_c=True)
        time.sleep(max(0.0, until - time.perf_counter()))

    def accuracy(self) -> float:
        X, y = _fashion(True)[1]
        return float(np.mean(self._forward(X)[1].argmax(axis=1) == y))

    def _layers(self) -> list[np.ndarray]:
        parts = np.split(self.state, np.cumsum([np.prod(shape) for shape in _SHAPES[:-1]]))
        return [part.reshape(shape) for part, shape in zip(parts, _SHAPES, strict=True)]

    def _forward(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, first_bias, second, second_bias = self._layers()
        hidden = np.maximum(X @ first + first_bias, 0)
        return hidden, hidden @ second + second_bias


def site_rows(site: int, seed: int) -> Split:
    """A quarter of the sorted rows, in an order of its own."""
    X, y = _fashion(True)[0]
    quarter = np.array_split(np.arange(len(y)), SITES)[site]
    rows = np.random.default_rng([seed, site]).permutation(quarter)[: STEPS * BATCH]
    return X[rows], y[rows]


def load_rows() -> None:
    _fashion(True)


def sources(seed: int) -> list[Any]:
    return [partial(_batches, site, seed) for site in range(SITES)]


def _batches(site: int, seed: int, start: int = 0) -> Iterator[Split]:
    X, y = site_rows(site, seed)
    for first in range(start * BATCH, len(y), BATCH):
        yield X[first : first + BATCH], y[first : first + BATCH]
