"""The infos of many environments as one dict of arrays and masks, the way Gymnasium does it.

Gymnasium types each array by its first value, and so rounds a 0.7 that follows a 0. Here the
array is the same whenever that loses nothing, and wider otherwise.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...workers.envs.step_batch import StepBatch, info_columns


def indexed_infos(parts: Iterable[StepBatch]) -> list[tuple[int, dict[str, Any]]]:
    """Pairs of an index and its info, in the order of the indices."""
    return sorted(pair for one in parts for pair in zip(one.indices, one.each_info(), strict=True))


def vector_infos(parts: Sequence[StepBatch], n: int) -> dict[str, Any]:
    """The infos of a whole step. Records that all hosts have in one form are read as columns."""
    schema, records, after = parts[0].schema, b"", 0
    for indices, _, _, own, infos in parts:
        if own is None or own != schema or indices[0] != after:
            return batch_infos(indexed_infos(parts), n)
        records, after = records + infos, indices[-1] + 1
    if not schema:
        return {}
    batch, masks = {}, np.ones((len(schema), n), np.bool_)
    for (key, column), mask in zip(info_columns(schema, records).items(), masks, strict=True):
        batch[key], batch["_" + key] = column, mask
    return batch


def join_infos(blocks: Sequence[dict[str, Any]], spans: Sequence[slice]) -> dict[str, Any]:
    """The infos of several vector environments, as those of one that has all their members."""
    joined: dict[str, Any] = {}
    for key in dict.fromkeys(key for block in blocks for key in block):
        values = [block.get(key) for block in blocks]
        given = [(own, span) for own, span in zip(values, spans, strict=True) if own is not None]
        if any(isinstance(own, dict) for own in values):
            joined[key] = join_infos([own or {} for own in values], spans)
            continue
        arrays = [np.asarray(own) for own, _ in given] or [np.array(None)]
        if any(np.shape(own)[:1] not in ((), (span.stop - span.start,)) for own, span in given):
            members = [index for _, span in given for index in range(span.start, span.stop)]
            shared = [own for own, span in given for _ in range(span.start, span.stop)]
            joined[key] = _objects(members, shared, spans[-1].stop)  # each has its block's
            continue
        whole = np.zeros((spans[-1].stop, *arrays[0].shape[1:]), np.result_type(*arrays))
        if whole.dtype == object:
            whole[...] = None
        for own, span in given:
            whole[span] = own
        joined[key] = whole
        has_mask = str(key).startswith("_") or any(f"_{key}" in block for block in blocks)
        if len(given) < len(blocks) and not has_mask:
            sizes = [span.stop - span.start for span in spans]
            joined[f"_{key}"] = np.repeat([own is not None for own in values], sizes)
    return joined


def batch_infos(infos: Iterable[tuple[int, dict[str, Any]]], n: int) -> dict[str, Any]:
    """Batch pairs of an index and its info, which come in the order of the indices."""
    columns: dict[str, tuple[list[int], list[Any]]] = {}
    for index, info in infos:
        for key, value in info.items():
            if key not in columns:
                columns[key] = [], []
            indices, values = columns[key]
            indices.append(index)
            values.append(value)
    batch = {}
    for key, (indices, values) in columns.items():
        batch[key] = (
            _objects(indices, values, n) if key == "final_obs" else _column(indices, values, n)
        )
        batch[f"_{key}"] = _spread(indices, np.ones(len(indices), np.bool_), n)
    return batch


def _column(indices: list[int], values: list[Any], n: int) -> Any:
    first, kinds = values[0], set(map(type, values))
    if isinstance(first, dict):
        if all(issubclass(kind, dict) for kind in kinds):
            return batch_infos(zip(indices, values, strict=True), n)
    elif len(kinds) == 1 and (type(first) in (float, bool) or isinstance(first, np.number)):
        return _spread(indices, np.array(values), n)
    elif kinds == {int} and max(values) < 2**63 and min(values) >= -(2**63):
        return _spread(indices, np.array(values, int), n)
    elif _is_numeric(first) and (exact := _exact(values)) is not None:
        return _spread(indices, exact, n)
    return _objects(indices, values, n)


def _is_numeric(value: Any) -> bool:
    return type(value) in (int, float, bool) or isinstance(value, np.number | np.ndarray)


def _exact(values: list[Any]) -> np.ndarray | None:
    """The values as an array of the first's type, or else of their common one, if none changes."""
    try:
        arrays = [np.asarray(value) for value in values]
    except ValueError:  # a ragged list
        return None
    if len({array.shape for array in arrays}) > 1:
        return None
    dtypes = {array.dtype for array in arrays}
    if len(dtypes) == 1 and isinstance(values[0], np.ndarray):
        return np.stack(arrays)
    if not all(dtype.kind in "biufc" for dtype in dtypes):
        return None
    for dtype in (arrays[0].dtype, np.result_type(*dtypes)):
        with warnings.catch_warnings(action="ignore"):  # of casts that the check then refuses
            cast = [array.astype(dtype) for array in arrays]
        if all(map(_same, cast, arrays)):
            return np.stack(cast)
    return None


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether the values are exactly equal. NumPy would round an int to compare it to a float."""
    pairs = zip(a.ravel().tolist(), b.ravel().tolist(), strict=True)
    return all(x == y or (x != x and y != y) for x, y in pairs)


def _spread(indices: list[int], values: np.ndarray, n: int) -> np.ndarray:
    if len(indices) == n:
        return values
    array = np.zeros((n, *values.shape[1:]), values.dtype)
    array[indices] = values
    return array


def _objects(indices: Sequence[int], values: Sequence[Any], n: int) -> np.ndarray:
    array = np.full(n, None, object)
    for index, value in zip(indices, values, strict=True):
        array[index] = value
    return array
