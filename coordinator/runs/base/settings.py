"""The settings of a run. Its flags and its table in docs/reference.md are made from these.

The command line reads this module to print its help, so NumPy and the protocol are imported only
where they are used.
"""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ....common.errors import InputError
from ....common.parameters import parameter
from ....common.settings import (
    BOOLEAN,
    COUNT,
    NONE,
    POSITIVE,
    RESOURCES,
    WORKERS,
    Integer,
    Number,
    OneOf,
    Satisfies,
    Settings,
    setting,
)

if TYPE_CHECKING:
    from numpy.random import RandomState

    from ....protocol.rules import Rules
    from ....protocol.safe_functions import SafeFunction
    from ....workers.models.trainer import Trainer

#: How far a site may run ahead of the slowest, as a share of one pass.
_LEAD = 0.02
#: Sites on sources count as level while they are this many steps apart.
_SOURCE_LEAD = 8
#: Top-k's density and momentum, unless they are given.
_DENSITY, _TOP_K_MOMENTUM = 0.05, 0.7
#: "auto" corrects only while the largest share is within this factor of the smallest. A smaller
#: site has too few rows to undo a correction that is out of date.
_UNEVEN = 3

#: The settings that say how rows are read, which a loop does itself.
ROW_SETTINGS = ("batch_size", "passes", "shuffle")
#: The simulator has no workers to count, and must give the same model on every machine.
SIMULATED_SITES = 4


def _is_random_state(value: object) -> bool:
    from numpy.random import RandomState

    return isinstance(value, RandomState)


_FUNCTION = Satisfies("a function phi(x, E, T)", callable)
_FOLDER = Satisfies("a folder's path", lambda v: isinstance(v, str | os.PathLike) and v != "")
_RANDOM_STATE = Satisfies("a RandomState", _is_random_state)
_BELOW_ONE = Number(least=0, below=1, allowed="a number of at least 0 and below 1")


@dataclass(frozen=True)
class RunSettings(Settings):
    threshold: float | str | None = setting(
        None,
        POSITIVE | OneOf("auto") | NONE,
        "The safe zone's radius relative to the model's norm, or auto. Without one, the zone is "
        "sized from the measured drift.",
    )
    budget: float | None = setting(
        None, POSITIVE | NONE, "Steer the threshold to send about this many bytes a row."
    )
    safe_function: str | SafeFunction = setting(
        "ball",
        OneOf("ball", "variance", "norm") | _FUNCTION,
        "A built-in safe function, or your own.",
    )
    min_radius: float = setting(1e-3, POSITIVE, "The least radius, for a model that is near zero.")
    sync: str = setting("fgm", OneOf("fgm", "periodic", "once"), "When sites average their models.")
    period: int = setting(
        1, COUNT, f"Minibatches between averages, with {parameter('sync', 'periodic')}."
    )
    batch_size: int = setting(32, COUNT, "Rows in a minibatch, at a site of average size.")
    passes: int = setting(1, COUNT, "Passes over the rows.")
    shuffle: bool = setting(True, BOOLEAN, "Shuffle each site's rows in every pass.")
    correction: str | bool = setting(
        "auto", OneOf("auto", True, False), "Undo each site's pull toward its own data."
    )
    momentum: float | None = setting(
        None,
        _BELOW_ONE | NONE,
        "Push the shared model on along its recent changes. Without it, there is none, or "
        f"about {_TOP_K_MOMENTUM} for a network under {parameter('compression', 'topk')}.",
    )
    outer_rate: float = setting(1.0, POSITIVE, "Multiply each step of the shared model by this.")
    compression: str | None = setting(
        None,
        OneOf(None, "int8", "int4", "topk"),
        "Quantise models as they travel, or send only their largest changes.",
    )
    density: float | None = setting(
        None,
        Number(above=0, most=1) | NONE,
        f"The share of the weights that {parameter('compression', 'topk')} sends in a round. "
        f"Without it, {_DENSITY}.",
    )
    max_lag: int | str = setting(
        "auto",
        Integer(0) | OneOf("auto"),
        "How many minibatches a site may train on while it awaits the coordinator, or auto.",
    )
    max_round_seconds: float | None = setting(
        5.0, POSITIVE | NONE, "End a round after this many seconds, if anyone has trained."
    )
    publish_estimate: bool = setting(
        False, BOOLEAN, "Add the model to each round's summary on the run's results topic."
    )
    site_timeout: float = setting(
        60.0, POSITIVE, "Replace a site or the coordinator after this many seconds of silence."
    )
    max_restarts: int = setting(
        3, Integer(0), "Fail after this many restarts of a task in a row without progress."
    )
    checkpoint: str | os.PathLike[str] | None = setting(
        None, _FOLDER | NONE, "Keep a checkpoint in this folder as the run goes."
    )
    resume: bool = setting(False, BOOLEAN, "Go on from the checkpoint.")
    detach: bool = setting(False, BOOLEAN, "Let the run outlive its client.")
    backend: str = setting(
        "dask", OneOf("dask", "simulator"), "The simulator runs in this process, reproducibly."
    )
    random_state: int | RandomState | None = setting(
        0, Integer(0) | _RANDOM_STATE | NONE, "Seeds the order of rows, and the simulator."
    )
    workers: str | int | Collection[str | int] | None = setting(
        None, WORKERS | NONE, "Use only the workers with these names, addresses or hosts."
    )
    resources: Mapping[str, float] | None = setting(
        None, RESOURCES | NONE, "Dask resources that each site holds while it runs."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.budget is not None and self.sync != "fgm":
            raise InputError(
                f"{parameter('budget')} steers the threshold, which {parameter('sync', self.sync)} "
                "doesn't use: leave out one of the two"
            )
        if self.outer_rate != 1 and self.sync == "once":
            raise InputError(
                f"{parameter('outer_rate')} has no effect under {parameter('sync', 'once')}, whose "
                "one step is the plain mean"
            )
        if self.density is not None and self.compression != "topk":
            raise InputError(f"{parameter('density')} needs {parameter('compression', 'topk')}")
        if self.resume and self.checkpoint is None:
            raise InputError(
                f"{parameter('resume', True)} needs {parameter('checkpoint')}, the folder to "
                "resume from"
            )
        if isinstance(self.checkpoint, str) and "://" in self.checkpoint:
            raise InputError(
                f"{parameter('checkpoint')} must be a folder, not a URL; got {self.checkpoint!r}"
            )
        if self.detach and self.backend == "simulator":
            raise InputError("a simulated run ends with its process, so it can't be detached")

    def draw_seed(self) -> int:
        import numpy as np

        if isinstance(self.random_state, np.random.RandomState):
            return int(self.random_state.randint(2**31))
        if self.random_state is None:
            return int(np.random.default_rng().integers(2**31))
        return int(self.random_state)

    def steps_per_pass(self, shares: Sequence[int]) -> int:
        return max(1, math.ceil(sum(shares) / (len(shares) * self.batch_size)))

    def rules(self, trainer: Trainer, shares: Sequence[int] = ()) -> Rules:
        """The rules for this model. ``shares`` are the sites' numbers of rows, if known."""
        from ....protocol.rules import Rules
        from ....protocol.vectors import BITS

        is_fgm, is_top_k = self.sync == "fgm", self.compression == "topk"
        is_paced = is_fgm and any(shares)
        lead = math.ceil(_LEAD * self.steps_per_pass(shares)) if is_paced else _SOURCE_LEAD
        is_even = is_paced and max(shares) <= _UNEVEN * min(filter(None, shares))
        corrects = is_even and trainer.gradient and not is_top_k
        # A baseline waits unless it is told otherwise, so that its result is reproducible.
        auto_lag = None if is_fgm else 0
        # Networks gain much from it. A linear model converges so fast that it would overshoot.
        tries_momentum = (
            is_top_k and self.momentum is None and trainer.gradient and not trainer.is_linear
        )
        threshold = self.threshold or (None if is_top_k else trainer.threshold)
        is_measured = is_fgm and threshold is None and self.budget is None
        return Rules(
            sync=self.sync,
            threshold=threshold if isinstance(threshold, float) else Rules.threshold,
            auto=self.threshold == "auto",
            measured=is_measured,
            budget=self.budget or 0.0,
            rows=int(sum(shares) * self.passes),
            safe_function=self.safe_function,
            min_radius=self.min_radius,
            period=self.period,
            lead=max(lead, trainer.least_lead) if is_fgm else 0,
            least_lead=trainer.least_lead,
            open_ended=is_fgm and not is_paced,
            awaits_lost_sites=trainer.is_loop,
            max_lag=auto_lag if self.max_lag == "auto" else int(self.max_lag),
            correction=corrects if self.correction == "auto" else bool(self.correction),
            momentum=_TOP_K_MOMENTUM if tries_momentum else self.momentum or 0.0,
            momentum_is_tentative=tries_momentum,
            outer_rate=self.outer_rate,
            bits=BITS[self.compression],
            density=(self.density or _DENSITY) if is_top_k else 0.0,
            probes_links=trainer.is_loop and is_top_k and is_measured,
            warm_up=not trainer.fitted,
            max_round_seconds=None if self.sync == "once" else self.max_round_seconds,
            site_timeout=self.site_timeout,
        )
