"""Checks a sparse matrix's index arrays, which neither SciPy's loops nor the kernel's look at."""

from __future__ import annotations

from typing import Any

from .trainer import BatchError


def check_structure(X: Any) -> None:
    """Raise `BatchError` if a CSR or CSC matrix points outside its arrays or its shape."""
    if X.format not in ("csr", "csc"):
        return
    lines, size = X.shape if X.format == "csr" else X.shape[::-1]
    problem = f"X is a malformed {X.format.upper()} matrix"
    starts, indices = X.indptr, X.indices
    if starts.dtype.kind != "i" or indices.dtype.kind != "i":
        raise BatchError(f"{problem}: indptr and indices must be signed integers")
    if (
        starts.shape != (lines + 1,)
        or starts[0] != 0
        or starts[-1] > min(len(indices), len(X.data))
        or (starts[1:] < starts[:-1]).any()
    ):
        raise BatchError(
            f"{problem}: indptr must be {lines + 1} offsets that start at 0, never fall, "
            "and end within indices and data"
        )
    used = indices[: starts[-1]]
    unsigned = used.view(used.dtype.str.replace("i", "u"))  # one pass finds negative ones too
    if len(used) and unsigned.max() >= size:
        raise BatchError(
            f"{problem}: it has the index {used[unsigned.argmax()]}, outside 0 to {size - 1}"
        )
