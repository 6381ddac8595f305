"""Scoring a saved model on other files, in this process."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...common.errors import InputError
from ...common.run_directory import RUN, reading
from ...workers.models.rows import Part
from ...workers.sites.spool import Spool
from ...workers.tables.encoding import Encoding
from ...workers.tables.new_rows import open_new_files
from .assessment import Scorecard, saved_choices
from .division import Division
from .fitting import check_test_labels
from .loading import open_run
from .outputs import ModelTraits
from .plan import count_gaps, scan_test_files
from .saved_model import encoding_of, notices_of
from .tasks import TaskPool


def evaluate_run(
    directory: str | os.PathLike[str],
    data: Sequence[str],
    metrics: Sequence[str],
    positive: Any,
    notice: Callable[[str], None],
    read: Mapping[str, Any],
) -> dict[str, Any]:
    """The summary of a run's scores on ``data``, which messages name as the parameter ``test``.

    With no ``metrics``, or no ``positive`` class, the run's own are used. ``read`` overrules
    how it reads files.
    """
    model, run_json, _ = open_run(Path(directory))
    encoding, traits = (
        encoding_of(model, read),
        ModelTraits.of(model.summary["model"], model.estimator_),
    )
    with reading(Path(directory, RUN)):
        own_metrics, own_positive = saved_choices(run_json)
        class_counts = _class_counts(run_json, encoding)
    label = own_positive if positive is None else positive
    scorecard = Scorecard(metrics or own_metrics, label, traits, encoding, class_counts)
    notices = notices_of(model) + ([] if positive is None else scorecard.notices)
    parts, counts = _plan_test_rows(data, encoding, notices)
    if scorecard.baseline is None:
        notices.append(
            "there is no baseline: this run was saved without the class counts of its training "
            "rows. Train it again to get one."
        )
    elif model.summary.get("followed"):
        notices.append("the baseline is fitted on the rows that were there when the run began.")
    for text in dict.fromkeys(notices):
        notice(text)
    assessment = scorecard.assess(model.estimator_, parts, _run_here)
    for text in assessment.notices:
        notice(text)
    return {
        **scorecard.facts(),
        **assessment.figures,
        "model": traits.name,
        "scored_on": "test",
        "scored_rows": sum(part.n_rows for part in parts),
        **counts,
    }


def _class_counts(run_json: dict[str, Any], encoding: Encoding) -> np.ndarray | None:
    if (saved := run_json.get("class_counts")) is None:
        return None
    counts = np.array(saved, np.int64)
    if (
        counts.shape != (len(encoding.outcome.labels or ()),)
        or counts.min() < 0
        or not counts.any()
    ):
        raise ValueError("its class_counts don't fit the model's classes")
    return counts


def _plan_test_rows(
    data: Sequence[str], encoding: Encoding, notices: list[str]
) -> tuple[list[Part], dict[str, int]]:
    """The parts and the counts that a `TablePlan` would have for these test files."""
    files = open_new_files(data, encoding, notices, need_target=True)
    with TaskPool(None, [], spool := Spool(keeps=True)) as tasks:
        splits, scan = scan_test_files(tasks, files, encoding)
    if not (parts := Division(splits, scan.pieces, encoding, spool).held_out()):
        raise InputError(f"no row of {files[0].name} has a value for {encoding.target!r}")
    check_test_labels(encoding.outcome, scan.summaries["held"], notices)
    return parts, count_gaps([scan], encoding, notices)


def _run_here(function: Callable[..., Any], parts: Sequence[Part], *args: Any) -> list[Any]:
    return [function((part.load() for part in parts), *args)]
