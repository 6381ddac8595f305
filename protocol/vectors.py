"""Models and drifts as bytes."""

from __future__ import annotations

import numpy as np

_DTYPES = (np.dtype("<f2"), np.dtype("<f4"), np.dtype("<f8"))


def pack(vector: np.ndarray) -> bytes:
    return bytes((_DTYPES.index(vector.dtype),)) + vector.tobytes()


def unpack(data: bytes) -> np.ndarray:
    return np.frombuffer(data, _DTYPES[data[0]], offset=1).copy()
