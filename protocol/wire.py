"""Messages as bytes: a tag byte with the kind and the status, then the fields in order.

Integers are varints and floats are float32, so a control message takes 3 to 12 bytes. A typical
increment takes 8, where msgpack takes 13. A large vector's pieces travel beside the rest of their
message, so that they needn't be joined.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
import struct
from collections.abc import Callable
from typing import Any

from . import messages as m
from . import varint
from .vectors import Packed

#: A message's bytes; or those without its vector, and then that vector's pieces.
Encoded = bytes | tuple[bytes, Packed]

#: A vector of this many bytes is large.
_LARGE = 2**17
_FLOAT, _DOUBLE = struct.Struct("<f"), struct.Struct("<d")
_BITS, _CHANGE = struct.Struct("<I"), struct.Struct("<QQdd?")
_LARGEST = 3.4028234663852886e38


def round_up(value: float) -> float:
    """The nearest float32 that isn't smaller. φ is rounded up, and θ down: ``-round_up(-θ)``.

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


def _write_double(out: bytearray, value: float) -> None:
    out += _DOUBLE.pack(value)


def _read_double(data: bytes, offset: int) -> tuple[float, int]:
    return _DOUBLE.unpack_from(data, offset)[0], offset + _DOUBLE.size


def _write_packed(out: bytearray, pieces: Packed) -> None:
    """Each piece after its length, whose lowest bit says whether another follows."""
    for number, piece in enumerate(pieces, 1):
        varint.write(out, len(piece) << 1 | (number < len(pieces)))
        out += piece


def _read_packed(data: bytes, offset: int) -> tuple[Packed, int]:
    pieces: Packed = []
    while True:
        size, start = varint.read(data, offset)
        offset = start + (size >> 1)
        pieces.append(data[start:offset])
        if not size & 1:
            return pieces, offset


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


def _write_logs(out: bytearray, logs: m.Logs) -> None:
    varint.write(out, len(logs))
    for name, value in logs:
        _write_bytes(out, name.encode())
        _write_float(out, value)


def _read_logs(data: bytes, offset: int) -> tuple[m.Logs, int]:
    size, offset = varint.read(data, offset)
    logs = []
    for _ in range(size):
        name, offset = _read_bytes(data, offset)
        value, offset = _read_float(data, offset)
        logs.append((str(name, "utf-8"), value))
    return tuple(logs), offset


def _write_bytes(out: bytearray, value: bytes) -> None:
    varint.write(out, len(value))
    out += value


def _read_bytes(data: bytes, offset: int) -> tuple[bytes, int]:
    size, start = varint.read(data, offset)
    return bytes(data[start : start + size]), start + size


def _write_changes(out: bytearray, changes: m.Changes) -> None:
    _write_bytes(out, b"".join(_CHANGE.pack(*change) for change in changes))


def _read_changes(data: bytes, offset: int) -> tuple[m.Changes, int]:
    packed, offset = _read_bytes(data, offset)
    return tuple(map(m.Change._make, _CHANGE.iter_unpack(packed))), offset


_Reader = Callable[[bytes, int], tuple[Any, int]]


def _read_bool(data: bytes, offset: int) -> tuple[bool, int]:
    return bool(data[offset]), offset + 1


_CODECS: dict[str, tuple[Callable[[bytearray, Any], None], _Reader]] = {
    "int": (varint.write, varint.read),
    "bool": (varint.write, _read_bool),
    "float": (_write_float, _read_float),
    "Double": (_write_double, _read_double),
    "Packed": (_write_packed, _read_packed),
    "Position": (_write_position, _read_position),
    "Mark": (_write_mark, _read_mark),
    "Logs": (_write_logs, _read_logs),
    "bytes": (_write_bytes, _read_bytes),
    "Changes": (_write_changes, _read_changes),
}

KINDS: tuple[type, ...] = (
    *(m.Hello, m.Drain, m.Stop, m.Initialize, m.Theta, m.EndSubRound, m.EndRound),
    *(m.Resume, m.Place, m.Admit, m.Dismiss),
    *(m.Join, m.StatusUpdate, m.Supply, m.Heartbeat, m.Offer, m.Increment, m.Fs, m.Xs, m.Scored),
)
_TAGS = {kind: tag for tag, kind in enumerate(KINDS)}
_STATUSES = tuple(m.Status)
#: These rise only with a restart. While they are all 1, one bit of the tag replaces them.
_RESTART_COUNTS = ("epoch", "incarnation")
_STATUS_SHIFT, _NO_RESTARTS = 5, 0x80


class _Layout:
    """The fields of one kind of message, each with its codec, grouped by when they are sent."""

    def __init__(self, kind: type) -> None:
        fields = {f.name: _CODECS.get(str(f.type)) for f in dataclasses.fields(kind)}
        stamp = m.Notice if issubclass(kind, m.Notice) else m.Order
        stamped = {f.name for f in dataclasses.fields(stamp)}
        coded = [(name, *codec) for name, codec in fields.items() if codec]
        self.vector = next((f.name for f in dataclasses.fields(kind) if f.type == "Packed"), None)
        self.has_status = "status" in fields
        self.restart_counts = [field for field in coded if field[0] in _RESTART_COUNTS]
        rest = [field for field in coded if field[0] not in _RESTART_COUNTS]
        #: In the long messages, a mask leaves out the numbers that are zero.
        is_long, required = kind in (m.Initialize, m.Xs), {*stamped, self.vector}
        self.optional = [field for field in rest if is_long and field[0] not in required]
        self.always = [field for field in rest if field not in self.optional]
        self.defaults = {name: 1 for name, _, _ in self.restart_counts} | {
            name: read(bytes(8), 0)[0] for name, _, read in self.optional
        }


_LAYOUTS = [_Layout(kind) for kind in KINDS]


def encode(message: m.Order | m.Notice) -> Encoded:
    name = _LAYOUTS[_TAGS[type(message)]].vector
    if name and sum(map(len, pieces := getattr(message, name))) >= _LARGE:
        emptied: dict[str, Any] = {name: [b""]}
        return to_bytes(dataclasses.replace(message, **emptied)), pieces
    return to_bytes(message)


def to_bytes(message: m.Order | m.Notice) -> bytes:
    tag, values = _TAGS[type(message)], vars(message)
    layout = _LAYOUTS[tag]
    no_restarts = all(values[name] == 1 for name, _, _ in layout.restart_counts)
    out = bytearray((tag | values.get("status", 0) << _STATUS_SHIFT | no_restarts * _NO_RESTARTS,))
    fields = layout.always if no_restarts else layout.restart_counts + layout.always
    if layout.optional:
        given = [bool(values[name]) for name, _, _ in layout.optional]
        varint.write(out, sum(bit << place for place, bit in enumerate(given)))
        fields = [*fields, *itertools.compress(layout.optional, given)]
    for name, write, _ in fields:
        write(out, values[name])
    return bytes(out)


def decode(encoded: Encoded) -> Any:
    data, pieces = encoded if isinstance(encoded, tuple) else (encoded, None)
    tag, offset = data[0] & (1 << _STATUS_SHIFT) - 1, 1
    layout = _LAYOUTS[tag]
    values = dict(layout.defaults)
    if layout.has_status:
        values["status"] = _STATUSES[data[0] >> _STATUS_SHIFT & 3]
    fields = layout.always if data[0] & _NO_RESTARTS else layout.restart_counts + layout.always
    if layout.optional:
        mask, offset = varint.read(data, offset)
        fields = [*fields, *(f for place, f in enumerate(layout.optional) if mask >> place & 1)]
    for name, _, read in fields:
        values[name], offset = read(data, offset)
    if pieces and layout.vector:
        values[layout.vector] = pieces
    return KINDS[tag](**values)
