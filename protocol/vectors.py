"""Models and drifts as bytes: exact or compressed, and dense or as indices and values.

A packed vector is a list of pieces, so that no step on its way needs a second copy of all of it.
A piece is a tag (its dtype, layout and bits), its length, its layout's indices, and its values.
Buffers are never compressed, so under compression they have pieces of their own.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from . import arrays, quantising, top_k, varint

#: What the ``compression`` setting may be, and the bits of a value under each.
BITS = {None: 0, "int8": 8, "int4": 4, "topk": 4}
#: The most entries in a piece.
PIECE = 2**20

Piece = bytes | memoryview
Packed = list[Piece]

_DTYPES = (np.dtype("<f4"), np.dtype("<f8"))
#: Layouts: every value, a bit for each entry, the gaps between non-zeros in one of three widths,
#: or the largest entries alone.
_DENSE, _BITMAP, _GAPS, _TOP_K = 0, 1, 2, 5
_GAP_DTYPES = (np.dtype("u1"), np.dtype("<u2"), np.dtype("<u4"))


def pack(
    vector: np.ndarray, bits: int = 0, weights: int | None = None, density: float = 0.0
) -> Packed:
    """Pack a vector. With ``bits``, its first ``weights`` entries (or all) are compressed.

    With a ``density`` too, only that share of each piece travels: its largest entries.
    """
    spans = piece_spans(len(vector), bits, weights)
    return [pack_piece(vector[at], piece_bits, density) for at, piece_bits in spans]


def piece_spans(length: int, bits: int, weights: int | None) -> list[tuple[slice, int]]:
    """Where each piece lies in its vector, and its bits."""
    end = (length if weights is None else weights) if bits else 0
    return [
        (slice(start, min(start + PIECE, stop)), part_bits)
        for first, stop, part_bits in ((0, end, bits), (end, length, 0))
        for start in range(first, stop, PIECE)
    ]


def unpack(packed: Packed) -> np.ndarray:
    lengths = [varint.read(piece, 1)[0] for piece in packed]
    vector = np.zeros(sum(lengths), _DTYPES[packed[0][0] & 1])
    add(vector, packed)
    return vector


def add(target: np.ndarray, pieces: Iterable[Piece], factor: float = 1.0) -> None:
    """Add a multiple of a packed vector to ``target``, visiting only the entries that travelled."""
    start = 0
    for piece in pieces:
        length, where, values = _read(memoryview(piece))
        part, start = target[start : start + length], start + length
        if where is None:
            arrays.add_multiple(part, factor, values)
        else:
            # Not np.add.at, which is 30 times as slow on an array that has been pickled.
            part[where] += np.multiply(values, factor, dtype=part.dtype)


def pack_piece(vector: np.ndarray, bits: int = 0, density: float = 0.0) -> bytes:
    largest = max(float(vector.max()), -float(vector.min())) if bits else 0.0
    if not 1e-30 < largest < 1e30:  # the scale travels as a float32
        bits = 0
    body: bytes | memoryview
    if bits and density:
        layout, indices, body = _TOP_K, b"", top_k.encode(vector, density)
    else:
        layout, indices, values = _lay_out(vector, bits / 8 or vector.itemsize)
        body = quantising.encode(values, largest, bits) if bits else values.data
    header = bytearray((_DTYPES.index(vector.dtype) | layout << 1 | bits << 4,))
    varint.write(header, len(vector))
    if layout not in (_DENSE, _TOP_K):
        varint.write(header, len(values))
    return b"".join((header, indices, body))


def _read(data: memoryview) -> tuple[int, np.ndarray | None, np.ndarray]:
    """A piece's length, the places of its values (None for all), and the values."""
    dtype, layout, bits = _DTYPES[data[0] & 1], data[0] >> 1 & 7, data[0] >> 4
    length, offset = varint.read(data, 1)
    if layout == _TOP_K:
        places, values = top_k.decode(data[offset:])
        return length, places, values.astype(dtype)
    count, offset = (length, offset) if layout == _DENSE else varint.read(data, offset)
    where = None
    if layout == _BITMAP:
        indices = np.frombuffer(data, np.uint8, -(-length // 8), offset)
        # NumPy finds the true ones among booleans ten times as fast as among bytes.
        where, offset = np.flatnonzero(np.unpackbits(indices).view(bool)), offset + indices.nbytes
    elif layout != _DENSE:
        indices = np.frombuffer(data, _GAP_DTYPES[layout - _GAPS], count, offset)
        where, offset = np.cumsum(indices, dtype=np.int64), offset + indices.nbytes
    if bits:
        return length, where, quantising.decode(data[offset:], count, bits).astype(dtype)
    return length, where, np.frombuffer(data, dtype, count, offset)


def _lay_out(vector: np.ndarray, value_bytes: float) -> tuple[int, bytes, np.ndarray]:
    """The smallest layout, with its indices and the values that it keeps."""
    present = vector != 0
    count, bitmap = int(np.count_nonzero(present)), -(-len(vector) // 8)
    saved = (len(vector) - count) * value_bytes - 2
    if min(count, bitmap) < saved:
        where = np.flatnonzero(present)
        if count < bitmap:
            gaps = np.diff(where, prepend=0)
            width = int(np.searchsorted([1 << 8, 1 << 16], gaps.max(initial=0), side="right"))
            if count * _GAP_DTYPES[width].itemsize < min(bitmap, saved):
                return _GAPS + width, gaps.astype(_GAP_DTYPES[width]).tobytes(), vector[where]
        if bitmap < saved:
            return _BITMAP, np.packbits(present).tobytes(), vector[where]
    return _DENSE, b"", np.ascontiguousarray(vector)
