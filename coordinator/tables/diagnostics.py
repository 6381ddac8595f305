"""What the report shows of a model's mistakes, gathered block by block as it is scored."""

from __future__ import annotations

import zlib
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from ...workers.models.rows import Rows
from ...workers.tables.encoding import Encoding
from . import curves
from .accumulators import count_pairs
from .importance import PermutationImportance
from .outputs import ModelTraits, OutputOf, for_class, outputs_of

#: Curves are drawn from a random sample of about this many rows.
CURVE_ROWS = 100_000
#: The commonest classes get a ROC curve, and a row and a column in the confusion matrix.
_CURVE_CLASSES, _MATRIX_CLASSES = 6, 12
#: If the matrix lacks some classes, this many of the commonest mistakes are listed.
_LISTED_MISTAKES = 10


@dataclass
class Evidence:
    """What is kept of some blocks."""

    #: Of all their rows: how many have each pair of an actual and a predicted class.
    pairs: Counter[tuple[int, int]] = field(default_factory=Counter)
    #: For each block, the targets and the outputs of its rows in the curves' sample.
    outputs: list[dict[str, np.ndarray]] = field(default_factory=list)
    #: The sample for the importance of columns.
    rows: list[Rows] = field(default_factory=list)

    def merge(self, other: Evidence) -> None:
        self.pairs.update(other.pairs)
        self.outputs += other.outputs
        self.rows += other.rows


class Diagnostics:
    """Gathers `Evidence` from ``n_rows`` rows, and sums it up as plain values."""

    def __init__(
        self,
        model: ModelTraits,
        encoding: Encoding,
        class_counts: np.ndarray | None,
        positive: int | None,
        n_rows: int,
    ) -> None:
        self._model, self._encoding = model, encoding
        self._positive, self._n_rows = positive, n_rows
        self._labels = list(encoding.outcome.labels or ())
        self.importance = PermutationImportance(model, encoding)
        counts = np.ones(len(self._labels)) if class_counts is None else class_counts
        self._curve_classes = _largest(counts, _CURVE_CLASSES) if positive is None else [positive]

    def gather(self, rows: Rows, y: np.ndarray, output_of: OutputOf, estimator: Any) -> Evidence:
        """The evidence in one block. This runs on a worker."""
        # Blocks of sorted rows have equal targets, so the features are part of the seed.
        values = rows.X.indices[:1000] if sparse.issparse(rows.X) else rows.X[0]
        random = np.random.default_rng([zlib.crc32(y.tobytes()), zlib.crc32(values.tobytes())])
        evidence = Evidence()
        if self._labels:
            evidence.pairs = count_pairs(y, output_of("predict"))
        if len(picked := self.importance.pick(rows, y, self._n_rows, random)):
            evidence.rows.append(picked)
        if self._n_rows > CURVE_ROWS:
            kept = np.flatnonzero(random.random(len(y)) < CURVE_ROWS / self._n_rows)
            y, output_of = y[kept], outputs_of(estimator, rows.X[kept], self._encoding)
        if len(y):
            evidence.outputs.append({"y": y, **self._curve_outputs(y, output_of)})
        return evidence

    def _curve_outputs(self, y: np.ndarray, output_of: OutputOf) -> dict[str, np.ndarray]:
        if not self._labels:
            return {"predicted": output_of("predict")}
        method = self._model.ranking_method(len(self._labels))
        ranks = [for_class(output_of, method, number) for number in self._curve_classes]
        outputs = {"ranks": np.column_stack(ranks)}
        if "predict_proba" in self._model.methods:
            chances = output_of("predict_proba")
            claimed = chances.argmax(axis=1) if self._positive is None else self._positive
            outputs |= {"chance": chances[np.arange(len(y)), claimed], "happened": y == claimed}
        return outputs

    def summarise(self, evidence: Evidence) -> dict[str, Any]:
        """All but the importance of columns. What the rows don't define is left out."""
        found: dict[str, Any] = {}
        if self._labels:
            found["confusion"] = _confusion(evidence.pairs, self._labels)
        blocks = evidence.outputs
        sample = {key: np.concatenate([block[key] for block in blocks]) for key in blocks[0]}
        found["curve_rows"] = len(y := sample["y"])
        if not all(np.isfinite(values).all() for values in sample.values()):
            return found
        if not self._labels:
            return found | {"residuals": curves.residuals(y, sample["predicted"])}
        found["roc"] = []
        for number, ranks in zip(self._curve_classes, sample["ranks"].T, strict=True):
            with suppress(ValueError):  # none of the rows is of this class, or all are
                curve = curves.roc_curve(y == number, ranks)
                found["roc"].append({"label": self._labels[number], **curve})
        found["positive"] = None if self._positive is None else self._labels[self._positive]
        found["calibration"] = None
        if "chance" in sample:
            found["calibration"] = curves.grouped_means(sample["chance"], sample["happened"])
        return found


def _largest(counts: np.ndarray, limit: int) -> list[int]:
    """The numbers of the commonest classes, in the classes' own order."""
    return sorted(np.argsort(-counts, kind="stable")[:limit].tolist())


def _confusion(pairs: Counter[tuple[int, int]], labels: list[Any]) -> dict[str, Any]:
    """Rows by actual and predicted class. The rarer of many classes share a last row and column."""
    actual, predicted = np.array(list(pairs)).T
    rows, n_classes = np.array(list(pairs.values())), len(labels)
    shown = _largest(np.bincount(actual, rows, n_classes)[:n_classes], _MATRIX_CLASSES)
    others = n_classes - len(shown)
    size = len(shown) + bool(others)
    place = np.full(n_classes + 1, len(shown))
    place[shown], place[n_classes] = np.arange(len(shown)), size
    counts = np.zeros((size + 1, size), np.int64)
    np.add.at(counts, (place[actual], place[predicted]), rows)
    mistakes = Counter({(a, p): n for (a, p), n in pairs.items() if p != a < n_classes})
    return {
        "labels": [labels[number] for number in shown],
        "other_classes": others,
        "rows": counts[:-1].tolist(),
        "unseen": counts[-1].tolist(),
        "mistakes": [
            {"actual": labels[a], "predicted": labels[p], "rows": n}
            for (a, p), n in mistakes.most_common(_LISTED_MISTAKES if others else 0)
        ],
    }
