"""MiniBatchKMeans, as a flat state: ``cluster_centers_`` row by row."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.cluster import MiniBatchKMeans

from .batches import check_finite, drop_zero_weights, total_weight
from .estimator import EstimatorAdapter, partial_fit
from .rows import Rows
from .trainer import BatchError

#: The noise on centres that start at the same row, relative to the rows' largest value.
_JITTER = 1e-3


class KMeansAdapter(EstimatorAdapter):
    """Adapts MiniBatchKMeans. It holds its site's count of rows for each centre."""

    kinds = (MiniBatchKMeans,)
    gradient = supervised = False

    def __init__(self, estimator: Any, seed: int) -> None:
        estimator._validate_params()
        self.fitted = hasattr(estimator, "cluster_centers_")
        self._counts = estimator._counts.copy() if self.fitted else np.zeros(estimator.n_clusters)
        self.rows_before = int(self._counts.sum())
        self._seed = seed
        self._unfitted = clone(estimator).set_params(reassignment_ratio=0, verbose=0)
        if estimator.random_state is None:
            self._unfitted.random_state = seed

    def start(self, data: Rows) -> np.ndarray:
        """The centres given as ``init``, or else those that ``partial_fit`` finds in this batch."""
        init, shape = self._unfitted.init, (len(self._counts), data.X.shape[1])
        if not (isinstance(init, str) or callable(init)):
            centres = np.array(init, data.X.dtype)
            if centres.shape != shape:
                raise BatchError(f"init must have the shape {shape}, got {centres.shape}")
            check_finite(centres, "init")
            return centres.ravel()
        data = drop_zero_weights(data)
        check_finite(data.X, "X")
        if not len(data):
            raise BatchError(
                "k-means takes its first centres from a source's first batch, which has no rows: "
                "leave that batch out, or pass the centres as init="
            )
        if len(data) < shape[0]:
            return self._centres_from_few_rows(data.X).ravel()
        estimator = clone(self._unfitted)
        partial_fit(estimator, data)
        return self.read(estimator)

    def width(self, state: np.ndarray) -> int:
        return len(state) // len(self._counts)

    def read(self, estimator: Any) -> np.ndarray:
        return estimator.cluster_centers_.flatten()

    def write(self, estimator: Any, state: np.ndarray, rows: int) -> None:
        clusters = len(self._counts)
        estimator.cluster_centers_ = state.reshape(clusters, -1)
        estimator.n_features_in_, estimator._n_features_out = self.width(state), clusters
        estimator._counts = np.full(clusters, rows / clusters, state.dtype)  # a site keeps its own
        estimator._batch_size, estimator._n_since_last_reassign = estimator.batch_size, 0
        estimator._n_threads = 1
        for name in "labels_", "inertia_":  # they describe other centres
            vars(estimator).pop(name, None)

    def learn(self, estimator: Any, batch: Rows) -> float:
        # A centre that one site moved elsewhere would be averaged with its old place at the others.
        estimator.reassignment_ratio, estimator.compute_labels = 0, False
        estimator._counts = self._counts = self._counts.astype(batch.X.dtype, copy=False)
        inertia = -estimator.score(batch.X, sample_weight=batch.weight)
        partial_fit(estimator, batch)
        return float(inertia / total_weight(batch))

    def _centres_from_few_rows(self, X: Any) -> np.ndarray:
        """Repeat the rows with noise, so that centres at one row divide later rows between them."""
        rows = X.toarray() if sparse.issparse(X) else X
        centres = np.resize(rows, (len(self._counts), rows.shape[1]))
        noise = np.random.default_rng(self._seed).normal(size=centres[len(rows) :].shape)
        centres[len(rows) :] += _JITTER * (np.abs(rows).max() or 1.0) * noise
        return centres
