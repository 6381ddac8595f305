"""Checks what ``fit`` is given. Only shapes and types: values are checked where they are read."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import dask
import numpy as np
from scipy import sparse
from sklearn.utils import column_or_1d

from ...workers.sites.columns import as_matrix, sparse_as_csr

Y, WEIGHT, SITES = "y", "sample_weight", "sites"


@dataclass(frozen=True)
class Inputs:
    """X, and the columns that have a value for each of its rows, under their arguments' names.

    Each is a Dask collection, or lies in memory. X keeps its type, as a Pipeline may rely on it.
    """

    X: Any
    columns: dict[str, Any]
    interleave: bool
    #: False if X meets a Pipeline's steps first, which may take text or dates.
    numeric: bool

    def computed(self, client: Any) -> Inputs:
        """The same inputs, in memory."""
        X, *values = compute([self.X, *self.columns.values()], client)
        X = sparse_as_csr(X)
        columns = {
            name: _check_column(column, name, X.shape[0])
            for name, column in zip(self.columns, values, strict=True)
        }
        return replace(self, X=X, columns=columns)


def check_inputs(X: Any, y: Any, sample_weight: Any, sites: Any, *, numeric: bool) -> Inputs:
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None")
    interleave = isinstance(sites, str)
    if interleave and sites != "interleave":
        raise ValueError(f"sites must be None, 'interleave' or a label for each row; got {sites!r}")
    if isinstance(sites, Integral):
        raise ValueError(f"sites takes a label for each row; for {sites} sites, set n_sites")
    if isinstance(sample_weight, Real):
        sample_weight = _constant(X, float(sample_weight))
    X = check_features(X, numeric=numeric)
    given = {Y: y, WEIGHT: sample_weight, SITES: None if interleave else sites}
    rows = known_rows(X)
    if X.ndim == 2 and X.shape[1] == 0:
        raise ValueError(
            f"X has 0 feature(s) (shape=({rows or 0}, 0)) while a minimum of 1 is required."
        )
    columns = {name: _check_column(v, name, rows) for name, v in given.items() if v is not None}
    return Inputs(X, columns, interleave, numeric)


def check_features(X: Any, *, numeric: bool) -> Any:
    """X with whole rows in each chunk, or as something in memory that can be sliced by row."""
    if numeric and is_frame(X) and X.ndim == 2:
        _check_numeric_columns(X)
    if is_lazy(X):
        if numeric and X.ndim != 2:
            raise ValueError(f"X must have the shape (rows, features), got {X.ndim} dimension(s)")
        if is_frame(X) or math.prod(X.numblocks[1:]) == 1:
            return X
        return X.rechunk(dict.fromkeys(range(1, X.ndim), -1))
    if hasattr(X, "to_pandas"):  # Polars and Arrow tables
        return check_features(X.to_pandas(), numeric=numeric)
    if is_frame(X):
        return X
    if numeric:
        return as_matrix(X)
    if isinstance(X, list | tuple) and X and isinstance(X[0], str):
        return np.array(X, object)  # a string dtype would pad every text to the longest
    return X if sparse.issparse(X := sparse_as_csr(X)) else np.asarray(X)


def check_rows(name: str, rows: int, expected: int) -> None:
    if rows != expected:
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples: {expected} and {rows} rows"
        )


def check_not_empty(rows: int) -> None:
    if not rows:
        raise ValueError("X has no rows, while a minimum of 1 is required")


def is_lazy(values: Any) -> bool:
    """Whether this is a Dask array, data frame or series."""
    if not dask.is_dask_collection(values):
        return False
    if not hasattr(values, "_meta"):
        raise TypeError(f"Dask input must be an array or a data frame, got {type(values).__name__}")
    return True


def is_frame(values: Any) -> bool:
    return hasattr(values, "iloc") or hasattr(values, "map_partitions")


def known_rows(values: Any) -> int | None:
    if is_lazy(values) and (is_frame(values) or math.isnan(values.shape[0])):
        return None
    return int(values.shape[0])


def by_kind(values: Iterable[Any]) -> list[list[int]]:
    """The places of the Dask arrays, and of the frames. Dask can't put both in one graph."""
    kinds: dict[bool, list[int]] = {}
    for place, value in enumerate(values):
        if is_lazy(value):
            kinds.setdefault(is_frame(value), []).append(place)
    return list(kinds.values())


def compute(values: list[Any], client: Any) -> list[Any]:
    """``values`` in memory, computed by ``client``, or else by Dask's current scheduler."""
    values = list(values)
    for places in by_kind(values):
        results = dask.compute(*(values[place] for place in places), scheduler=client)
        for place, result in zip(places, results, strict=True):
            values[place] = result
    return values


def _check_numeric_columns(frame: Any) -> None:
    for name, dtype in frame.dtypes.items():
        if dtype == np.dtype(object) and not is_lazy(frame):
            dtype = frame[name].convert_dtypes().dtype
        if dtype.kind not in "biuf":
            raise ValueError(
                f"column {name!r} of X has the type {dtype}, but must hold numbers: "
                "drop it, or encode it in a Pipeline"
            )


def _constant(X: Any, value: float) -> Any:
    if is_lazy(X):
        raise ValueError(f"with a Dask X, {WEIGHT} needs a value for each row; got {value}")
    return np.full(X.shape[0] if hasattr(X, "shape") else len(X), value)


def _check_column(values: Any, name: str, rows: int | None) -> Any:
    if sparse.issparse(values):
        raise ValueError(f"{name} must be dense, got a sparse matrix")
    if not is_lazy(values):
        values = np.asarray(values)
    if values.ndim == 0 or tuple(values.shape[1:] if values.ndim > 1 else ()) not in ((), (1,)):
        shape = ", ".join(["rows", *map(str, values.shape[1:])]) if values.ndim else ""
        raise ValueError(f"{name} should be a 1d array, got the shape ({shape})")
    if not is_lazy(values):
        values = column_or_1d(values, warn=name == Y) if values.ndim == 2 else values
        if values.dtype.kind == "c":
            raise ValueError(f"Complex data not supported in {name}")
    if rows is not None and (own := known_rows(values)) is not None:
        check_rows(name, own, rows)
    return values
