"""How to build an environment: worked out by the client, and carried out by a host."""

from __future__ import annotations

import dataclasses
import importlib
import importlib.util
import pkgutil
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from ...common.errors import did_you_mean
from ...common.settings import whole_number
from . import atari_preprocessing as atari
from .lookup import WORKERS, find_wrapper, parameters_of

#: An id, an `EnvSpec`, a plain-dict spec or a factory.
Source = str | EnvSpec | Mapping[str, Any] | Callable[..., gym.Env]
Wrap = Callable[[gym.Env], gym.Env]

_SPEC_KEYS = (
    "id",
    "entry_point",
    "kwargs",
    "max_episode_steps",
    "atari",
    "action_repeat",
    "wrappers",
)


class UnknownEnvError(gym.error.UnregisteredEnv, ValueError):
    """No environment has this id. The message gives the nearest ones."""


@dataclass(frozen=True)
class Recipe:
    """An environment's constructor, with its arguments and the wrappers to put around it."""

    #: An id is left as it is when only the workers have its module.
    base: str | EnvSpec | Callable[..., gym.Env]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    wrappers: tuple[Wrap, ...] = ()
    #: The module that a ``module:Env-v0`` id names.
    module: str | None = None

    def extended(self, wrappers: Iterable[Wrap], kwargs: Mapping[str, Any] | None = None) -> Recipe:
        """This recipe with more wrappers around it, and more arguments."""
        merged = {**self.kwargs, **(kwargs or {})}
        return dataclasses.replace(self, kwargs=merged, wrappers=(*self.wrappers, *wrappers))

    def load(self) -> None:
        """Import what `build` needs, without building."""
        if self.module:
            importlib.import_module(self.module)
        if isinstance(self.base, EnvSpec) and isinstance(self.base.entry_point, str):
            pkgutil.resolve_name(self.base.entry_point)

    def build(self, index: int, more: Mapping[str, Any] | None = None) -> gym.Env:
        self.load()
        kwargs = {**self.kwargs, **(more or {})}
        if isinstance(self.base, str | EnvSpec):
            registered = self.base.kwargs if isinstance(self.base, EnvSpec) else {}
            if index and {**registered, **kwargs}.get("render_mode") == "human":
                kwargs["render_mode"] = None
            env = gym.make(self.base, **kwargs)
        else:
            env = _call_factory(self.base, index, kwargs)
        for wrapper in self.wrappers:
            env = _wrap(wrapper, env, index)
        return _without_window(env) if index else env


def recipe(source: Source | Recipe) -> Recipe:
    """The recipe of a source. Ids are looked up now, since the hosts may not have them."""
    if isinstance(source, Recipe):
        return source
    if isinstance(source, str):
        return _from_id(source)
    if isinstance(source, EnvSpec):
        return Recipe(_portable(source))
    if isinstance(source, Mapping):
        return _from_dict(source)
    if isinstance(source, gym.Env):
        raise TypeError(
            f"each host builds its own environments, so give a function that makes {source}, "
            "not the environment itself"
        )
    if not callable(source):
        raise TypeError(f"an environment is given as an id, a dict or a function, got {source!r}")
    return Recipe(source)


def _from_id(name: str) -> Recipe:
    module, _, env_id = name.rpartition(":")
    if not module and env_id.startswith("driftsync/"):
        module = f"{WORKERS}.examples"
    if module:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise
            return Recipe(name, module=module)
    spec = _registered(env_id)
    if spec is None and module and callable(made := getattr(sys.modules[module], env_id, None)):
        return Recipe(made)
    if spec is None and importlib.util.find_spec("ale_py"):
        importlib.import_module("ale_py")  # it registers the Atari games
        spec = _registered(env_id)
    if spec is None:
        raise UnknownEnvError(
            f"no environment is called {env_id!r}{did_you_mean(env_id, gym.registry)}"
        )
    return Recipe(_portable(spec), module=module if module not in ("", "__main__") else None)


def _registered(env_id: str) -> EnvSpec | None:
    try:
        namespace, name, version = parse_env_id(env_id)
    except gym.error.Error:
        return None
    if version is None:
        version = find_highest_version(namespace, name)
    return gym.registry.get(get_env_id(namespace, name, version))


def _portable(spec: EnvSpec) -> EnvSpec:
    """What a script defines must travel by value: a worker's `__main__` is another module."""
    entries = {name: getattr(spec, name) for name in ("entry_point", "vector_entry_point")}
    own = {
        name: pkgutil.resolve_name(entry)
        for name, entry in entries.items()
        if isinstance(entry, str) and entry.startswith("__main__:")
    }
    return dataclasses.replace(spec, **own) if own else spec


def _from_dict(spec: Mapping[str, Any]) -> Recipe:
    for key in spec:
        if key not in _SPEC_KEYS:
            hint = did_you_mean(str(key), _SPEC_KEYS) or '; its own arguments go under "kwargs"'
            raise ValueError(f"an environment's spec has no key {key!r}{hint}")
    if ("id" in spec) == ("entry_point" in spec):
        raise ValueError(f'a spec needs either "id" or "entry_point", got {dict(spec)!r}')
    kwargs = dict(spec.get("kwargs") or {})
    if "id" in spec:
        base = _from_id(spec["id"])
    else:
        entry = spec["entry_point"]
        base = recipe(pkgutil.resolve_name(entry) if isinstance(entry, str) else entry)
    wrappers: list[Wrap] = []
    stack = None
    if preprocessed := spec.get("atari") is not None and spec["atari"] is not False:
        arguments, stack = atari.read_settings(spec["atari"])
        wrappers.append(partial(atari.preprocess, **arguments))
        if atari.takes_frameskip(base.base):
            kwargs.setdefault("frameskip", 1)
    if (limit := spec.get("max_episode_steps")) is not None:
        if "id" in spec:
            # Inside the preprocessing it would count frames and no-ops. -1 turns that one off.
            kwargs["max_episode_steps"] = -1 if preprocessed else limit
        if "id" not in spec or (preprocessed and limit != -1):
            wrappers.append(partial(gym.wrappers.TimeLimit, max_episode_steps=limit))
    if (repeat := spec.get("action_repeat")) is not None:
        repeat = whole_number("action_repeat", repeat, 1)
        wrappers.append(find_wrapper({"name": "ActionRepeat", "repeat": repeat}))
    if stack:
        wrappers.append(partial(gym.wrappers.FrameStackObservation, stack_size=stack))
    if isinstance(entries := spec.get("wrappers") or (), str | Mapping):
        raise ValueError(f'a spec\'s "wrappers" must be a list, got {entries!r}')
    wrappers += map(find_wrapper, entries)
    return dataclasses.replace(base, kwargs=kwargs, wrappers=tuple(wrappers))


def _wrap(wrapper: Callable[..., gym.Env], env: gym.Env, index: int) -> gym.Env:
    """A wrapper with a parameter ``index`` gets the environment's, unless the spec sets it."""
    takes_index = "index" in list(parameters_of(wrapper))[1:]
    if takes_index and "index" not in getattr(wrapper, "keywords", ()):
        return _checked(wrapper(env, index=index), wrapper)
    return _checked(wrapper(env), wrapper)


def _call_factory(factory: Callable[..., gym.Env], index: int, kwargs: dict[str, Any]) -> gym.Env:
    """A factory that lacks exactly one argument gets the index for it."""
    lacking = [
        p
        for p in parameters_of(factory).values()
        if p.default is p.empty
        and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        and p.name not in kwargs
    ]
    # What a class lacks is more likely a forgotten argument.
    if len(lacking) != 1 or (
        isinstance(factory, type) and lacking[0].name not in ("index", "rank")
    ):
        env = factory(**kwargs)
    elif lacking[0].kind is lacking[0].POSITIONAL_ONLY:
        env = factory(index, **kwargs)
    else:
        env = factory(**kwargs, **{lacking[0].name: index})
    return _checked(env, factory)


def _checked(env: Any, maker: Any) -> gym.Env:
    if not isinstance(env, gym.Env):
        raise TypeError(f"{maker!r} must return a gymnasium.Env, and returned {env!r}")
    return env


def _without_window(env: gym.Env) -> gym.Env:
    """Turn off ``render_mode="human"``, so that only environment 0 opens a window."""
    if isinstance(env, gym.wrappers.HumanRendering):
        return env.env
    if env.unwrapped.render_mode == "human":
        env.unwrapped.render_mode = None
    return env
