"""Looks up the functions that a plain-dict spec names, and the parameters that they take."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium as gym

from ...common.errors import did_you_mean

WORKERS = __name__.rsplit(".", 2)[0]
_NOT_WRAPPERS = "vector", "Learner", "TorchLearner", "ColourJitter", "RandomShift"


def find(kind: str, entry: Any, homes: Mapping[str, Any]) -> partial[Any]:
    """The function for a name, or for a dict of a "name" and arguments.

    A name is ``module:function``, or a key of ``homes``, which gives the module that has it.
    """
    arguments = dict(entry) if isinstance(entry, Mapping) else {"name": entry}
    name = arguments.pop("name", None)
    if not isinstance(name, str):
        raise ValueError(f'each {kind} is a function, a name or a dict with a "name": {entry!r}')
    if ":" in name:
        return partial(pkgutil.resolve_name(name), **arguments)
    if name not in homes:
        raise ValueError(f"no {kind} is called {name!r}{did_you_mean(name, homes)}")
    return partial(getattr(homes[name], name), **arguments)


def find_wrapper(entry: Any) -> Callable[..., Any]:
    """One of Gymnasium's wrappers or of driftsync's, which are imported only when named."""
    if callable(entry):
        return entry
    modules = gym.wrappers, importlib.import_module(WORKERS)
    homes = {name: home for home in modules for name in home.__all__ if name not in _NOT_WRAPPERS}
    return find("wrapper", entry, homes)


def parameters_of(function: Any) -> Mapping[str, inspect.Parameter]:
    """Its parameters by name. A compiled function may not tell, and then there are none."""
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {}
