"""A flag for each setting of the algorithms, made from the fields of their dataclasses."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

import click
from click.core import ParameterSource

from ..workers.rl.settings import ALGORITHMS
from .rl_checks import flag_of

#: Spellings that other commands have.
_ALIASES = {"n_envs": "--envs"}


def _fields() -> dict[str, dict[str, dataclasses.Field[Any]]]:
    """For each setting, its field in each algorithm that has it."""
    found: dict[str, dict[str, dataclasses.Field[Any]]] = {}
    for algo, kind in ALGORITHMS.items():
        for field in dataclasses.fields(kind):
            found.setdefault(field.name, {})[algo] = field
    return found


_FIELDS = _fields()


class _Value(click.ParamType):
    """It only reads the text. The dataclass checks the value, as it does a file's."""

    name = "value"

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        rules = next(iter(_FIELDS[param.name].values())).metadata
        if rules["optional"] and value.lower() == "none":
            return None
        if isinstance(rules["kind"], list):
            return [_number(item) for item in value.split(",")] if value.strip() else []
        return value if isinstance(rules["kind"], tuple) else _number(value)


def _number(text: str) -> float:
    try:
        return int(text)
    except ValueError:
        try:
            return float(text)
        except ValueError:
            raise click.BadParameter(f"expected a number, got {text!r}") from None


def _spelt(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return "none" if value is None else str(value)


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Each distinct text, with the algorithms that have it."""
    groups: dict[str, list[str]] = {}
    for algo, text in pairs:
        groups.setdefault(text, []).append(algo)
    return {text: ", ".join(algos) for text, algos in groups.items()}


def _help(fields: dict[str, dataclasses.Field[Any]]) -> str:
    abouts = _grouped((algo, field.metadata["about"]) for algo, field in fields.items())
    defaults = _grouped((algo, _spelt(field.default)) for algo, field in fields.items())
    is_common = len(abouts) == 1 and len(fields) == len(ALGORITHMS)
    about = " ".join(text if is_common else f"({algos}) {text}" for text, algos in abouts.items())
    if list(defaults) == ["none"]:
        return about
    each = (text if len(defaults) == 1 else f"{text} ({algos})" for text, algos in defaults.items())
    return f"{about}  [default: {'; '.join(each)}]"


def _option(name: str, fields: dict[str, dataclasses.Field[Any]]) -> click.Option:
    flag, about = flag_of(name), _help(fields)
    kind = next(iter(fields.values())).metadata["kind"]
    if kind is bool:
        return click.Option([f"{flag}/--no-{flag[2:]}", name], default=None, help=about)
    if isinstance(kind, tuple):
        metavar = f"[{'|'.join(kind)}]"
    elif isinstance(kind, list):
        metavar = "N,N" if kind == [int] else "X,X"
    else:
        metavar = "N" if kind is int else "X"
    flags = [flag, _ALIASES[name]] if name in _ALIASES else [flag]
    return click.Option([*flags, name], type=_Value(), metavar=metavar, help=about)


ALGORITHM_OPTIONS = [
    click.Option(["--algo"], type=click.Choice(list(ALGORITHMS)), help="[default: ppo]"),
    *(_option(name, fields) for name, fields in _FIELDS.items()),
]


def take_given(flags: dict[str, Any]) -> dict[str, Any]:
    """Remove these flags from a command's keywords, and return those that were typed."""
    source = click.get_current_context().get_parameter_source
    values = {name: flags.pop(name) for name in _FIELDS}
    return {name: values[name] for name in values if source(name) is ParameterSource.COMMANDLINE}


def check_belong(given: Iterable[str], algo: Any) -> None:
    if not isinstance(algo, str) or algo not in ALGORITHMS:  # the library says what is allowed
        return
    for name in given:
        if algo not in _FIELDS[name]:
            owners = " and ".join(_FIELDS[name])
            raise click.UsageError(f"{flag_of(name)} is for --algo {owners}, not {algo}")
