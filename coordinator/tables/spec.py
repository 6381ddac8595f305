"""What a user asks to train on."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from ...common.errors import InputError
from ...common.parameters import parameter
from ...common.settings import COUNT, NONE, OneOf, whole_number
from ...workers.tables.cells import Role
from ...workers.tables.locations import Location
from ...workers.tables.options import ReadOptions
from ...workers.tables.spelling import GAPS

_TASKS = OneOf("auto", "classification", "regression")

#: The fields of `TableSpec` that overrule a guess, and the role that each gives its columns.
ROLES: dict[str, Role | None] = {
    "text": "words",
    "categorical": "categories",
    "numeric": "number",
    "date": "date",
    "ignore": None,
}


@dataclass(frozen=True)
class TableSpec:
    """What to train on, and how to divide it."""

    data: tuple[str | Location, ...]
    target: str | None = None
    features: Sequence[str] | None = None
    test: tuple[str, ...] = ()
    holdout: float | None = None
    site_by: str | None = None
    time_by: str | None = None
    sites: int | None = None
    task: Literal["auto", "classification", "regression"] = "auto"
    #: Every label, as text or in its own type.
    classes: Sequence[Any] | None = None
    seed: int = 0
    #: Columns that hold what these names say, whatever they look like, and columns to leave out.
    text: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    date: Sequence[str] = ()
    ignore: Sequence[str] = ()
    #: The fields of `ReadOptions` that the user has given.
    read: Mapping[str, Any] = field(default_factory=dict)

    @property
    def reading(self) -> ReadOptions:
        """A class that is named is no gap, even if it is spelt like one."""
        named = GAPS.intersection(map(str, self.classes or ()))
        return ReadOptions.picked_from(
            {"missing": sorted(GAPS - named) if named else None, **self.read}
        )

    @property
    def named_columns(self) -> list[str]:
        names = [self.target, self.site_by, self.time_by, *(self.features or [])]
        return [name for name in names if name] + [n for key in ROLES for n in getattr(self, key)]

    def renamed(self, rename: Callable[[str], str]) -> Self:
        """With ``rename`` applied to each column that it names."""
        single = {key: getattr(self, key) for key in ("target", "site_by", "time_by")}
        lists = {key: getattr(self, key) for key in ("features", *ROLES)}
        changes: dict[str, Any] = {key: name and rename(name) for key, name in single.items()}
        changes |= {key: names and list(map(rename, names)) for key, names in lists.items()}
        return replace(self, **changes)

    @property
    def classifies(self) -> bool:
        """Whether classification is asked for, whatever the target looks like."""
        return self.task == "classification" or self.classes is not None

    def check(self) -> None:
        (COUNT | NONE).check("sites", self.sites)
        whole_number("seed", self.seed, least=0)
        _TASKS.check("task", self.task)
        if self.holdout is not None and not 0 <= self.holdout < 1:
            raise InputError(
                f"{parameter('holdout')} must be at least 0 and less than 1, not {self.holdout}"
            )
        if self.holdout and self.test:
            raise InputError(f"give {parameter('test')} or {parameter('holdout')}, not both")
        if self.task == "regression" and self.classes is not None:
            raise InputError(f"{parameter('classes')} is for classification, not regression")


def absolute_paths(paths: Sequence[Any]) -> tuple[str, ...]:
    """Paths, globs and URLs as any process finds them, whatever its current folder."""
    given = map(os.fspath, paths)
    return tuple(p if "://" in p else os.path.abspath(os.path.expanduser(p)) for p in given)
