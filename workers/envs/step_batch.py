"""The steps of some environments of one host, as they travel.

Numbers go as packed records, one for each environment. The client can then join all its hosts'
as bytes, and read each column with one call, without making an object for any environment.
"""

from __future__ import annotations

import mmap
import pickle
import struct
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from . import wire
from .batches import Tree

OUTCOME = np.dtype([("reward", "<f8"), ("terminated", "?"), ("truncated", "?")])

#: What an info's record can hold, by `struct`'s code.
_DTYPES = {"d": "<f8", "f": "<f4", "e": "<f2", "q": "<i8", "i": "<i4", "h": "<i2", "b": "i1"}
_DTYPES |= {"Q": "<u8", "I": "<u4", "H": "<u2", "B": "u1", "?": "?"}
#: Each type's code, and whether the type is Python's.
_CODES: dict[type, tuple[str, bool]] = {float: ("d", True), int: ("q", True), bool: ("?", True)}
_CODES |= {np.dtype(dtype).type: (code, False) for code, dtype in _DTYPES.items()}
del _CODES[np.bool_]  # Gymnasium batches these as objects, as it does whatever is in "final_obs"

#: The key, the code, and whether the type is Python's, for each value of an info.
Schema = tuple[tuple[str, str, bool], ...]


class StepBatch(NamedTuple):
    indices: tuple[int, ...]
    #: A tree. Its arrays are read-only, and shared ones change with the host's next reply.
    observations: Tree
    #: Records of `OUTCOME`.
    outcomes: bytes
    #: If the infos have the same keys and types of number, they are records of this. Else a list.
    schema: Schema | None
    infos: Any

    def each_info(self) -> list[dict[str, Any]]:
        if self.schema is None:
            return list(self.infos)
        if not self.schema:
            return [{} for _ in self.indices]
        columns = info_columns(self.schema, self.infos)
        values = [columns[key].tolist() if plain else columns[key] for key, _, plain in self.schema]
        return [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]


def pack_steps(observations: Any, columns: Sequence[Sequence[Any]]) -> Any:
    """``observations`` are packed. ``columns`` are rewards, terminations, truncations and infos."""
    rewards, terminations, truncations, infos = columns
    outcomes = _outcome_struct(len(rewards))
    try:
        packed = outcomes.pack(*chain(*zip(rewards, terminations, truncations, strict=True)))
    except (struct.error, TypeError):  # a reward may be an array of one number
        numbers = np.array(rewards, np.float64).reshape(len(rewards))
        packed = outcomes.pack(*chain(*zip(numbers, terminations, truncations, strict=True)))
    return observations, packed, *(_pack_infos(infos) if any(infos) else ((), b""))


def unpack_steps(indices: Sequence[int], payload: Any, memory: mmap.mmap | None) -> StepBatch:
    observations, outcomes, schema, infos = payload
    infos = pickle.loads(infos) if schema is None else infos
    return StepBatch(tuple(indices), wire.unpack(observations, memory), outcomes, schema, infos)


def info_columns(schema: Schema, records: bytes) -> dict[str, np.ndarray]:
    table = np.frombuffer(records, _record_type(schema))
    return {key: table[key].copy() for key, _, _ in schema}


def _pack_infos(infos: Sequence[dict[str, Any]]) -> tuple[Schema | None, bytes]:
    for info in infos:
        if not isinstance(info, dict):
            raise TypeError(f"an info must be a dict, got {type(info).__name__}")
    values = tuple(chain(*[info.values() for info in infos]))
    if form := _info_form(len(infos), tuple(chain(*infos)), tuple(map(type, values))):
        try:
            return form[0], form[1].pack(*values)
        except struct.error:  # an integer of more than 64 bits
            pass
    return None, cloudpickle.dumps(list(infos))


@lru_cache(maxsize=64)
def _info_form(
    n: int, keys: tuple[Any, ...], types: tuple[type, ...]
) -> tuple[Schema, struct.Struct] | None:
    """The records for ``n`` infos with these keys and types in all, if they can have any."""
    fields = [*dict(zip(keys, types, strict=True)).items()]
    if fields * n != [*zip(keys, types, strict=True)]:
        return None
    for key, kind in fields:
        if type(key) is not str or key in ("", "final_obs") or kind not in _CODES:
            return None
    schema = tuple((key, *_CODES[kind]) for key, kind in fields)
    return schema, struct.Struct("<" + "".join(code for _, code, _ in schema) * n)


@lru_cache(maxsize=64)
def _outcome_struct(n: int) -> struct.Struct:
    return struct.Struct("<" + "d??" * n)


@lru_cache(maxsize=64)
def _record_type(schema: Schema) -> np.dtype[Any]:
    return np.dtype([(key, _DTYPES[code]) for key, code, _ in schema])
