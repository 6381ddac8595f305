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
from .shared import Offer, Region

#: These take an action each. Every other operation takes a tuple of arguments.
STEPS = frozenset({"step_next", "step_same", "step_only", "simulate"})
#: These are answered with `StepBatch`. Every other operation gives a value for each environment.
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


class StepBatch(NamedTuple):
    """The steps of some environments of one host."""

    indices: Sequence[int]
    #: A tree. Its arrays are read-only, and shared ones change with the host's next reply.
    observations: Tree
    rewards: np.ndarray
    #: Two rows: terminated and truncated.
    endings: np.ndarray
    #: None if all are empty.
    infos: list[dict[str, Any]] | None


def write(message: Command | Reply) -> bytes:
    return msgpack.packb(message)


def read(data: bytes) -> Any:
    """The fields of a `Command` or a `Reply`."""
    return msgpack.unpackb(data, use_list=False)


def pack(tree: Tree, region: Region | None = None) -> Any:
    kind = type(tree)
    if kind is np.ndarray and tree.dtype.kind in "biufc":
        if region and tree.nbytes and (offset := region.claim(tree.nbytes)) is not None:
            np.ndarray(tree.shape, tree.dtype, region.memory, offset)[...] = tree
            return _SHARED, tree.dtype.str, tree.shape, offset
        return _ARRAY, tree.dtype.str, tree.shape, tree.tobytes()
    if kind is dict and all(type(key) is str for key in tree):
        return _DICT, list(tree), [pack(part, region) for part in tree.values()]
    if kind is tuple:
        return _TUPLE, [pack(part, region) for part in tree]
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
    return dict(zip(packed[1], parts, strict=True)) if tag == _DICT else tuple(parts)


def pack_rows(observations: Tree, columns: Sequence[Sequence[Any]], region: Region | None) -> Any:
    """``columns`` are the rewards, terminations, truncations and infos."""
    rewards, terminations, truncations, infos = columns
    n = len(rewards)
    return (
        pack(observations, region),
        np.array(rewards, np.float64).reshape(n).tobytes(),
        np.array((terminations, truncations), np.bool_).reshape(2, n).tobytes(),
        _pack_infos(infos) if any(infos) else None,
    )


def unpack_rows(indices: Sequence[int], payload: Any, memory: mmap.mmap | None) -> StepBatch:
    observations, rewards, endings, infos = payload
    return StepBatch(
        indices,
        unpack(observations, memory),
        np.frombuffer(rewards),
        np.ndarray((2, len(indices)), np.bool_, endings),
        infos and _unpack_infos(infos),
    )


def _pack_infos(infos: Sequence[dict[str, Any]]) -> Any:
    """Pickle is slow on NumPy's scalars, so numbers under the same keys go as columns.

    For 64 infos of 4 scalars, there and back, that took 0.25 ms against 1.0 ms.
    """
    for info in infos:
        if not isinstance(info, dict):
            raise TypeError(f"an info must be a dict, got {type(info).__name__}")
    keys = list(infos[0])
    if all(list(info) == keys for info in infos):
        columns = {key: _column([info[key] for info in infos]) for key in keys}
        if all(column is not None for column in columns.values()):
            return pack(columns)
    return _PICKLE, cloudpickle.dumps(list(infos))


def _column(values: list[Any]) -> Any:
    kinds = set(map(type, values))
    if kinds <= _NUMBER_TYPES:
        return values
    return np.array(values) if len(kinds) == 1 and isinstance(values[0], np.number) else None


def _unpack_infos(packed: Any) -> list[dict[str, Any]]:
    infos = unpack(packed)
    if type(infos) is list:
        return infos
    return [dict(zip(infos, row, strict=True)) for row in zip(*infos.values(), strict=True)]
