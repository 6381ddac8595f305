"""Values in 8 or 4 bits each, with a scale for every 32 of them."""

from __future__ import annotations

import numpy as np

#: This many values share a scale, so that one large value coarsens only its neighbours.
_BLOCK = 32
#: A block's scale is one byte: its place among these shares of the largest value. They are exact
#: in binary, so every machine decodes the same numbers.
_SCALES = np.ldexp((16 - np.arange(256) % 8) / 16, -(np.arange(256) // 8))


def encode(values: np.ndarray, largest: float, bits: int) -> bytes:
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


def decode(data: memoryview, count: int, bits: int) -> np.ndarray:
    largest = np.frombuffer(data, "<f4", 1)[0]
    scales = np.frombuffer(data, np.uint8, -(-count // _BLOCK), 4)
    codes = np.frombuffer(data, np.uint8, offset=4 + len(scales))
    if bits == 4:
        codes = np.stack([codes & 15, codes >> 4], axis=1).ravel()[:count]
    values: np.ndarray = (codes - float(_levels(bits))) * _steps(largest, scales, bits)[:count]
    return values


def _steps(largest: float, scales: np.ndarray, bits: int) -> np.ndarray:
    return np.repeat(_SCALES[scales] * (float(largest) / _levels(bits)), _BLOCK)


def _levels(bits: int) -> int:
    """How many steps there are on each side of zero."""
    return (1 << bits - 1) - 1
