"""Spaces, networks and environments as JSON, so that a run directory needs no pickle."""

from __future__ import annotations

import json
import pkgutil
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.envs.registration import EnvSpec, registry


def describe_space(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"Dict": [[key, describe_space(part)] for key, part in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"Tuple": [describe_space(part) for part in space]}
    if isinstance(space, spaces.Text):
        return {"Text": {"max_length": space.max_length, "min_length": space.min_length}}
    if isinstance(space, spaces.MultiBinary):  # one of 3 doesn't equal one of [3]
        return {"MultiBinary": {"n": np.array(space.n).tolist()}}
    dtype = space.dtype.name
    if isinstance(space, spaces.Discrete):
        unusual = {} if dtype == "int64" else {"dtype": dtype}  # older Gymnasiums take none
        return {"Discrete": {"n": int(space.n), "start": int(space.start), **unusual}}
    if isinstance(space, spaces.MultiDiscrete):
        nvec, start = space.nvec.tolist(), space.start.tolist()
        return {"MultiDiscrete": {"nvec": nvec, "start": start, "dtype": dtype}}
    low, high = _describe_bound(space.low), _describe_bound(space.high)
    return {"Box": {"low": low, "high": high, "shape": list(space.shape), "dtype": dtype}}


def space_from(description: Mapping[str, Any]) -> Space:
    ((kind, fields),) = dict(description).items()
    if kind == "Dict":
        return spaces.Dict([(key, space_from(part)) for key, part in fields])
    if kind == "Tuple":
        return spaces.Tuple(map(space_from, fields))
    if kind == "Box":
        shape, dtype = tuple(fields["shape"]), np.dtype(fields["dtype"])
        low, high = (np.resize(np.array(fields[end], dtype), shape) for end in ("low", "high"))
        return spaces.Box(low, high, shape, dtype.type)
    simple = (spaces.Text, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete)
    return {one.__name__: one for one in simple}[kind](**fields)


def _describe_bound(bound: np.ndarray) -> list[Any]:
    """One value if all are the same. JSON has no infinity, so that is the string "inf"."""
    values = bound.ravel()
    values = values[:1] if (values == values[:1]).all() else values
    return [value if np.isfinite(value) else str(value) for value in values.tolist()]


def import_path(thing: Any) -> str | None:
    """The ``module:name`` that leads to a class or a function, if one does."""
    path = f"{getattr(thing, '__module__', '')}:{getattr(thing, '__qualname__', '')}"
    try:
        return path if pkgutil.resolve_name(path) is thing else None
    except (ImportError, AttributeError, ValueError):
        return None


def as_spec(env: Any) -> dict[str, Any]:
    """An id or a spec, as a spec with only the entries that say something."""
    spec = env if isinstance(env, dict) else {"id": env}
    return {key: value for key, value in spec.items() if value}


def describe_env(env: Any) -> Any:
    """The id or the spec, with its functions by their import paths. None if it has no such form."""

    def by_path(thing: Any) -> Any:
        if isinstance(thing, np.generic):
            return thing.item()
        if (path := import_path(thing)) is None or path.startswith("__main__:"):
            raise TypeError
        return path

    if isinstance(env, EnvSpec):
        return env.id if registry.get(env.id) == env else None
    try:
        if isinstance(env, Mapping):
            json.dumps(env.get("kwargs"), default=np.generic.item)  # a path wouldn't do for these
            return json.loads(json.dumps(dict(env), default=by_path))
        return env if isinstance(env, str) else {"entry_point": by_path(env)}
    except TypeError:
        return None
