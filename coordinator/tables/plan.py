"""From the files that a user names to the shares that sites train on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ...workers.learning.rows import Part, Share
from ...workers.tables.encoding import Encoding


@dataclass(frozen=True)
class TableSpec:
    """What to train on, and how to divide it. The fields are the flags of ``driftsync train``."""

    data: tuple[str, ...]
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


@dataclass(frozen=True)
class TablePlan:
    """Who reads which rows. A part's ``y`` holds labels, or the standardised target."""

    encoding: Encoding
    #: With ``time_by`` their rows are in time order: train on them without shuffling.
    shares: list[Share]
    #: Load many in one task, not one in each: parts of a compressed file share its unpacked copy.
    test_parts: list[Part]
    classes: np.ndarray | None
    #: Training rows of each class, in the order of ``classes``.
    class_counts: np.ndarray | None
    n_features: int
    dtype: np.dtype
    notices: list[str]
    #: "skipped_rows" have no target; "imputed_cells" are the missing features of the others.
    counts: dict[str, int]
    #: Changes when the data or its split does.
    fingerprint: str


def check_inputs(spec: TableSpec) -> None:
    """Raise `InputError` for what the arguments and the tops of the files show to be wrong."""
    raise NotImplementedError


def plan_tables(spec: TableSpec, client: Any, workers: list[str]) -> TablePlan:
    """Scan the files on ``workers``, or in this process if ``client`` is None."""
    raise NotImplementedError
