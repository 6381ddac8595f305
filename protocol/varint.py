"""Unsigned integers in as few bytes as they need (LEB128)."""

from __future__ import annotations


def write(out: bytearray, value: int) -> None:
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)


def read(data: bytes | memoryview, offset: int) -> tuple[int, int]:
    """The integer at ``offset``, and the offset after it."""
    value = shift = 0
    while (byte := data[offset]) > 0x7F:
        value |= (byte & 0x7F) << shift
        shift += 7
        offset += 1
    return value | byte << shift, offset + 1
