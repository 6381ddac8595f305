"""Row operations that work alike on arrays, sparse matrices and pandas objects."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse


def sparse_as_csr(chunk: Any) -> Any:
    """CSR for any sparse matrix, SciPy's or pydata's, since not every format can be sliced."""
    if not sparse.issparse(chunk) and hasattr(chunk, "to_scipy_sparse"):
        chunk = chunk.to_scipy_sparse()
    return chunk.tocsr() if sparse.issparse(chunk) else chunk


def take(values: Any, index: slice | np.ndarray) -> Any:
    """Rows by position. A slice that covers them all copies nothing, even of a sparse matrix."""
    if isinstance(index, slice) and index == slice(0, values.shape[0]):
        return values
    return getattr(values, "iloc", values)[index]


def as_matrix(X: Any) -> Any:
    """X as a NumPy array or a CSR matrix of numbers. It isn't searched for NaN."""
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind == "f":
        return X
    from sklearn.utils import check_array

    return check_array(
        sparse_as_csr(X),
        accept_sparse="csr",
        ensure_all_finite=False,
        ensure_min_samples=0,
        input_name="X",
    )


def pack_frame(frame: Any) -> np.ndarray:
    """A data frame or series as an array, which is what `Rows` can slice, send and join."""
    if frame.ndim == 1 or len(set(frame.dtypes)) == 1:
        return frame.to_numpy()
    return np.rec.fromarrays([column.to_numpy() for _, column in frame.items()]).view(np.ndarray)


def unpack_frame(like: Any, values: np.ndarray) -> Any:
    """Undo `pack_frame`, for a frame or series with the columns and types of ``like``."""
    if like.ndim == 1:
        return type(like)(values, dtype=like.dtype, name=like.name)
    frame = type(like)(values, copy=False).set_axis(like.columns, axis=1)
    return frame if frame.dtypes.equals(like.dtypes) else frame.astype(like.dtypes)


def count_labels(labels: np.ndarray, name: str) -> Counter[Any]:
    """How often each label occurs. A missing label is an error."""
    if labels.dtype.kind in "biuf" and len(labels):
        counts = _count_numbers(labels)
    else:
        counts = Counter(labels.tolist())
    if any(map(is_missing, counts)):
        raise ValueError(f"{name} contains NaN or a missing value: drop or fill in such rows")
    return counts


def _count_numbers(labels: np.ndarray) -> Counter[Any]:
    """Two classes are common, and comparing counts them 4 times as fast as ``np.unique``."""
    is_first = labels == labels[0]
    other = labels[is_first.argmin()]
    first, second = np.count_nonzero(is_first), np.count_nonzero(labels == other)
    if first + second == len(labels):
        values, counts = np.array([labels[0], other]), np.array([first, second])
    else:
        values, counts = np.unique(labels, return_counts=True)
    return Counter(dict(zip(values.tolist(), counts.tolist(), strict=True)))


def is_missing(label: Any) -> bool:
    try:
        return label is None or bool(label != label)
    except TypeError:  # pandas.NA
        return True


def pack_groups(sizes: Mapping[Any, int], n_sites: int) -> list[list[Any]]:
    """Give each group, from the largest down, to the site that has the fewest rows so far."""
    members: list[list[Any]] = [[] for _ in range(n_sites)]
    loads = [(0, site) for site in range(n_sites)]
    for group in sorted(sizes, key=lambda group: (-sizes[group], group)):
        load, site = loads[0]
        heapq.heapreplace(loads, (load + sizes[group], site))
        members[site].append(group)
    return members


def rows_by_site(labels: np.ndarray, site_of: Mapping[Any, int], n_sites: int) -> list[np.ndarray]:
    """For each site, the rising positions of the rows whose label belongs to it."""
    sites = np.fromiter(map(site_of.__getitem__, labels.tolist()), np.int32, len(labels))
    ends = np.bincount(sites, minlength=n_sites).cumsum()
    return np.split(sites.argsort(kind="stable"), ends[:-1])
