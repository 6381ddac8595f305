"""Commands to a host and its replies: msgpack, with arrays as raw buffers.

Only what is neither a tree of arrays nor a list of numbers is pickled.
"""

from __future__ import annotations

import mmap
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

import cloudpickle
import msgpack
import numpy as np

from .batches import Tree
from .shared import Offer, SharedArray

#: These take an action each. Every other operation takes a tuple of arguments.
STEPS = frozenset({"step_next", "step_same", "step_only", "simulate"})
#: These are answered with a `StepBatch`. Every other operation gives a value for each environment.
OBSERVING = STEPS | {"reset", "observe"}

#: What the client can do with shared memory.
NO_SHARING, MAY_SHARE, SHARING = range(3)

_ARRAY, _SHARED, _DICT, _TUPLE, _NUMBERS, _PICKLE = range(6)
_NUMBER_TYPES = frozenset({int, float, bool})


class Command(NamedTuple):
    ticket: int
    operation: str
    indices: Sequence[int]
    #: A packed tree, with a row for each index.
    arguments: Any
    #: Whether to answer for some environments before the others are done.
    eager: bool = False
    sharing: int = NO_SHARING
    #: After this many seconds, an environment in a child process is given up.
    timeout: float | None = None


class Reply(NamedTuple):
    ticket: int
    #: The environments that succeeded.
    indices: Sequence[int]
    payload: Any
    failures: Sequence[Sequence[Any]] = ()
    offer: Offer | None = None


def write(message: Command | Reply) -> bytes:
    return msgpack.packb(message, buf_size=1024)  # by default it allocates 256 kB each time


def read(data: bytes) -> Any:
    """The fields of a `Command` or a `Reply`."""
    return msgpack.unpackb(data, use_list=False)


def pack(tree: Tree) -> Any:
    kind = type(tree)
    if kind is SharedArray:
        return _SHARED, tree.dtype, tree.shape, tree.offset
    if kind is np.ndarray and tree.dtype.kind in "biufc":
        return _ARRAY, tree.dtype.str, tree.shape, tree.tobytes()
    if kind is dict:
        keys = [*tree] if all(type(key) is str for key in tree) else cloudpickle.dumps([*tree])
        return _DICT, keys, [pack(part) for part in tree.values()]
    if kind is tuple:
        return _TUPLE, [pack(part) for part in tree]
    if kind is list and all(type(x) in _NUMBER_TYPES and abs(x) < 2**63 for x in tree):
        return _NUMBERS, tree
    return _PICKLE, cloudpickle.dumps(tree)


def unpack(packed: Any, memory: mmap.mmap | None = None, *, copy: bool = False) -> Tree:
    """The tree. Without ``copy``, its arrays are read-only views of the message."""
    tag = packed[0]
    if tag <= _SHARED:
        _, dtype, shape, data = packed
        source = (data,) if tag == _ARRAY else (memory, data)
        array = np.ndarray(shape, dtype, *source)
        return array.copy() if copy else array
    if tag == _PICKLE:
        return pickle.loads(packed[1])
    if tag == _NUMBERS:
        return list(packed[1])
    parts = [unpack(part, memory, copy=copy) for part in packed[-1]]
    if tag == _DICT:
        keys = pickle.loads(packed[1]) if type(packed[1]) is bytes else packed[1]
        return dict(zip(keys, parts, strict=True))
    return tuple(parts)
