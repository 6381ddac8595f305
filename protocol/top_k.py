"""A vector's largest entries, each as a gap, a sign, and one of eight sizes.

Gaps and sizes are Huffman-coded, which brings an entry to about 9 bits at a density of 3%.
"""

from __future__ import annotations

import math
import zlib

import numpy as np

#: However low the density, this many entries travel, or a small model would hardly move.
LEAST_ENTRIES = 32

_LEVELS = 8
#: The levels are evenly spaced on a log scale, over at most this ratio of sizes.
_WIDEST = 256.0
#: A byte of this value adds to the gap, and stands for no entry.
_SKIP = 255
_RAW_DEFLATE = -15


def encode(vector: np.ndarray, density: float) -> bytes:
    """The vector must have an entry that isn't zero."""
    where = _largest(np.abs(vector), max(math.ceil(density * len(vector)), LEAST_ENTRIES))
    values = vector[where].astype(np.float64)
    sizes = np.abs(values)
    top = np.float32(sizes.max())
    edges = np.geomspace(max(sizes.min(), top / _WIDEST), top, _LEVELS + 1)[1:-1]
    levels = np.searchsorted(edges, sizes)
    # A level stands for the mean of its entries, so what is left out is shorter than the vector.
    counts = np.maximum(1, np.bincount(levels, minlength=_LEVELS))
    shares = np.bincount(levels, sizes, _LEVELS) / counts / top
    skips, rests = np.divmod(np.diff(where, prepend=0), _SKIP)
    ends = np.cumsum(skips + 1)
    gaps = np.full(ends[-1], _SKIP, np.uint8)
    gaps[ends - 1] = rests
    codes = (levels + _LEVELS * (values < 0)).astype(np.uint8)
    header = top.astype("<f4").tobytes() + shares.astype("<f2").tobytes()
    return header + _huffman(gaps) + _huffman(codes)


def decode(data: memoryview) -> tuple[np.ndarray, np.ndarray]:
    """The entries' places and values."""
    top, shares = np.frombuffer(data, "<f4", 1), np.frombuffer(data, "<f2", _LEVELS, 4)
    sizes = shares.astype(np.float64) * top
    first = zlib.decompressobj(_RAW_DEFLATE)
    gaps = np.frombuffer(first.decompress(data[top.nbytes + shares.nbytes :]), np.uint8)
    codes = np.frombuffer(zlib.decompress(first.unused_data, _RAW_DEFLATE), np.uint8)
    return np.cumsum(gaps, dtype=np.int64)[gaps != _SKIP], np.append(sizes, -sizes)[codes]


def _largest(sizes: np.ndarray, count: int) -> np.ndarray:
    """The places of the ``count`` largest sizes above zero, in order."""
    if np.count_nonzero(sizes) <= count:
        return np.flatnonzero(sizes)
    least = np.partition(sizes, -count)[-count]
    where = np.flatnonzero(sizes >= least)
    ties = np.flatnonzero(sizes[where] == least)
    return np.delete(where, ties[: len(where) - count])


def _huffman(symbols: np.ndarray) -> bytes:
    coder = zlib.compressobj(wbits=_RAW_DEFLATE, strategy=zlib.Z_HUFFMAN_ONLY)
    return coder.compress(symbols.data) + coder.flush()
