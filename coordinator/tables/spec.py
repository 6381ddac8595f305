"""What a user asks to train on."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ...common.errors import InputError
from ...workers.tables.locations import Location


@dataclass(frozen=True)
class TableSpec:
    """What to train on, and how to divide it. The fields are the flags of ``driftsync train``."""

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

    @property
    def classifies(self) -> bool:
        """Whether classification is asked for, whatever the target looks like."""
        return self.task == "classification" or self.classes is not None


def absolute_paths(paths: Sequence[Any]) -> tuple[str, ...]:
    """Paths, globs and URLs as any process finds them, whatever its current folder."""
    given = map(os.fspath, paths)
    return tuple(p if "://" in p else os.path.abspath(os.path.expanduser(p)) for p in given)


def check_arguments(spec: TableSpec) -> None:
    if spec.holdout is not None and not 0 <= spec.holdout < 1:
        raise InputError(f"--holdout must be at least 0 and less than 1, not {spec.holdout}")
    if spec.holdout and spec.test:
        raise InputError("give --test or --holdout, not both")
    if spec.sites is not None and spec.sites < 1:
        raise InputError(f"--sites must be at least 1, not {spec.sites}")
    if spec.seed < 0:
        raise InputError(f"--seed must be at least 0, not {spec.seed}")
    if spec.task not in ("auto", "classification", "regression"):
        raise InputError(f"--task must be auto, classification or regression, not {spec.task!r}")
    if spec.task == "regression" and spec.classes is not None:
        raise InputError("--classes is for classification, not regression")
