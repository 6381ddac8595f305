"""Settings that are declared once, with their type, default, rule and help.

>>> @dataclass(frozen=True)
... class Options(Settings):
...     period: int | None = setting(None, COUNT | NONE, "Minibatches in a round.")
>>> Options(period=0)
Traceback (most recent call last):
driftsync.common.errors.InputError: period must be an integer of at least 1, or None; got 0

The command line makes its flags from these declarations, and the docs their tables.
"""

from __future__ import annotations

import dataclasses
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

from .errors import InputError, did_you_mean
from .parameters import parameter


class Rule(ABC):
    """The values that a parameter may have. ``a | b`` allows those of either rule."""

    #: Completes "must be".
    allowed: str

    @abstractmethod
    def accepts(self, value: Any) -> bool: ...

    def convert(self, value: Any) -> Any:
        """An accepted value in its plain Python type."""
        return value

    @property
    def alternatives(self) -> tuple[Rule, ...]:
        return (self,)

    def check(self, name: str, value: Any) -> Any:
        """The converted value, or an `InputError` that names the parameter."""
        if self.accepts(value):
            return self.convert(value)
        pause = ";" if "," in self.allowed else ","
        raise InputError(f"{parameter(name)} must be {self.allowed}{pause} got {value!r}")

    def __or__(self, other: Rule) -> Rule:
        return Either(*self.alternatives, *other.alternatives)


class Either(Rule):
    def __init__(self, *rules: Rule) -> None:
        self._rules = rules
        self.allowed = ", or ".join(rule.allowed for rule in rules)

    @property
    def alternatives(self) -> tuple[Rule, ...]:
        return self._rules

    def accepts(self, value: Any) -> bool:
        return any(rule.accepts(value) for rule in self._rules)

    def convert(self, value: Any) -> Any:
        return next(rule.convert(value) for rule in self._rules if rule.accepts(value))


class OneOf(Rule):
    """Names, and perhaps True, False or None."""

    def __init__(self, *options: str | bool | None, allowed: str = "") -> None:
        self.options = options
        listed = ", ".join(map(repr, options))
        self.allowed = allowed or (listed if len(options) == 1 else f"one of {listed}")

    def accepts(self, value: Any) -> bool:
        value = self.convert(value)
        return isinstance(value, str | bool | None) and value in self.options

    def convert(self, value: Any) -> Any:
        numpy = sys.modules.get("numpy")  # the command line's help shouldn't wait for its import
        return value.item() if numpy and isinstance(value, numpy.generic) else value


class Number(Rule):
    """A finite number within the bounds. One that must be ``whole`` may be written as 1e6."""

    def __init__(self, *, whole: bool = False, allowed: str = "", **bounds: float) -> None:
        """The bounds are ``least``, ``above``, ``most`` and ``below``."""
        self.whole, self._bounds = whole, bounds
        words = {"least": "at least", "above": "above", "most": "at most", "below": "below"}
        limits = " and ".join(f"{words[kind]} {bound}" for kind, bound in bounds.items())
        noun = "a whole number" if whole else "a number"
        self.allowed = allowed or (f"{noun}, {limits}" if limits else noun)

    def accepts(self, value: Any) -> bool:
        if isinstance(value, bool) or not isinstance(value, Real):
            return False
        number: Any = value
        bound = self._bounds.get
        return bool(
            bound("least", -math.inf) <= number <= bound("most", math.inf)
            and bound("above", -math.inf) < number < bound("below", math.inf)
            and not (self.whole and number % 1)
        )

    def convert(self, value: Any) -> Any:
        return int(value) if self.whole else float(value)


class Integer(Number):
    """A whole number of an integer type."""

    def __init__(self, least: int, allowed: str = "") -> None:
        allowed = allowed or f"an integer of at least {least}"
        super().__init__(whole=True, allowed=allowed, least=least)

    def accepts(self, value: Any) -> bool:
        return isinstance(value, Integral) and super().accepts(value)


class ListOf(Rule):
    def __init__(self, item: Rule) -> None:
        self.item = item
        self.allowed = f"a list, each {item.allowed}"

    def accepts(self, value: Any) -> bool:
        return isinstance(value, list | tuple) and all(map(self.item.accepts, value))

    def convert(self, value: Any) -> Any:
        return tuple(map(self.item.convert, value))


class Satisfies(Rule):
    def __init__(self, allowed: str, test: Callable[[Any], bool]) -> None:
        self.allowed, self._test = allowed, test

    def accepts(self, value: Any) -> bool:
        return self._test(value)


NONE = OneOf(None)
BOOLEAN = OneOf(True, False, allowed="true or false")
COUNT = Integer(1)
POSITIVE = Number(above=0, allowed="a finite number above 0")
#: As in Dask's ``submit``: names, addresses or hosts of workers, and amounts of resources.
WORKERS = Satisfies("one or several workers", lambda value: True)
RESOURCES = Satisfies("a dict of amounts", lambda value: isinstance(value, Mapping))


def whole_number(name: str, value: Any, least: int) -> int:
    """Check an argument that isn't a setting."""
    return int(Integer(least, f"a whole number of at least {least}").check(name, value))


def setting(default: Any, rule: Rule, about: str) -> Any:
    """A field of a `Settings` dataclass. ``about`` is its help, and may name a `parameter`."""
    return dataclasses.field(default=default, metadata={"rule": rule, "about": about})


class Declaration(NamedTuple):
    default: Any
    rule: Rule
    about: str


@dataclass(frozen=True)
class Settings:
    """The base of a frozen dataclass whose fields are made by `setting`, and checked when set.

    A subclass checks how its settings go together in its own ``__post_init__``.
    """

    def __post_init__(self) -> None:
        for name, declared in self.declarations().items():
            object.__setattr__(self, name, declared.rule.check(name, getattr(self, name)))

    @classmethod
    def declarations(cls) -> dict[str, Declaration]:
        fields = dataclasses.fields(cls)
        return {field.name: Declaration(field.default, **field.metadata) for field in fields}

    @classmethod
    def with_default(cls, name: str, default: Any) -> Any:
        """One of this class's settings, for another class that gives it another default."""
        return setting(*cls.declarations()[name]._replace(default=default))

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        names = list(cls.declarations())
        for name in keywords.keys() - names:
            hint = did_you_mean(name, names, or_list=True)
            raise TypeError(f"there is no setting {name!r}{hint}")
        return cls(**keywords)

    @classmethod
    def picked_from(cls, values: Mapping[str, Any]) -> Self:
        """The settings among a function's arguments, or an estimator's parameters."""
        return cls(**{name: values[name] for name in cls.declarations() if name in values})
