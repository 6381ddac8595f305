"""What all models' features have in common: columns that are left out, and how each was read."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...common.parameters import parameter
from ...workers.tables.bins import Binned
from ...workers.tables.cells import Field, Kind
from ...workers.tables.encoding import Encoding
from ...workers.tables.features import OneHot, Sparse
from ...workers.tables.scan import Scan, Schema
from ...workers.tables.statistics import SparseSummary
from ...workers.tables.words import Words

HASH_BUCKETS = 2**16
#: The numbers of a row have on average at most this as their ‖x‖².
SQUARED_NORM = 32.0
#: A target of whole numbers with at most this many different values is taken for classes.
FEW_CLASSES = 20
_KINDS_IN_VERSION_1: dict[str, Kind] = {"duration": "number", "yyyymmdd": "number", "clock": "text"}
#: A counter has at least this many rows, in the average piece. One within these years is a date.
_COUNTER_ROWS, _YEARS = 20, (1700, 2200)
#: A shorter count that starts again is more likely a level in each of two groups.
_RESTARTED_ROWS = 200
#: A spreadsheet's numbers for the days from 1927 to 2064.
_SERIAL_DATES = 10_000, 60_000
_DATE_NAME = re.compile(r"dat(e|um)|day$|(_at|_on|stamp)$|^(time|when)$", re.IGNORECASE)
_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|key)|index|idx|row.?(n[or]|num|number|names)?"
    r"|unnamed: \d+|__index_level_\d+__)|.*[a-z]I[dD]"
)


@dataclass(frozen=True)
class FeatureStyle:
    """The features that a model wants."""

    #: A number's bins, for the table model. With 0, numbers are only scaled.
    bins: int = 0
    #: A resumed run keeps the features of the format version that it began with.
    version: int = 2
    #: Whether more rows will follow those that are scanned, with categories of their own.
    open_ended: bool = False

    @property
    def dense_categories(self) -> int:
        return Encoding.dense_categories if self.version == 1 else 128

    def adapt(self, schema: Schema) -> Schema:
        """The schema as this version reads it. Version 1 has no role that it wasn't given."""
        if self.version > 1:
            return schema

        def plain(field: Any) -> Any:
            kind = field and _KINDS_IN_VERSION_1.get(field.role)
            return Field(field.name, kind) if kind else field

        single = {"time_by": plain(schema.time_by), "target": plain(schema.target)}
        features = tuple(map(plain, schema.features))
        return replace(schema, features=features, tentative=frozenset(), **single)

    def needs_sample(self, schema: Schema) -> bool:
        return bool(self.bins) or any(field.role == "words" for field in schema.features)


def is_named_like_id(field: Field) -> bool:
    return field.kind == "number" and bool(_ID_NAME.fullmatch(field.name))


def leave_out_empty(field: Field, notices: list[str]) -> None:
    notices.append(f"Column {field.name!r} has no values, and is left out.")


def leave_out_id(field: Field, notices: list[str]) -> None:
    notices.append(
        f"Column {field.name!r} looks like an id, and is left out. "
        f"Name it in {parameter('features')} to keep it."
    )


def without_counters(schema: Schema, scan: Scan, notices: list[str]) -> Schema:
    """A row's number would give a sorted file's target away, and says nothing of a new row."""
    labels = scan.summaries["train"].counts
    has_classes = schema.target.kind == "text" or (
        labels is not None and len(labels) <= FEW_CLASSES
    )

    def is_counter(field: Field) -> bool:
        if field.kind != "number" or field.role or scan.restarts[field] > 1:
            return False
        seen = scan.summaries[field]
        least = _RESTARTED_ROWS if scan.restarts[field] else _COUNTER_ROWS * len(scan.pieces)
        if field == schema.time_by or seen.count < least:
            return False
        # An amount is often tabulated against a setting that rises by 1, such as a temperature.
        is_year = _YEARS[0] <= seen.low and seen.high <= _YEARS[1]
        return not is_year if has_classes else seen.low < 0.1 * seen.count

    counters = list(filter(is_counter, schema.features))
    kept = tuple(field for field in schema.features if field not in counters)
    for field in counters:
        if kept and is_named_like_id(field):
            leave_out_id(field, notices)
            continue
        outcome = f"is left out. Name it in {parameter('features')} to keep it"
        notices.append(
            f"Column {field.name!r} seems to count the rows, and "
            f"{outcome if kept else 'is kept only because there is no other'}."
        )
    return replace(schema, features=kept or schema.features)


def note_serial_dates(schema: Schema, scan: Scan, notices: list[str]) -> None:
    """Nothing tells a spreadsheet's dates from other numbers, so they are only pointed out."""
    for field in schema.features:
        if field.kind == "number" and not field.role and _DATE_NAME.search(field.name):
            seen = scan.summaries[field]
            if _SERIAL_DATES[0] <= seen.low <= seen.high <= _SERIAL_DATES[1]:
                notices.append(
                    f"Column {field.name!r} is read as numbers. If they are dates, give "
                    f"{parameter('date', field.name)}."
                )


def fit_sparse(field: Field, summary: SparseSummary, n_rows: int) -> Sparse:
    max_abs = summary.max_abs[: summary.width]
    shrink = math.sqrt(SQUARED_NORM / max(summary.count / n_rows, SQUARED_NORM))
    return Sparse(field, summary.width, (shrink / np.where(max_abs > 0, max_abs, 1)).tolist())


def readings(encoding: Encoding) -> dict[str, str]:
    """How each named column that the model uses is read."""
    ways: dict[str, dict[str, None]] = {}
    for feature in () if encoding.matrix_kind else encoding.features:
        own = ways.setdefault(feature.field.name, {})
        way = {OneHot: "category", Words: "text"}.get(type(feature), feature.field.kind)
        way = "time of day" if feature.field.role == "clock" else way
        own[way if feature.width else "constant"] = None
        if isinstance(feature, Binned) and feature.field.kind == "number" and feature.buckets:
            own["category"] = None
    return {name: " and ".join(own) for name, own in ways.items()}
