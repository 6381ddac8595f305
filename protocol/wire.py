"""Messages as bytes: one byte for the kind, then the fields in order.

Integers are varints and floats are float32, so a control message takes about ten bytes.
"""

from __future__ import annotations

import dataclasses
import math
import struct
from collections.abc import Callable
from typing import Any

from . import messages as m
from . import varint

_FLOAT = struct.Struct("<f")
_BITS = struct.Struct("<I")
_LARGEST = 3.4028234663852886e38


def round_up(value: float) -> float:
    """The nearest float32 that isn't smaller. φ travels so, and θ as ``-round_up(-θ)``.

    Rounding in these directions can end a subround early, but never breaks the guarantee.
    """
    if value > _LARGEST:
        return math.inf
    packed = _FLOAT.pack(max(value, -_LARGEST))
    (nearest,) = _FLOAT.unpack(packed)
    if nearest >= value:
        return float(nearest)
    (bits,) = _BITS.unpack(packed)
    return float(_FLOAT.unpack(_BITS.pack(bits + (1 if value > 0 else -1)))[0])


def _write_float(out: bytearray, value: float) -> None:
    out += _FLOAT.pack(math.copysign(math.inf, value) if abs(value) > _LARGEST else value)


def _read_float(data: bytes, offset: int) -> tuple[float, int]:
    return _FLOAT.unpack_from(data, offset)[0], offset + _FLOAT.size


def _write_bytes(out: bytearray, value: bytes) -> None:
    varint.write(out, len(value))
    out += value


def _read_bytes(data: bytes, offset: int) -> tuple[bytes, int]:
    size, offset = varint.read(data, offset)
    return data[offset : offset + size], offset + size


def _write_position(out: bytearray, position: m.Position) -> None:
    for value in (len(position), *position):
        varint.write(out, value)


def _read_position(data: bytes, offset: int) -> tuple[m.Position, int]:
    size, offset = varint.read(data, offset)
    values = []
    for _ in range(size):
        value, offset = varint.read(data, offset)
        values.append(value)
    return tuple(values), offset


def _write_mark(out: bytearray, mark: m.Mark) -> None:
    _write_position(out, (mark.steps, mark.rows, *mark.position))


def _read_mark(data: bytes, offset: int) -> tuple[m.Mark, int]:
    values, offset = _read_position(data, offset)
    return m.Mark(values[2:], values[0], values[1]), offset


_Reader = Callable[[bytes, int], tuple[Any, int]]


def _read_as(kind: Callable[[int], Any]) -> _Reader:
    def read(data: bytes, offset: int) -> tuple[Any, int]:
        value, offset = varint.read(data, offset)
        return kind(value), offset

    return read


_CODECS: dict[str, tuple[Callable[[bytearray, Any], None], _Reader]] = {
    "int": (varint.write, varint.read),
    "bool": (varint.write, _read_as(bool)),
    "Status": (varint.write, _read_as(m.Status)),
    "float": (_write_float, _read_float),
    "bytes": (_write_bytes, _read_bytes),
    "Position": (_write_position, _read_position),
    "Mark": (_write_mark, _read_mark),
}

KINDS: tuple[type, ...] = (
    *(m.Hello, m.Drain, m.Stop, m.Initialize, m.Theta, m.EndSubRound, m.EndRound),
    *(m.Resume, m.Admit, m.Dismiss),
    *(m.Join, m.Progress, m.Heartbeat, m.Offer, m.Increment, m.Fs, m.Xs),
)
_TAGS = {kind: tag for tag, kind in enumerate(KINDS)}
_FIELDS = [[(f.name, *_CODECS[str(f.type)]) for f in dataclasses.fields(kind)] for kind in KINDS]


def encode(message: m.Order | m.Notice) -> bytes:
    tag = _TAGS[type(message)]
    out = bytearray((tag,))
    for name, write, _ in _FIELDS[tag]:
        write(out, getattr(message, name))
    return bytes(out)


def decode(data: bytes) -> Any:
    values, offset = [], 1
    for _, _, read in _FIELDS[data[0]]:
        value, offset = read(data, offset)
        values.append(value)
    return KINDS[data[0]](*values)
