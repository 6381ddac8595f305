"""Merges scalers that were fitted on different rows into the one that all rows would give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler


def check_mergeable(step: Any) -> None:
    if type(step) not in (StandardScaler, MinMaxScaler, MaxAbsScaler):
        raise TypeError(
            f"{type(step).__name__} can't be fitted across the chunks of a Dask collection. Use "
            "StandardScaler, MinMaxScaler, MaxAbsScaler or a stateless step, or fit it on a "
            "sample and wrap it in sklearn.frozen.FrozenEstimator"
        )


def merge(scaler: Any, fitted: Sequence[Any]) -> None:
    """Make ``scaler`` what it would be, had it seen the rows of all of ``fitted``."""
    if isinstance(scaler, StandardScaler):
        vars(scaler).update(vars(fitted[0]))
        _merge_moments(scaler, fitted)
    else:
        ends = ("max_abs_",) if isinstance(scaler, MaxAbsScaler) else ("data_min_", "data_max_")
        scaler.fit(np.array([getattr(other, end) for other in fitted for end in ends]))
        if hasattr(fitted[0], "feature_names_in_"):
            scaler.feature_names_in_ = fitted[0].feature_names_in_
    scaler.n_samples_seen_ = sum(other.n_samples_seen_ for other in fitted)


def _merge_moments(scaler: Any, fitted: Sequence[Any]) -> None:
    """The variance is the mean of the parts' variances, plus the variance of their means."""
    if scaler.mean_ is None:
        return
    # A count is per column where values are missing, and a column with none has NaN moments.
    counts = np.array([np.broadcast_to(f.n_samples_seen_, f.n_features_in_) for f in fitted])
    total = counts.sum(axis=0)
    means = np.array([other.mean_ for other in fitted])
    scaler.mean_ = np.sum(counts * means, axis=0, where=counts > 0) / total
    if scaler.var_ is None:
        return
    spreads = np.array([other.var_ for other in fitted]) + (means - scaler.mean_) ** 2
    scaler.var_ = np.sum(counts * spreads, axis=0, where=counts > 0) / total
    # As in StandardScaler, a column that varies by no more than rounding error isn't scaled.
    error = total * np.finfo(np.float64).eps
    constant = scaler.var_ <= error * scaler.var_ + (error * scaler.mean_) ** 2
    scaler.scale_ = np.where(constant, 1.0, np.sqrt(scaler.var_))
