"""Which columns a model relies on: how far its score falls when one column is shuffled."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any

import numpy as np
from scipy import sparse

from ...workers.models.rows import Rows
from ...workers.tables.bins import Binned
from ...workers.tables.encoding import Encoding
from .curves import roc_auc
from .outputs import ModelTraits, comparable, outputs_of

#: The sample has about this many rows, or fewer if they or the model's outputs for them are large.
SAMPLE_ROWS, _SAMPLE_BYTES, _SAMPLE_OUTPUTS = 2000, 32 * 2**20, 500_000
#: A small sample is repeated up to this many times, which averages over as many shuffles.
_MOST_REPEATS = 10
#: Each column that is shuffled costs a prediction of the sample, so more are shortlisted first.
SHUFFLED_COLUMNS = 50
#: Of a model with an output for each class, the shortlist looks at the ones that vary most.
_SHORTLIST_OUTPUTS = 8
#: In the log loss, so that one row that is given no chance doesn't outweigh all the others.
_LEAST_PROBABILITY = 1e-7


@dataclass(frozen=True)
class PermutationImportance:
    """Picks a bounded sample from blocks of rows, and then measures the columns on it."""

    model: ModelTraits
    encoding: Encoding

    @property
    def _n_classes(self) -> int:
        return len(self.encoding.outcome.labels or ())

    @property
    def _metric(self) -> tuple[str, str]:
        """The metric, and the method that it scores. Accuracy often doesn't move, so it is last."""
        if self._n_classes == 0:
            return "r2", "predict"
        if self._n_classes == 2:
            return "roc_auc", self.model.ranking_method(2)
        if "predict_proba" in self.model.methods:
            return "neg_log_loss", "predict_proba"
        return "accuracy", "predict"

    def _row_limit(self, rows: Rows) -> float:
        by_outputs = _SAMPLE_OUTPUTS / max(self._n_classes, 1)
        return min(SAMPLE_ROWS, by_outputs, _SAMPLE_BYTES * len(rows) / rows.nbytes)

    def pick(self, rows: Rows, y: np.ndarray, n_rows: int, random: np.random.Generator) -> Rows:
        """This block's part of the sample of ``n_rows`` rows in all.

        Two classes get equal parts as far as their rows go, or a rare one would hardly be there.
        """
        quota = int(self._row_limit(rows) * len(rows) / n_rows + random.random())
        order = random.permutation(len(rows))
        if self._n_classes == 2:
            later = y[order] == 1
            place_in_class = np.where(later, np.cumsum(later), np.cumsum(~later))
            order = order[np.argsort(place_in_class, kind="stable")]
        return rows[np.sort(order[:quota])]

    def measure(self, blocks: Iterable[Rows], estimator: Any) -> dict[str, Any] | None:
        """The columns by their fall in score, or None if the sample has no score."""
        sample = Rows.join(list(blocks))
        n_rows, (metric, method) = len(sample), self._metric
        repeats = min(max(int(self._row_limit(sample) / n_rows), 1), _MOST_REPEATS)
        sample = sample[np.tile(np.arange(n_rows), repeats)]  # a copy, so it may be changed
        X, y = sample.X, comparable(sample.y, self.encoding)

        def predict(X: Any) -> np.ndarray:
            return outputs_of(estimator, X, self.encoding)(method)

        output = predict(X)
        if not math.isfinite(score := _sample_score(metric, y, output)):
            return None
        starts = self._column_starts()
        chosen: Any = range(
            n_columns := self.encoding.n_features if starts is None else len(starts)
        )
        if n_columns > SHUFFLED_COLUMNS:
            as_numbers = output[:, None] == _commonest(output) if metric == "accuracy" else output
            chosen = _shortlist(X, as_numbers, starts)
        order = np.random.default_rng(0).permutation(len(y))
        falls: list[dict[str, Any]] = []
        for name, span in self._columns(chosen, starts):
            fall = score - _sample_score(metric, y, _with_shuffled(X, span, order, predict))
            if math.isfinite(fall):
                falls.append({"name": name, "fall": fall})
        falls.sort(key=lambda column: -column["fall"])
        return {"metric": metric, "rows": n_rows, "of_columns": n_columns, "columns": falls}

    def _widths(self) -> dict[str, int]:
        """Each of a table's columns, with its number of features in X."""
        if self.encoding.matrix_kind:
            return {f"x{i}": feature.width for i, feature in enumerate(self.encoding.features)}
        by_column = groupby(self.encoding.features, lambda feature: feature.field.name)
        return {name: sum(feature.width for feature in group) for name, group in by_column}

    def _column_starts(self) -> np.ndarray | None:
        """Where each column's features start in X. None if each feature is a column."""
        if self.encoding.matrix_kind and not isinstance(self.encoding.features[0], Binned):
            return None
        return np.array([*accumulate(self._widths().values(), initial=0)][:-1])

    def _columns(self, numbers: Iterable[int], starts: Any) -> list[tuple[str, slice]]:
        """The names of these columns, and their features in X."""
        if self.encoding.matrix_kind == "sparse":  # it may have millions of names
            return [(f"x{i}", slice(i, i + 1)) for i in numbers]
        if starts is None:
            names = self.encoding.feature_names
            return [(names[i], slice(i, i + 1)) for i in numbers]
        widths = list(self._widths().items())
        return [(widths[i][0], slice(starts[i], starts[i] + widths[i][1])) for i in numbers]


def _sample_score(metric: str, y: np.ndarray, output: np.ndarray) -> float:
    """NaN if these rows don't define it."""
    if not np.isfinite(output).all():
        return math.nan
    if metric == "r2":
        return float(1 - np.mean((y - output) ** 2) / y.var()) if np.ptp(y) else math.nan
    if metric == "roc_auc":
        scores = output if output.ndim == 1 else output[:, 1]
        return roc_auc(y == 1, scores) if np.ptp(y) and (y == 1).any() else math.nan
    if metric == "accuracy":
        return float(np.mean(y == output))
    known = np.flatnonzero(y < output.shape[1])
    chances = np.maximum(output[known, y[known]], _LEAST_PROBABILITY, dtype=np.float64)
    return float(np.log(chances).mean()) if len(known) else math.nan


def _with_shuffled(X: Any, span: slice, order: np.ndarray, predict: Any) -> Any:
    """``predict`` of X with the features in ``span`` taken from the rows in ``order``."""
    if sparse.issparse(X):
        pieces = [X[:, : span.start], X[:, span][order], X[:, span.stop :]]
        return predict(sparse.hstack(pieces, format="csr"))
    original = X[:, span].copy()
    X[:, span] = original[order]
    output = np.array(predict(X))
    X[:, span] = original
    return output


def _commonest(predicted: np.ndarray) -> np.ndarray:
    return np.argsort(-np.bincount(predicted))[:_SHORTLIST_OUTPUTS]


def _shortlist(X: Any, output: np.ndarray, starts: np.ndarray | None) -> list[int]:
    """The columns that have the features most correlated with the model's output."""
    output = output.reshape(len(output), -1).astype(np.float64)
    output = output[:, np.argsort(-output.var(axis=0))[:_SHORTLIST_OUTPUTS]]
    output = (output - output.mean(axis=0)).astype(X.dtype)
    if sparse.issparse(X):  # only the features that occur, of what may be millions
        features, indices = np.unique(X.indices, return_inverse=True)
        X = sparse.csr_matrix((X.data, indices, X.indptr), (X.shape[0], len(features)))
        sums, squares = (np.bincount(indices, X.data**power) for power in (1, 2))
        spread = squares - sums**2 / X.shape[0]
    else:
        features, spread = np.arange(X.shape[1]), X.var(axis=0) * len(X)
    strength = np.square(X.T @ output).sum(axis=1) / np.where(spread > 1e-9, spread, np.inf)
    ranked = features[np.argsort(-strength, kind="stable")]
    columns = ranked if starts is None else np.searchsorted(starts, ranked, side="right") - 1
    firsts = np.sort(np.unique(columns, return_index=True)[1])
    return list(columns[firsts[:SHUFFLED_COLUMNS]].tolist())
