"""Between the library's parameters and flags: options made from settings, and flags in messages."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import click
from click.core import ParameterSource

from ..common.parameters import Speller, as_keyword, spell
from ..common.settings import BOOLEAN, Declaration, ListOf, Number, OneOf, Rule, Settings

#: Where a message advises a Python caller to use Dask, a flag does the same.
_DASK_METHODS = {"Client.wait_for_workers": "wait_for_workers", "Client.upload_file": "uploads"}
_WORDS: dict[Any, str] = {None: "none", True: "on", False: "off"}


def flag_speller(command: click.Command | None = None) -> Speller:
    """Spells parameters as the flags of a command, by default the one that is running."""
    if command is None and (running := click.get_current_context(silent=True)):
        command = running.command
    if command is None:
        return as_keyword
    # A command keeps the first help option that it makes, so this context must not ask for one.
    return partial(_as_flag, command.get_params(click.Context(command, help_option_names=[])))


def _as_flag(parameters: Sequence[click.Parameter], name: str, literal: str | None) -> str:
    options = [one for one in parameters if isinstance(one, click.Option)]
    found = [one for one in options if one.name == _DASK_METHODS.get(name, name)]
    found += [one for one in options if _flag_of(name) in one.opts]
    if not found:
        return as_keyword(name, literal)
    option, flag = found[0], found[0].opts[0]
    if literal is None:
        return flag
    value: Any = literal
    with suppress(ValueError, SyntaxError):  # such as nan, which is typed as its repr
        value = ast.literal_eval(literal)
    if not option.is_flag:
        return f"{flag} {_as_typed(value)}"
    return flag if value else next(iter(option.secondary_opts), f"no {flag}")


def _flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def _as_typed(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_as_typed, value))
    return _WORDS[value] if isinstance(value, bool | None) else str(value)


class SettingOption(click.Option):
    """The flag of a setting. It has no default of its own, and leaves checks to the library.

    ``declared`` is the setting's declaration, or one for each variant that has it, such as each RL
    algorithm. ``variants`` are all that there are, so that the help can say which have it.
    ``flags`` replace the flag that is made from the name, and the first is shown in messages.
    ``default_help`` replaces the default in the help. Other keywords go to `click.Option`.
    """

    def __init__(
        self,
        name: str,
        declared: Declaration | Mapping[str, Declaration],
        *,
        variants: Iterable[str] = (),
        flags: Sequence[str] = (),
        default_help: str | None = None,
        **overrides: Any,
    ) -> None:
        by_variant = {"": declared} if isinstance(declared, Declaration) else declared
        flags, rule = flags or [_flag_of(name)], next(iter(by_variant.values())).rule
        derived: dict[str, Any] = {"default": None}
        if rule is BOOLEAN:
            flags = [f"{flag}/--no-{flag[2:]}" for flag in flags]
        elif all(isinstance(one, OneOf) for one in rule.alternatives):
            derived["type"] = _Choice(_named_values(rule))
        else:
            derived |= {"type": _Value(rule), "metavar": _metavar(rule)}
        about = overrides.pop("help", None) or _about(by_variant, set(variants))
        if shown := _defaults(by_variant) if default_help is None else default_help:
            about += f"  [default: {shown}]"
        super().__init__([*flags, name], help=about, **derived | overrides)

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        record = super().get_help_record(ctx)
        return record and (record[0], spell(record[1], flag_speller(ctx.command)))


def setting_options(
    settings: type[Settings], exceptions: Mapping[str, Mapping[str, Any] | None]
) -> list[click.Parameter]:
    """A flag for each setting. ``exceptions`` has keywords of `SettingOption`, or None for none."""
    return [
        SettingOption(name, declared, **keywords)
        for name, declared in settings.declarations().items()
        if (keywords := exceptions.get(name, {})) is not None
    ]


class SettingsCommand(click.Command):
    """A command whose settings' flags are made on first use, so that others start quickly."""

    def __init__(
        self, *args: Any, settings: Callable[[], Iterable[click.Parameter]], **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._make_options = settings

    @cached_property
    def _setting_options(self) -> list[click.Parameter]:
        return list(self._make_options())

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        params, own = super().get_params(ctx), len(self.params)
        return [*params[:own], *self._setting_options, *params[own:]]  # --help stays last


def take_settings(flags: dict[str, Any]) -> dict[str, Any]:
    """Remove every `SettingOption` from the running command's keywords, and return those typed."""
    ctx = click.get_current_context()
    names = [str(one.name) for one in ctx.command.get_params(ctx) if isinstance(one, SettingOption)]
    values = {name: flags.pop(name) for name in names}
    typed = ParameterSource.COMMANDLINE
    return {name: values[name] for name in names if ctx.get_parameter_source(name) is typed}


def _named_values(rule: Rule) -> dict[str, Any]:
    """The values that are typed as a word, by that word."""
    choices = [one for one in rule.alternatives if isinstance(one, OneOf)]
    return {_as_typed(value): value for one in choices for value in one.options}


class _Choice(click.Choice):
    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(list(values), case_sensitive=False)
        self._values = values

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return self._values[super().convert(value, param, ctx)]


class _Value(click.ParamType):
    """Reads a word that the rule names, a number, a list of numbers, or else any text."""

    name = "value"

    def __init__(self, rule: Rule) -> None:
        self._rule, self._words = rule, _named_values(rule)

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if value.lower() in self._words:
            return self._words[value.lower()]
        rules = self._rule.alternatives
        if "," in value:  # a list, if the setting also takes one number
            rules = tuple(rule for rule in rules if isinstance(rule, ListOf)) or rules
        for rule in rules:
            if isinstance(rule, ListOf):
                return [self._number(item) for item in value.split(",")] if value.strip() else []
            if isinstance(rule, Number):
                number = self._number(value)
                return rule.convert(number) if rule.accepts(number) else number
        return value

    def _number(self, text: str) -> float:
        for kind in int, float:
            with suppress(ValueError):
                return kind(text)
        words = "".join(f" or {word}" for word in self._words if word != "none")
        self.fail(f"expected a number{words}, got {text!r}")


def _metavar(rule: Rule) -> str:
    for one in rule.alternatives:
        if isinstance(one, ListOf):
            return f"{_metavar(one.item)},{_metavar(one.item)}"
        if isinstance(one, Number):
            return "N" if one.whole else "X"
    return "NAME"


def _grouped(texts: Mapping[str, str]) -> dict[str, str]:
    """Each distinct text, with the variants that have it."""
    return {text: ", ".join(key for key in texts if texts[key] == text) for text in texts.values()}


def _about(declared: Mapping[str, Declaration], variants: set[str]) -> str:
    abouts = _grouped({variant: one.about for variant, one in declared.items()})
    is_common = len(abouts) == 1 and variants <= declared.keys()
    return " ".join(text if is_common else f"({which}) {text}" for text, which in abouts.items())


def _defaults(declared: Mapping[str, Declaration]) -> str:
    def shown(one: Declaration) -> str:
        return ("yes" if one.default else "no") if one.rule is BOOLEAN else _as_typed(one.default)

    defaults = _grouped({variant: shown(one) for variant, one in declared.items()})
    if len(defaults) > 1:
        return "; ".join(f"{text} ({which})" for text, which in defaults.items())
    (text,) = defaults
    return "" if text == "none" else text
