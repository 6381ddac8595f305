"""From the merged statistics of a scan to an encoding that needs no tuning."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ...common.errors import InputError
from ...common.parameters import parameter
from ...workers.tables import spelling
from ...workers.tables.cells import Field
from ...workers.tables.encoding import Encoding, Feature, Target
from ...workers.tables.features import CYCLES, OneHot, Scaled
from ...workers.tables.files import listed
from ...workers.tables.scan import Scan, Schema
from ...workers.tables.statistics import DISTINCT_LIMIT, Moments, ValueCounts
from ...workers.tables.svmlight_file import FEATURE_LIMIT
from .columns import (
    FEW_CLASSES,
    HASH_BUCKETS,
    SQUARED_NORM,
    FeatureStyle,
    fit_sparse,
    is_named_like_id,
    leave_out_empty,
    leave_out_id,
)
from .spec import TableSpec
from .table_fitting import TableFitter
from .text_fitting import fit_words

MODEL_LIMIT = 2**30
#: A step of SGD on squared loss is stable while rate · ‖x‖² < 2. So no scaled value is larger than
#: this, and the numbers of a row shrink to `SQUARED_NORM`.
_LARGEST_VALUE = 10.0


def fit_encoding(
    spec: TableSpec, schema: Schema, scan: Scan, style: FeatureStyle, notices: list[str]
) -> Encoding:
    target = _fit_target(spec, schema.target, scan, notices)
    if style.bins:
        features, rows = TableFitter(spec, schema, scan, style, notices).fit(target)
    else:
        features, rows = _fit_scaled(spec, schema, scan, notices), None
    if not features:
        names = listed([field.name for field in schema.features])
        raise InputError(f"no column is left to learn from: {names} hold ids or nothing")
    encoding = Encoding(features, target, style.dense_categories, rows, spec.reading)
    _check_size(encoding)
    return encoding


def _fit_scaled(spec: TableSpec, schema: Schema, scan: Scan, notices: list[str]) -> list[Feature]:
    """Features for plain SGD: standardised numbers, and then the text columns."""
    n_rows = sum(piece.train for piece in scan.pieces)
    fitted = [_fit(field, scan, n_rows, spec, notices) for field in schema.features]
    features = sorted(filter(None, fitted), key=lambda feature: feature.field.kind == "text")
    varying = sum(np.count_nonzero(f.factor) for f in features if isinstance(f, Scaled))
    shrink = math.sqrt(SQUARED_NORM / max(varying, SQUARED_NORM))
    return [
        replace(f, factor=[shrink * x for x in f.factor]) if isinstance(f, Scaled) else f
        for f in features
    ]


def _fit(field: Field, scan: Scan, n_rows: int, spec: TableSpec, notices: list[str]) -> Any:
    summary = scan.summaries[field]
    if field.kind == "sparse":
        return fit_sparse(field, summary, n_rows)
    if field.kind != "matrix" and summary.count == 0:
        return leave_out_empty(field, notices)
    if not (spec.features or field.role) and _is_id(field, summary):
        return leave_out_id(field, notices)
    if field.kind != "text":
        return _fit_numbers(field, summary)
    if field.role == "words":
        sample = scan.summaries["sample"].cells
        if words := fit_words(field, sample.columns[field].counts(), n_rows / sample.n_rows):
            return words[0]
    if summary.counts is None:
        notices.append(f"Column {field.name!r} has over {DISTINCT_LIMIT:,} values, and is hashed.")
        return OneHot(field, [], HASH_BUCKETS)
    if (n := len(summary.counts)) > Encoding.dense_categories:
        notices.append(f"Column {field.name!r} has {n:,} categories, which makes the rows sparse.")
    return OneHot(field, [*sorted(summary.counts), *([None] if summary.count < n_rows else [])])


def _is_id(field: Field, summary: Any) -> bool:
    if field.kind == "text":
        distinct = summary.distinct if summary.counts is None else len(summary.counts)
        return summary.count >= 20 and distinct > 0.9 * summary.count
    # Measurements differ in every row too, so a number is an id only if its name says so.
    return is_named_like_id(field) and summary.high - summary.low + 1 >= 0.9 * summary.count


def _fit_numbers(field: Field, moments: Moments) -> Feature:
    reach = np.maximum(moments.high - moments.mean, moments.mean - moments.low)
    scale = np.atleast_1d(np.maximum(moments.deviation, reach / _LARGEST_VALUE))
    factor = np.divide(1, scale, out=np.zeros_like(scale), where=moments.deviation > 0)
    # A cycle that the data doesn't go through would only repeat the trend.
    span = moments.high - moments.low if field.kind == "date" else 0
    cycles = [name for name, period in CYCLES.items() if span >= 0.9 * period]
    return Scaled(field, np.atleast_1d(moments.mean).tolist(), factor.tolist(), cycles)


def _fit_target(spec: TableSpec, field: Field, scan: Scan, notices: list[str]) -> Target:
    seen = ValueCounts.of(np.empty(0))
    seen.merge(scan.summaries["train"])
    seen.merge(scan.summaries["held"])
    name = repr(field.name)
    if field.kind == "text" and spec.task == "regression":
        raise InputError(f"regression needs numbers, and the target {name} holds text")
    if field.kind == "number" and not spec.classifies:
        values = list(seen.counts or [])
        is_whole = bool(values) and all(value.is_integer() for value in values)
        is_few = len(values) <= 2 or len(values) <= min(FEW_CLASSES, seen.count / 2)
        if spec.task == "auto" and is_whole and len(values) > 2:
            guess, other = ("classes", "regression") if is_few else ("amounts", "classification")
            notices.append(
                f"The target {name} has {len(values):,} different whole numbers, taken as {guess}. "
                f"If they are not, give {parameter('task', other)}."
            )
        if spec.task == "regression" or not (is_whole and is_few):
            moments = scan.summaries["target"]
            return Target(field, None, float(moments.mean), float(moments.deviation) or 1.0)
    if seen.counts is None or (len(seen.counts) > max(20, 0.9 * seen.count)):
        raise InputError(
            f"the target {name} has too many different values to be classes: nearly one for each "
            f"row, or over the limit of {DISTINCT_LIMIT:,}"
        )
    labels = set(seen.counts)
    if spec.classes is not None:
        given = {given_label(label, field) for label in spec.classes}
        if unknown := natural_labels(sorted(labels - given)):
            raise InputError(
                f"the target {name} has labels not in {parameter('classes')}: {listed(unknown)}"
            )
        labels = given
    elif len(scan.summaries["train"].counts) < 2:
        only = listed(natural_labels(list(scan.summaries["train"].counts)))
        raise InputError(f"the target {name} has a single class, {only}; at least two are needed")
    if len(labels) < 2:
        raise InputError(f"{parameter('classes')} names a single class; at least two are needed")
    return Target(field, natural_labels(sorted(labels)))


def given_label(label: Any, field: Field) -> Any:
    value = (
        spelling.label(str(label), ()) if field.kind == "text" else spelling.number(str(label), ".")
    )
    if value is None:
        raise InputError(
            f"{parameter('classes')} has {label!r}, which cannot be a value of {field.name!r}"
        )
    return value


def natural_labels(labels: list[Any]) -> list[Any]:
    """Labels as they were read, in the plainest type that holds all of them."""
    if set(labels) <= {"false", "true"}:
        return [label == "true" for label in labels]
    if all(isinstance(x, float) and x.is_integer() and abs(x) < 2**63 for x in labels):
        return [int(label) for label in labels]
    return labels


def count_classes(target: Target, seen: ValueCounts) -> np.ndarray | None:
    if target.labels is None or seen.counts is None:
        return None
    return np.array([seen.counts[given_label(label, target.field)] for label in target.labels])


def check_test_labels(target: Target, seen: ValueCounts, notices: list[str]) -> None:
    """Labels that training never saw count as mistakes, if they are of the classes' type."""
    if target.labels is None:
        return
    known = {given_label(label, target.field) for label in target.labels}
    unseen = sorted(set(seen.counts or []) - known)
    together = natural_labels([*known, *unseen])
    if seen.counts is None or type(together[0]) is not type(target.labels[0]):
        raise InputError(
            f"the target {target.field.name!r} in {parameter('test')} has other values than "
            f"classes like {listed(target.labels, 3)}"
        )
    if unseen:
        lacking = listed(together[len(known) :])
        notices.append(f"{parameter('test')} has labels that training lacks: {lacking}.")


def _check_size(encoding: Encoding) -> None:
    # One more is allowed for svmlight's column 0.
    if encoding.n_features > FEATURE_LIMIT + 1:
        raise InputError(
            f"{encoding.n_features:,} features are over the limit of {FEATURE_LIMIT:,}"
        )
    n_classes = len(encoding.outcome.labels or [])
    size = 4 * encoding.n_features * (n_classes if n_classes > 2 else 1)
    if size > MODEL_LIMIT:
        raise InputError(
            f"{encoding.n_features:,} features for each of {n_classes:,} classes make a model of "
            f"{size / 2**30:.1f} GB, over the limit of 1 GB"
        )
