"""One ``fit``: from checked inputs to a finished run."""

from __future__ import annotations

import copy
import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils.validation import validate_data

from ...cluster.checks import check_cluster
from ...cluster.connection import open_client
from ...cluster.scheduler_ref import SchedulerRef
from ...workers.models.choose import make_trainer
from ...workers.models.rows import MappedPart, Rows, Share
from ...workers.sites.columns import as_matrix
from ...workers.sites.steps import transform, transform_to_matrix
from ..runs import (
    SIMULATED_SITES,
    Origin,
    Report,
    Run,
    RunSettings,
    describe_classes,
    describe_learner,
    is_stateless,
    leaves,
    seed_steps,
    start_on_shares,
    treats_its_own_rows_apart,
    with_last,
)
from . import division
from .chunks import Store
from .dask_table import DaskTable
from .inputs import Inputs, Y, is_lazy
from .table import FeatureTable, MemoryTable


def check_trainable(estimator: Any) -> None:
    """Raise if the estimator can't be trained. It is called before the classes are known."""
    probe = copy.copy(estimator)
    if getattr(probe, "class_weight", None) is not None:
        probe.class_weight = None
    make_trainer(probe, getattr(probe, "classes_", [0, 1]))


def train(
    model: Any,
    inputs: Inputs,
    settings: RunSettings,
    *,
    fitted: bool,
    classes: Any,
    n_sites: int | None,
    client: Any,
    began: float,
) -> tuple[Any, Report]:
    """The trained model and the report. Unless it is ``fitted``, ``model`` itself is changed."""
    *steps, last = leaves(model)
    origin = Origin.find(settings)
    settings = origin.seeded(settings)
    if origin.folder:
        origin = origin.with_identity({"the input": "fit"}).with_identity(describe_learner(model))
        if not fitted:
            seed_steps(steps, settings.draw_seed())
    with _open_table(inputs, settings, client, origin.sites(n_sites)) as (table, client):
        if origin.folder:
            data = {"the data (its values, order or chunks)": table.fingerprint()}
            origin = origin.with_identity(data | {"sites='interleave'": inputs.interleave})
        has_steps = bool(steps)
        if not fitted:
            table, steps = _fit_steps(steps, table)
        head = transform(steps, table.head() if has_steps else table.empty())
        matrix = as_matrix(head)
        validate_data(last, head, reset=not fitted, skip_check_array=True)
        if is_classifier(last) and not fitted:
            classes = _settle_classes(last, classes, table)
        trainer = make_trainer(last, classes, settings.draw_seed())
        if origin.folder:
            origin = origin.with_identity(describe_classes(getattr(last, "classes_", classes)))
        shares = [_for_training(s, steps, matrix) for s in table.shares(origin.sites(n_sites))]
        sample = Rows(matrix[:0], np.empty(0))
        with start_on_shares(
            trainer, shares, settings, client=client, sample=sample, began=began, origin=origin
        ) as run:
            return with_last(model, await_result(run, settings)), run.report


def await_result(run: Run, settings: RunSettings) -> Any:
    try:
        return run.result()
    except KeyboardInterrupt:
        if settings.checkpoint is not None:
            run.sync()  # so that the checkpoint, saved on the way out, has the open round
        raise


@contextmanager
def open_cluster(
    settings: RunSettings, client: Any, n_sites: int | None
) -> Iterator[tuple[Any, list[str]]]:
    """A client, from one or from its scheduler, and its usable workers: none if simulated."""
    named = SchedulerRef(client) if isinstance(client, str) else client
    place: dict[str, Any] = {"client": client}
    if isinstance(named, SchedulerRef):
        place = {"address": named.address, "security": named.security()}
    if settings.backend == "simulator":
        yield place.get("client"), []
        return
    with open_client(**place) as client:
        yield client, check_cluster(client, settings.workers, settings.resources, n_sites)


@contextmanager
def _open_table(
    inputs: Inputs, settings: RunSettings, client: Any, n_sites: int | None
) -> Iterator[tuple[FeatureTable, Any]]:
    with open_cluster(settings, client, n_sites) as (client, workers):
        if not (workers and is_lazy(inputs.X)):
            table = MemoryTable(inputs.computed(client), len(workers) or SIMULATED_SITES)
            yield table, client if workers else None
            return
        with Store(client) as store:
            yield DaskTable(inputs, store, workers, settings.checkpoint is not None), client


def _fit_steps(steps: list[Any], table: FeatureTable) -> tuple[FeatureTable, list[Any]]:
    """Fit each step in place. Returns the rows to train on, and the steps that they still need."""
    pending: list[Any] = []
    for step in steps:
        if is_stateless(step):
            step.fit(transform(pending, table.head()), None)
        elif isinstance(table, MemoryTable) and treats_its_own_rows_apart(step):
            table, pending = table.through(step, pending), []
            continue
        else:
            table.fit_step(step, pending)
        pending = [*pending, step]
    return table, pending


def _settle_classes(estimator: Any, classes: Any, table: FeatureTable) -> Any:
    """Count the labels if need be, and turn ``class_weight="balanced"`` into a dict."""
    balanced = getattr(estimator, "class_weight", None) == "balanced"
    if classes is not None and not balanced:
        return classes
    counts = table.count_targets()
    check_labels(counts)
    if balanced:
        mean = counts.total() / len(counts)
        estimator.class_weight = {label: mean / count for label, count in counts.items()}
    return list(counts) if classes is None else classes


def check_labels(counts: Counter[Any], regressor: str = "FGMRegressor") -> None:
    for label in counts:
        if isinstance(label, float) and not label.is_integer():
            raise ValueError(
                f"Unknown label type: {Y} is continuous or infinite, as it holds {label}. "
                f"A classifier needs discrete classes; for numbers, use {regressor}"
            )
    if len({isinstance(label, str) for label in counts}) > 1:
        raise ValueError(f"Unknown label type: {Y} mixes text with other labels")


def _for_training(share: Share, steps: Sequence[Any], matrix: Any) -> Share:
    """The share with matrices for X, and a window that suits their size."""
    width = 100 if sparse.issparse(matrix) else matrix.shape[1]  # a guess at the entries of a row
    window = division.window([part.n_rows for part in share.parts], width * matrix.dtype.itemsize)
    parts = [MappedPart(part, partial(transform_to_matrix, steps)) for part in share.parts]
    return dataclasses.replace(share, parts=parts, window=window)
