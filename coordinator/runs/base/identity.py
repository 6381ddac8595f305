"""A run's identity: plain values that must stay the same when the run is resumed."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from ....common.parameters import spell

#: Parameters of an estimator that don't change what it learns.
_INCIDENTAL = ("verbose", "n_jobs", "memory")
#: A value that takes more characters than this isn't shown in an error.
_SHOWN = 60
_HASHED_BYTES = 2**22
_STORED_NAMES = {"parameters": "param"}


def describe_learner(learner: Any) -> dict[str, Any]:
    """The learner's class, and its parameters if it has ``get_params``."""
    parameters = learner.get_params() if hasattr(learner, "get_params") else {}
    return {"the learner": type(learner).__name__} | {
        f"the learner's {name}": plain(value)
        for name, value in parameters.items()
        if name.rpartition("__")[2] not in _INCIDENTAL
    }


def describe_classes(classes: Any) -> dict[str, Any]:
    return {"classes": None if classes is None else plain(np.unique(list(classes)).tolist())}


def plain(value: Any) -> Any:
    """``value`` for JSON. A function is known by its name, and other objects by their class."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, np.ndarray) or sparse.issparse(value):
        return fingerprint(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=str)
    if isinstance(value, partial):
        return plain([value.func, value.args, value.keywords])
    return getattr(value, "__name__", type(value).__name__)


def stored_name(name: str) -> str:
    """An entry's key in a checkpoint. The format spells a marked parameter with dashes."""
    return spell(name, lambda key, _: "--" + _STORED_NAMES.get(key, key).replace("_", "-"))


def differences(saved: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """A phrase for each entry that both have, with different values."""
    found = []
    for name, value in now.items():
        if (earlier := saved.get(stored_name(name), value)) != value:
            was, is_now = repr(earlier), repr(value)
            is_short = max(len(was), len(is_now)) <= _SHOWN
            found.append(f"{name} was {was} and is {is_now}" if is_short else f"{name} changed")
    return found


def fingerprint(*tables: Any) -> str:
    """A hash of the values in arrays, sparse matrices and pandas objects, however they are held."""
    digest = hashlib.sha256()
    for table in tables:
        digest.update(json.dumps(list(map(int, table.shape))).encode())
        for array in _arrays(table):
            step = max(1, _HASHED_BYTES // max(1, array[:1].nbytes))
            for start in range(0, len(array), step):
                block = array[start : start + step]
                is_numeric = block.dtype.kind in "biuf"
                digest.update(block.tobytes() if is_numeric else ascii(block.tolist()).encode())
    return digest.hexdigest()


def _arrays(table: Any) -> list[np.ndarray]:
    if sparse.issparse(table):
        table = table.tocsr()
        return [table.data, table.indices, table.indptr]
    if hasattr(table, "columns"):
        return [np.asarray(column) for _, column in table.items()]
    return [np.atleast_1d(np.asarray(table))]
