"""Models and drifts as bytes: exact or quantised, and dense or as indices and values.

A packed vector is a tag (its dtype, layout and bits), its length, its layout's indices, and its
values. A vector with buffers is two of these in a row, since buffers are never quantised.
"""

from __future__ import annotations

import numpy as np

from . import varint

#: What the ``compression`` setting may be, and the bits of a value under each.
BITS = {None: 0, "int8": 8, "int4": 4}

_DTYPES = (np.dtype("<f4"), np.dtype("<f8"))
#: Layouts: every value, a bit for each entry, or the gaps between non-zeros in one of three widths.
_DENSE, _BITMAP, _GAPS = 0, 1, 2
_GAP_DTYPES = (np.dtype("u1"), np.dtype("<u2"), np.dtype("<u4"))

#: This many values share a scale, so that one large value coarsens only its neighbours.
_BLOCK = 32
#: A block's scale is one byte: its place among these shares of the largest value. They are exact
#: in binary, so every machine decodes the same numbers.
_SCALES = np.ldexp((16 - np.arange(256) % 8) / 16, -(np.arange(256) // 8))


def pack(vector: np.ndarray, bits: int = 0, weights: int | None = None) -> bytes:
    """Pack a vector. With ``bits``, its first ``weights`` entries (or all) are quantised."""
    out = bytearray()
    if bits and weights is not None and weights < len(vector):
        _write(out, vector[:weights], bits)
        vector, bits = vector[weights:], 0
    _write(out, vector, bits)
    return bytes(out)


def unpack(data: bytes) -> np.ndarray:
    vector, offset = _read(data, 0)
    return vector if offset == len(data) else np.concatenate([vector, _read(data, offset)[0]])


def _write(out: bytearray, vector: np.ndarray, bits: int) -> None:
    largest = float(np.abs(vector).max(initial=0)) if bits else 0.0
    if not 1e-30 < largest < 1e30:  # the scale travels as a float32
        bits = 0
    layout, indices, values = _lay_out(vector, bits / 8 or vector.itemsize)
    out.append(_DTYPES.index(vector.dtype) | layout << 1 | bits << 4)
    varint.write(out, len(vector))
    if layout != _DENSE:
        varint.write(out, len(values))
    out += indices
    out += _quantise(values, largest, bits) if bits else np.ascontiguousarray(values).data


def _read(data: bytes, offset: int) -> tuple[np.ndarray, int]:
    tag = data[offset]
    dtype, layout, bits = _DTYPES[tag & 1], tag >> 1 & 7, tag >> 4
    length, offset = varint.read(data, offset + 1)
    count, offset = (length, offset) if layout == _DENSE else varint.read(data, offset)

    def take(kind: np.dtype | str, count: int) -> np.ndarray:
        nonlocal offset
        array = np.frombuffer(data, kind, count, offset)
        offset += array.nbytes
        return array

    where: slice | np.ndarray = slice(None)
    if layout == _BITMAP:
        # NumPy finds the true ones among booleans ten times as fast as among bytes.
        where = np.flatnonzero(np.unpackbits(take("u1", -(-length // 8))).view(bool))
    elif layout != _DENSE:
        where = np.cumsum(take(_GAP_DTYPES[layout - _GAPS], count), dtype=np.int64)
    vector = (np.empty if layout == _DENSE else np.zeros)(length, dtype)
    if bits:
        largest, scales = take("<f4", 1)[0], take("u1", -(-count // _BLOCK))
        codes = take("u1", -(-count * bits // 8))
        if bits == 4:
            codes = np.stack([codes & 15, codes >> 4], axis=1).ravel()[:count]
        vector[where] = (codes - float(_levels(bits))) * _steps(largest, scales, bits)[:count]
    else:
        vector[where] = take(dtype, count)
    return vector, offset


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
    return _DENSE, b"", vector


def _quantise(values: np.ndarray, largest: float, bits: int) -> bytes:
    top = np.nextafter(np.float32(largest), np.float32(np.inf))
    peaks = np.maximum.reduceat(np.abs(values), np.arange(0, len(values), _BLOCK))
    # The smallest scale that still reaches the block's peak.
    scales = (np.searchsorted(-_SCALES, -(peaks / float(top)), side="right") - 1).astype(np.uint8)
    codes = np.rint(values / _steps(top, scales, bits)[: len(values)]) + _levels(bits)
    packed = codes.astype(np.uint8)
    if bits == 4:
        packed = np.append(packed, np.zeros(len(packed) % 2, np.uint8))
        packed = packed[::2] | packed[1::2] << 4
    return top.astype("<f4").tobytes() + scales.tobytes() + packed.tobytes()


def _steps(largest: float, scales: np.ndarray, bits: int) -> np.ndarray:
    return np.repeat(_SCALES[scales] * (float(largest) / _levels(bits)), _BLOCK)


def _levels(bits: int) -> int:
    """How many steps there are on each side of zero."""
    return (1 << bits - 1) - 1
