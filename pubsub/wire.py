"""Messages as ZeroMQ frames, and what they cost on a link and in a queue.

The first byte of a message says what follows:

    0  the bytes themselves
    1  a pickle
    2  the lengths of a pickle and of its large buffers, which follow in frames of their own
    3  the number of the Sub that this connection's next messages are for

Whatever is longer than `MAX_FRAME` goes on in further frames, so that a listener can refuse
larger ones from peers that it has yet to check.
"""

import pickle
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import cloudpickle
import zmq

MAX_FRAME = 64 * 2**20
CURVE_OVERHEAD = 33  # per frame: command name, nonce, authenticator and flags
WINDOW = 128 * 2**20  # the total `weight` of the messages that one link may leave unread

_BYTES, _PICKLE, _BUFFERS, _ADDRESS = b"\0", b"\1", b"\2", b"\3"
_ADDRESS_FORMAT = struct.Struct("<cI")
_LARGE = 64 * 2**10  # from this size on, a copy costs more than a frame
_RELAY_OVERHEAD = 96  # Dask's framing, and the names of the two ends

Frames = Sequence[Any]  # each is bytes, a memoryview or a zmq.Frame


def frame_size(n: int) -> int:
    """The size on a plain direct link of a `bytes` message of length n."""
    full, rest = divmod(n + 1, MAX_FRAME)
    return full * _framed(MAX_FRAME) + (_framed(rest) if rest else 0)


def link_size(frames: Frames, route: str, encrypted: bool) -> int:
    """The size of a message on a link. On the relay it is an estimate, for one of the two hops."""
    if route == "relay":
        return _RELAY_OVERHEAD + sum(map(len, frames))
    extra = CURVE_OVERHEAD if encrypted else 0
    if len(frames) == 1:
        return _framed(len(frames[0]) + extra)
    return sum([_framed(len(frame) + extra) for frame in frames])


def weight(frames: Frames) -> int:
    """A message's size, clipped so that a window holds from 8 to 4,096 messages."""
    return min(max(sum(map(len, frames)), WINDOW // 4096), WINDOW // 8)


def address(number: int) -> bytes:
    """What goes before a message that is for another Sub than the last on its connection."""
    return _ADDRESS_FORMAT.pack(_ADDRESS, number)


def addressee(frames: Frames) -> int | None:
    """The number in an `address`, or None for a message."""
    if len(frames[0]) != _ADDRESS_FORMAT.size:
        return None
    tag, number = _ADDRESS_FORMAT.unpack(frames[0])
    return number if tag == _ADDRESS else None


def encode(message: Any, copy: bool = True) -> Frames:
    """The frames of a message. With `copy=False` they share the memory of its large arrays."""
    if type(message) is bytes:
        return _split(_BYTES + message)
    buffers: list[memoryview] = []

    def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if len(view) >= _LARGE:
            buffers.append(view)
        return len(view) < _LARGE

    pickled = cloudpickle.dumps(message, protocol=5, buffer_callback=stays_in_pickle)
    if not buffers:
        return _split(_PICKLE + pickled)
    lengths = struct.pack(f"<{1 + len(buffers)}Q", len(pickled), *map(len, buffers))
    arrays = [frame for buffer in buffers for frame in _split(buffer, copy)]
    return [_BUFFERS + lengths, *_split(pickled), *arrays]


def decode(frames: Frames) -> Any:
    first, *rest = [memoryview(frame) for frame in frames]
    tag, body = first[:1], first[1:]
    if tag == _BYTES:
        return b"".join([body, *rest])
    if tag == _PICKLE:
        return pickle.loads(b"".join([body, *rest]) if rest else body)
    pieces = iter(rest)
    pickled, *buffers = (_join(pieces, length) for (length,) in struct.iter_unpack("<Q", body))
    return pickle.loads(pickled, buffers=buffers)


def _framed(n: int) -> int:
    return n + (2 if n < 256 else 9)


def _split(data: bytes | memoryview, copy: bool = True) -> Frames:
    if len(data) < _LARGE:
        return [data]
    # All the links that send a zmq.Frame share its memory.
    view = memoryview(data)
    return [zmq.Frame(view[i : i + MAX_FRAME], copy=copy) for i in range(0, len(view), MAX_FRAME)]


def _join(pieces: Iterator[memoryview], length: int) -> memoryview | bytearray:
    """The next `length` bytes, writable, and copied only if they have to be."""
    taken = [next(pieces) for _ in range(0, length, MAX_FRAME)]
    return taken[0] if len(taken) == 1 and not taken[0].readonly else bytearray().join(taken)
