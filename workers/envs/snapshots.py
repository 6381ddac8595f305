"""The state of an environment and its wrappers, taken out and put back in place.

Hooks are a pair of methods that get and set a state. The outermost layer that has them saves
itself and all that it wraps. The layers around it, or all if none has hooks, have their attributes
pickled. A whole environment can't be pickled instead, since MuJoCo's and Atari's would lose their
state and be built afresh.
"""

from __future__ import annotations

import inspect
import io
import pickle
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.utils import EzPickle

from . import atari

_Hooks = tuple[Callable[[], Any], Callable[[Any], object]]
_WINDOW = "window"
_NOT_PHYSICS = ("model", "mujoco_renderer")


def capture(env: gym.Env, extra: Any = None) -> bytes:
    """The pickled state of the environment, together with ``extra``."""
    layers, hooks = _layers(env)
    states = [_attributes(layer) for layer in layers[:-1]]
    states.append(hooks[0]() if hooks else _attributes(layers[-1]))
    core = env.unwrapped
    # An unseeded generator is made on first use, and must be the same after every `restore`.
    random = core.np_random
    drawn = random.bit_generator.state if isinstance(random, np.random.Generator) else None
    record = {"states": states, "random": drawn, "extra": extra}
    file = io.BytesIO()
    pickle.dump(_names(layers), file)
    try:
        _LayerPickler(file, layers).dump(record)
    except Exception as error:  # each kind of object refuses in its own way
        advice = "" if hooks else ": give it get_state() and set_state(state)"
        raise TypeError(
            f"the state of {type(core).__name__} can't be pickled ({error}){advice}"
        ) from error
    return file.getvalue()


def restore(env: gym.Env, snapshot: bytes) -> Any:
    """Put a captured state back, and return its ``extra``."""
    layers, hooks = _layers(env)
    file = io.BytesIO(snapshot)
    if (names := pickle.load(file)) != _names(layers):
        raise ValueError(f"the snapshot is of {names}, and this environment is {_names(layers)}")
    record = _LayerUnpickler(file, layers).load()
    *outer, inner = record["states"]
    if hooks:
        hooks[1](inner)  # first, so that nothing has changed if it refuses
        if record["random"]:
            env.unwrapped.np_random.bit_generator.state = record["random"]
    else:
        _set_attributes(layers[-1], inner)
    for layer, state in zip(layers, outer, strict=False):
        _set_attributes(layer, state)
    return record["extra"]


def _names(layers: list[gym.Env]) -> str:
    return " around ".join(type(layer).__name__ for layer in layers)


def _layers(env: gym.Env) -> tuple[list[gym.Env], _Hooks | None]:
    """The layers from the outside in, up to the first that has hooks, and those hooks."""
    layers = [env]
    while not (hooks := _hooks(env)) and isinstance(env, gym.Wrapper):
        env = env.env
        layers.append(env)
    if not hooks:
        env.np_random  # noqa: B018 (made now, so that it is among the attributes)
    return layers, hooks


def _hooks(env: Any) -> _Hooks | None:
    if _accepts(env, "get_state") and _accepts(env, "set_state", None):
        return env.get_state, env.set_state
    if _accepts(env, "save_state", None) and _accepts(env, "load_state", None):
        return partial(_save_files, env), partial(_load_files, env)
    if hasattr(getattr(env, "ale", None), "cloneState") and not isinstance(env, gym.Wrapper):
        return partial(atari.get_state, env), partial(atari.set_state, env)
    mujoco: Any = sys.modules.get("mujoco")
    if mujoco and isinstance(getattr(env, "data", None), mujoco.MjData):
        return partial(_get_physics, env), partial(_set_physics, mujoco, env)
    return None


def _accepts(env: Any, name: str, *arguments: Any) -> bool:
    try:
        inspect.signature(getattr(env, name)).bind(*arguments)
    except (AttributeError, TypeError, ValueError):
        return False
    return True


def _save_files(env: Any) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        env.save_state(folder)
        files = [path for path in Path(folder).rglob("*") if path.is_file()]
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def _load_files(env: Any, files: dict[str, bytes]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        env.load_state(folder)


def _get_physics(env: Any) -> dict[str, Any]:
    return {key: value for key, value in vars(env).items() if key not in _NOT_PHYSICS}


def _set_physics(mujoco: Any, env: Any, state: dict[str, Any]) -> None:
    mujoco.mj_copyData(env.data, env.model, state.pop("data"))  # the renderer holds env.data
    vars(env).update(state)


def _has_own_pickling(layer: Any) -> bool:
    own = getattr(type(layer), "__setstate__", None)
    return own is not None and own is not EzPickle.__setstate__


def _attributes(layer: Any) -> Any:
    return layer.__getstate__() if _has_own_pickling(layer) else vars(layer)


def _set_attributes(layer: Any, state: Any) -> None:
    if _has_own_pickling(layer):
        layer.__setstate__(state)
        return
    windows = {key: value for key, value in vars(layer).items() if _is_window(value)}
    vars(layer).clear()
    vars(layer).update(state, **windows)


def _is_window(value: Any) -> bool:
    return str(type(value).__module__).startswith("pygame")


class _LayerPickler(cloudpickle.Pickler):
    """Refers to the layers instead of copying them, and leaves out what pygame draws on."""

    def __init__(self, file: io.BytesIO, layers: list[gym.Env]) -> None:
        super().__init__(file)
        self._depths = {id(layer): depth for depth, layer in enumerate(layers)}

    def persistent_id(self, value: Any) -> Any:
        return _WINDOW if _is_window(value) else self._depths.get(id(value))


class _LayerUnpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, layers: list[gym.Env]) -> None:
        super().__init__(file)
        self._layers = layers

    def persistent_load(self, depth: Any) -> Any:
        return None if depth == _WINDOW else self._layers[depth]
