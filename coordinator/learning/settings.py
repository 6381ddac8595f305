"""The settings of a run, checked in one place."""

from __future__ import annotations

import dataclasses
import difflib
import math
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from ...protocol.rules import Rules
from ...protocol.safe_functions import BUILT_IN, SafeFunction
from ...protocol.vectors import BITS
from ...workers.models.trainer import Trainer

#: How far a site may run ahead of the slowest, as a share of one pass.
_LEAD = 0.02
#: Where shares differ by more, a small site's few rows can't undo a correction that is out of date.
_UNEVEN = 3

#: The simulator has no workers to count, and must give the same model on every machine.
SIMULATED_SITES = 4

_Check = tuple[str, Callable[[Any], bool]]


def _one_of(*options: Any) -> _Check:
    return (
        "one of " + ", ".join(map(repr, options)),
        lambda value: isinstance(value, str | bool | np.bool_ | None) and value in options,
    )


def _either(first: _Check, second: _Check) -> _Check:
    return f"{first[0]}, or {second[0]}", lambda value: first[1](value) or second[1](value)


def _is(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


_POSITIVE: _Check = ("a finite number above 0", lambda v: _is(v, Real) and 0 < v < math.inf)
_COUNT: _Check = ("an integer of at least 1", lambda v: _is(v, Integral) and v >= 1)
_NONE: _Check = ("None", lambda v: v is None)
_PATH: _Check = ("a folder's path", lambda v: isinstance(v, str | os.PathLike) and v != "")
_SEED: _Check = (
    "an integer of at least 0, or a RandomState",
    lambda v: isinstance(v, np.random.RandomState) or (_is(v, Integral) and v >= 0),
)
_CHECKS: dict[str, _Check] = {
    "threshold": _either(_POSITIVE, ("'auto'", lambda v: isinstance(v, str) and v == "auto")),
    "budget": _either(_POSITIVE, _NONE),
    "safe_function": _either(_one_of(*BUILT_IN), ("a function phi(x, E, T)", callable)),
    "min_radius": _POSITIVE,
    "sync": _one_of("fgm", "periodic", "once"),
    "period": _COUNT,
    "batch_size": _COUNT,
    "passes": _COUNT,
    "shuffle": _one_of(True, False),
    "correction": _one_of("auto", True, False),
    "momentum": ("a number of at least 0 and below 1", lambda v: _is(v, Real) and 0 <= v < 1),
    "compression": _one_of(*BITS),
    "max_round_seconds": _either(_POSITIVE, _NONE),
    "publish_estimate": _one_of(True, False),
    "site_timeout": _POSITIVE,
    "max_restarts": ("an integer of at least 0", lambda v: _is(v, Integral) and v >= 0),
    "checkpoint": _either(_PATH, _NONE),
    "resume": _one_of(True, False),
    "detach": _one_of(True, False),
    "backend": _one_of("dask", "simulator"),
    "random_state": _either(_SEED, _NONE),
    "resources": _either(("a dict of amounts", lambda v: isinstance(v, Mapping)), _NONE),
}


@dataclass(frozen=True)
class Settings:
    """See docs/reference.md for what each one means."""

    threshold: float | str = Rules.threshold
    budget: float | None = None
    safe_function: str | SafeFunction = "ball"
    min_radius: float = 1e-3
    sync: str = "fgm"
    period: int = 1
    batch_size: int = 32
    passes: int = 1
    shuffle: bool = True
    correction: str | bool = "auto"
    momentum: float = 0.0
    compression: str | None = None
    max_round_seconds: float | None = 5.0
    publish_estimate: bool = False
    site_timeout: float = 60.0
    max_restarts: int = 3
    checkpoint: str | os.PathLike[str] | None = None
    resume: bool = False
    detach: bool = False
    backend: str = "dask"
    random_state: int | np.random.RandomState | None = 0
    workers: str | int | Collection[str | int] | None = None
    resources: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        for name, (allowed, check) in _CHECKS.items():
            if not check(value := getattr(self, name)):
                raise ValueError(f"{name} must be {allowed}; got {value!r}")
        if self.budget is not None and self.sync != "fgm":
            raise ValueError(
                f"budget steers the threshold, which sync={self.sync!r} doesn't use: "
                "leave out one of the two"
            )
        if self.resume and self.checkpoint is None:
            raise ValueError("resume=True needs checkpoint=, the folder to resume from")
        if isinstance(self.checkpoint, str) and "://" in self.checkpoint:
            raise ValueError(f"checkpoint must be a folder, not a URL; got {self.checkpoint!r}")
        if self.detach and self.backend == "simulator":
            raise ValueError("a simulated run ends with its process, so it can't be detached")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Settings:
        names = [field.name for field in dataclasses.fields(cls)]
        for name in keywords.keys() - names:
            nearest = difflib.get_close_matches(name, names, n=3) or names
            raise TypeError(f"there is no setting {name!r}; did you mean {', '.join(nearest)}?")
        return cls(**keywords)

    @property
    def worker_names(self) -> list[str] | None:
        if self.workers is None:
            return None
        if isinstance(self.workers, str) or not isinstance(self.workers, Collection):
            return [str(self.workers)]
        return [str(name) for name in self.workers]

    def draw_seed(self) -> int:
        if isinstance(self.random_state, np.random.RandomState):
            return int(self.random_state.randint(2**31))
        if self.random_state is None:
            return int(np.random.default_rng().integers(2**31))
        return int(self.random_state)

    def steps_per_pass(self, shares: Sequence[int]) -> int:
        return max(1, math.ceil(sum(shares) / (len(shares) * self.batch_size)))

    def rules(self, trainer: Trainer, shares: Sequence[int] = ()) -> Rules:
        """The rules for this model. ``shares`` are the sites' numbers of rows, if known."""
        paced = self.sync == "fgm" and any(shares)
        corrects = paced and trainer.gradient and max(shares) <= _UNEVEN * min(filter(None, shares))
        auto = self.threshold == "auto"
        return Rules(
            sync=self.sync,
            threshold=Rules.threshold if auto else float(self.threshold),
            auto=auto,
            budget=float(self.budget or 0),
            rows=int(sum(shares) * self.passes),
            safe_function=self.safe_function,
            min_radius=float(self.min_radius),
            period=int(self.period),
            lead=math.ceil(_LEAD * self.steps_per_pass(shares)) if paced else 0,
            correction=corrects if self.correction == "auto" else bool(self.correction),
            momentum=float(self.momentum),
            bits=BITS[self.compression],
            warm_up=not trainer.fitted,
            max_round_seconds=None if self.sync == "once" else self.max_round_seconds,
            site_timeout=float(self.site_timeout),
        )
