"""Scoring a saved model on other files, in this process."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...common.errors import InputError
from ...common.run_directory import RUN, RunReader
from ...workers.models.rows import Part
from ...workers.sites.spool import Spool
from ...workers.tables.encoding import Encoding
from ...workers.tables.parts import Split
from ...workers.tables.reader import check_columns, open_files
from ...workers.tables.scan import Schema, cut_files, scan_splits
from .assessment import Scorecard, saved_choices
from .division import Division
from .fitting import check_test_labels
from .outputs import ModelTraits
from .saved_model import encoding_of, load_run


def evaluate_run(
    directory: str | os.PathLike[str],
    data: Sequence[str],
    metrics: Sequence[str],
    positive: Any,
    notice: Callable[[str], None],
) -> dict[str, Any]:
    """The summary of a run's scores on ``data``, which messages name as the parameter ``test``.

    With no ``metrics``, or no ``positive`` class, the run's own are used.
    """
    model, reader = load_run(directory), RunReader(directory)
    encoding, traits = encoding_of(model), ModelTraits.of(model.summary["model"], model.estimator_)
    with reader.reading(RUN):
        own_metrics, own_positive = saved_choices(reader.run)
        class_counts = _class_counts(reader.run, encoding)
    label = own_positive if positive is None else positive
    scorecard = Scorecard(metrics or own_metrics, label, traits, encoding, class_counts)
    notices = [] if positive is None else scorecard.notices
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
    target, fields = encoding.outcome.field, tuple(encoding.fields)
    files = open_files(data, notices, need_target=True)
    names = [field.name for field in (*fields, target)]
    for file in files:
        check_columns(file, names, encoding.matrix_kind, encoding.matrix_width)
    spool = Spool(keeps=True)
    splits = [Split(piece, held_from=0) for piece in cut_files(files, spool)]
    scan = scan_splits(splits, spool, Schema(fields, target))
    if not (parts := Division(splits, scan.pieces, encoding, spool).held_out()):
        raise InputError(f"no row of {files[0].name} has a value for {encoding.target!r}")
    check_test_labels(encoding.outcome, scan.summaries["held"], notices)
    imputed = sum(scan.missing[field] for field in fields)
    return parts, {"skipped_rows": scan.missing[target], "imputed_cells": imputed}


def _run_here(function: Callable[..., Any], parts: Sequence[Part], *args: Any) -> list[Any]:
    return [function((part.load() for part in parts), *args)]
