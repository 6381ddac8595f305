"""An algorithm's settings from a dataclass, a dict, a file and keywords."""

from __future__ import annotations

import dataclasses
import json
import os
import reprlib
import tomllib
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ...common.errors import InputError, did_you_mean
from ...common.parameters import parameter
from ...common.settings import Number
from ...workers.rl.settings import ALGORITHMS, DEFAULT_ALGO, PolicySettings
from ...workers.rl.settings import ApexSettings as ApexSettings
from ...workers.rl.settings import ImpalaSettings as ImpalaSettings
from ...workers.rl.settings import PPOSettings as PPOSettings
from ...workers.rl.settings import SACSettings as SACSettings

SettingsSource = PolicySettings | Mapping[str, Any] | str | os.PathLike[str] | None

#: These decide what an evaluation's return means.
SCORING = ("eval_actions", "eval_max_steps")
#: A resumed run may change these. It keeps the rest.
_CHANGEABLE = ("steps", "eval_every", "eval_episodes", "target_return", *SCORING)
#: A stored run may have had other defaults for these. In a dataclass, a default counts as unset.
_RETUNED = ("threshold", "compression", "max_lag", "action_masks")
#: A function for the learning rate is read at the ends of this many intervals.
_INTERVALS = 1000
_RATE = Number(least=0, allowed="a finite number of at least 0")
_IN_THE_SPEC = ': it goes in the environment\'s spec, as in {"id": …, "wrappers": […]}'
#: For keys that are spelt like none of the settings.
_HINTS = {
    "lr": "; did you mean learning_rate?",
    "max_episode_steps": _IN_THE_SPEC,
    "wrappers": _IN_THE_SPEC,
}


def as_values(settings: PolicySettings) -> dict[str, Any]:
    """The inverse of `settings_from`."""
    return {"algo": settings.algo, **dataclasses.asdict(settings)}


def given_values(given: SettingsSource, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Merge the settings and the keywords, which win. "algo" is included if it was named."""
    if isinstance(given, PolicySettings):
        values = as_values(given)
        for name, declared in given.declarations().items():
            if name in _RETUNED and values[name] == declared.default:
                del values[name]
    elif isinstance(given, str | os.PathLike):
        values = _read(Path(given).expanduser())
    elif given is None or isinstance(given, Mapping):
        values = dict(given or {})
    else:
        raise TypeError(f"settings must be a dataclass of them, a dict or a file, got {given!r}")
    if "algo" in values and keywords.get("algo", values["algo"]) != values["algo"]:
        raise InputError(f"the settings are for {values['algo']!r}, not {keywords['algo']!r}")
    rates = keywords.get("learning_rate", values.get("learning_rate"))
    is_typed = "anneal" in keywords or not isinstance(given, PolicySettings)
    values |= keywords
    if is_typed and values.get("anneal") and (callable(rates) or isinstance(rates, list | tuple)):
        raise InputError(
            f"{parameter('learning_rate')} is a schedule already: leave out {parameter('anneal')}"
        )
    return values | {"learning_rate": _tabulated(rates)} if callable(rates) else values


def _tabulated(schedule: Callable[[float], float]) -> list[float]:
    """As a list, a schedule is checked before the run, and is saved with it as plain data."""
    points = (i / _INTERVALS for i in range(_INTERVALS + 1))
    return [_RATE.check(f"learning_rate({point})", schedule(point)) for point in points]


def settings_from(
    values: Mapping[str, Any], resuming: PolicySettings | None = None
) -> PolicySettings:
    """Checked settings. The values go over the defaults, or over those of a run to resume."""
    if resuming:
        return _resumed(resuming, values)
    values = dict(values)
    algo = values.pop("algo", DEFAULT_ALGO)
    if not isinstance(algo, str) or algo not in ALGORITHMS:
        known = ", ".join(ALGORITHMS)
        raise InputError(f"{parameter('algo')} must be one of {known}; got {algo!r}")
    kind = ALGORITHMS[algo].settings
    names = kind.declarations()
    for key in values:
        if key not in names:
            owners = " and ".join(algorithms_with(key))
            hint = _HINTS.get(key) or did_you_mean(str(key), [*names, "network"])
            hint = f": it belongs to {owners}" if owners else hint
            raise InputError(f"{algo} has no setting {key!r}{hint}")
    return kind(**values)


def algorithms_with(name: str) -> list[str]:
    """The algorithms that have this setting."""
    return [algo for algo, row in ALGORITHMS.items() if name in row.settings.declarations()]


def _resumed(stored: PolicySettings, values: Mapping[str, Any]) -> PolicySettings:
    """The stored settings, with the changes that a run can take."""
    earlier = as_values(stored)
    if values.get("algo", stored.algo) != stored.algo:
        raise InputError(f"can't resume: the run is of {stored.algo}, not {values['algo']}")
    settings = settings_from({**earlier, **values, "sites": values.get("sites") or stored.sites})
    changes = [
        f"{parameter(name)} was {reprlib.repr(earlier[name])} and is {reprlib.repr(value)}"
        for name, value in dataclasses.asdict(settings).items()
        if name not in _CHANGEABLE and value != earlier[name]
    ]
    if changes:
        raise InputError(f"can't resume with other settings: {'; '.join(changes)}")
    return settings


def _read(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        # JSON's detection also knows the byte order marks that Windows editors write.
        text = data.decode(json.detect_encoding(data))
        is_json = path.suffix.lower() == ".json" or text.lstrip().startswith("{")
        values = json.loads(text, object_pairs_hook=_once_each) if is_json else tomllib.loads(text)
    except OSError as error:
        raise InputError(f"can't read the settings in {path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path} isn't valid TOML or JSON: {error}") from error
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold settings by name, and holds a {type(values).__name__}")
    # TOML has no null.
    return {key: None if value == "none" else value for key, value in values.items()}


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{key!r} is set twice")
    return dict(pairs)
