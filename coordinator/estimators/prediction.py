"""Predictions of a fitted model, which stay lazy on Dask collections."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from ...common.sklearn_config import SklearnConfig
from ...workers.sites.columns import sparse_as_csr
from ...workers.sites.steps import predict_block
from ..runs import leaves
from .inputs import check_features, is_frame, is_lazy


def predict(model: Any, method: str, X: Any) -> Any:
    """``model.method(X)``. For a Dask collection, a Dask array with the same chunks of rows."""
    if not is_lazy(X):
        return getattr(model, method)(sparse_as_csr(X))
    first, *others = leaves(model)
    X = check_features(X, numeric=not others)
    if X.ndim == 2 and (is_frame(X) or X.shape[1] >= 0):  # a wrong column is reported at once
        columns = X._meta if is_frame(X) else np.empty((0, X.shape[1]))
        validate_data(first, columns, reset=False, skip_check_array=True)
    empty = _empty_result(others[-1] if others else first, method, X)
    return map_rows(SklearnConfig().around(partial(predict_block, model, method, empty)), X, empty)


def map_rows(task: Callable[[Any], np.ndarray], X: Any, empty: np.ndarray) -> Any:
    """A Dask array of ``task`` on each chunk of X. ``empty`` shows the result's shape and type."""
    if is_frame(X):
        return X.map_partitions(task, meta=empty)
    return X.map_blocks(
        task,
        drop_axis=range(empty.ndim, X.ndim),
        new_axis=range(X.ndim, empty.ndim) or None,
        chunks=(X.chunks[0], *((size,) for size in empty.shape[1:])),
        meta=empty,
    )


def _empty_result(estimator: Any, method: str, X: Any) -> np.ndarray:
    """No rows of the result, which show its shape and type."""
    dtypes = set(X.dtypes) if is_frame(X) and X.ndim == 2 else {X.dtype}
    dtype = np.float32 if dtypes == {np.dtype(np.float32)} else np.float64
    row: Any = np.zeros((1, estimator.n_features_in_), dtype)
    if hasattr(estimator, "feature_names_in_"):
        import pandas as pd

        row = pd.DataFrame(row, columns=estimator.feature_names_in_)
    return getattr(estimator, method)(row)[:0]
