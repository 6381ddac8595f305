"""ROC, calibration and residuals of outputs that are all in memory, as plain values."""

from __future__ import annotations

from typing import Any

import numpy as np

_ROC_POINTS, _SCATTER_POINTS, _HISTOGRAM_BINS = 150, 500, 40
#: Means are taken in at most this many groups, and in fewer to give each about this many rows.
_GROUPS, _GROUP_ROWS = 12, 25


def roc_auc(is_positive: np.ndarray, scores: np.ndarray) -> float:
    """The area under the ROC curve. Raises `ValueError` for rows that have none."""
    return _area(*_roc(is_positive, scores))


def roc_curve(is_positive: np.ndarray, scores: np.ndarray) -> dict[str, Any]:
    """The area, and some points that are evenly spread along the curve."""
    false, true = _roc(is_positive, scores)
    after = np.searchsorted(false + true, np.linspace(0, 2, _ROC_POINTS // 2))
    # Ties make long steps, and both ends of one are needed.
    kept = np.unique(np.r_[after, np.maximum(after - 1, 0)])
    return {
        "auc": _area(false, true),
        "false_positive_rate": rounded(false[kept]),
        "true_positive_rate": rounded(true[kept]),
    }


def _roc(is_positive: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The false and true positive rates at each threshold, from (0, 0) to (1, 1)."""
    if not np.isfinite(scores).all():
        raise ValueError("some predictions aren't finite")
    if is_positive.all() or not is_positive.any():
        raise ValueError("it needs rows of the positive class, and rows of another")
    order = np.argsort(scores)[::-1]
    ends = np.r_[np.flatnonzero(np.diff(scores[order])), len(order) - 1]
    true = np.cumsum(is_positive[order])[ends]
    false = ends + 1 - true
    return np.r_[0, false / false[-1]], np.r_[0, true / true[-1]]


def _area(x: np.ndarray, y: np.ndarray) -> float:
    return float(np.diff(x) @ (y[1:] + y[:-1]) / 2)


def grouped_means(predicted: np.ndarray, actual: np.ndarray) -> dict[str, Any]:
    """The means of both, in groups of about equally many rows with similar predictions."""
    n_groups = min(max(len(predicted) // _GROUP_ROWS, 2), _GROUPS)
    edges = np.quantile(predicted, np.arange(1, n_groups) / n_groups)
    group = np.unique(np.searchsorted(edges, predicted), return_inverse=True)[1]
    rows = np.bincount(group)
    return {
        "predicted": (np.bincount(group, predicted) / rows).tolist(),
        "actual": (np.bincount(group, actual) / rows).tolist(),
        "rows": rows.tolist(),
    }


def residuals(y: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    """Actual − predicted: for some of the rows, by prediction, and as a histogram."""
    errors = y - predicted
    shown = np.random.default_rng(0).permutation(len(y))[:_SCATTER_POINTS]
    # A few outliers would squeeze all the other rows into one bin.
    low = np.quantile(errors, 0.005, method="lower")
    high = np.quantile(errors, 0.995, method="higher")
    margin = 0 if high - low > 1e-9 * abs(high) else max(abs(high) / 2, 0.5)
    n_bins = min(_HISTOGRAM_BINS, int(len(y) ** 0.5) + 1)
    counts, edges = np.histogram(errors, n_bins, (low - margin, high + margin))
    return {
        "points": {"predicted": predicted[shown].tolist(), "residual": rounded(errors[shown])},
        "means": grouped_means(predicted, y),
        "histogram": {"edges": edges.tolist(), "rows": counts.tolist()},
    }


def rounded(values: np.ndarray) -> list[float]:
    """With as many digits as a chart can show."""
    return [float(f"{value:.5g}") for value in values.tolist()]
