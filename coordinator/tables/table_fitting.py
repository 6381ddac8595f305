"""From a scan and its sample of rows to the table model's features."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...workers.tables.bins import Binned, numbers_of
from ...workers.tables.cells import Cells, Field
from ...workers.tables.encoding import RowStatistics, Target
from ...workers.tables.features import CYCLES, OneHot
from ...workers.tables.scan import Scan, Schema
from .columns import (
    HASH_BUCKETS,
    FeatureStyle,
    fit_sparse,
    is_named_like_id,
    leave_out_empty,
    leave_out_id,
)
from .correlations import MOST_COLUMNS, linear_fit, whitening
from .spec import TableSpec
from .text_fitting import FREQUENT, MOST_FREQUENT, fit_words, is_free_text

#: A value in more than this share of the rows, be it a number or a gap, gets no feature.
_USUAL = 0.75
#: All numbers together get about this many bins at most, so a wide table's columns get fewer.
_MOST_BINS = 8192
#: A number also serves as a category if its `_roughness` is this many standard errors.
_ROUGH = 5.0
#: Shares differ much if this part of the variance of the target's ranks lies between them.
_BETWEEN_SITES = 0.25
#: A value that is seen once says nothing of other rows, so all such values share a feature.
_LEAST_COUNT = 2
#: For values that are yet to come: this many, and as many again for each that was seen once.
_SPARE_BUCKETS = 64


class TableFitter:
    """Fits each column's features, and measures what they add to a row."""

    def __init__(
        self, spec: TableSpec, schema: Schema, scan: Scan, style: FeatureStyle, notices: list[str]
    ) -> None:
        self._spec, self._schema, self._scan, self._notices = spec, schema, scan, notices
        self._sample: Cells = scan.summaries["sample"].cells
        self._n_rows = sum(piece.train for piece in scan.pieces)
        #: How many of the table's rows each row of the sample stands for.
        self._stands_for = self._n_rows / self._sample.n_rows
        self._target = _target_scores(self._sample.columns[schema.target])
        numbers = sum(
            math.prod(self._sample.columns[field].shape[1:])
            for field in schema.features
            if field.kind not in ("text", "sparse")
        )
        self._bins = min(style.bins, _MOST_BINS // max(numbers, 1))
        self._open_ended = style.open_ended
        self._entries = self._squared_norm = 0.0

    def fit(self, target: Target) -> tuple[list[Any], RowStatistics]:
        # Columns of a kind lie together, so that they are encoded together.
        fields = sorted(self._schema.features, key=lambda field: field.kind == "text")
        features = [feature for field in fields for feature in self._fit_column(field)]
        if features and not any(feature.width for feature in features):
            features[0] = replace(features[0], buckets=1)  # all are constant, but X needs a column
        numbers = {i: f for i, f in enumerate(features) if isinstance(f, Binned) and f.factor}
        dense = [i for i, f in numbers.items() if f.fill is not None and f.usual < 0]
        dense = dense if 1 < len(dense) <= MOST_COLUMNS else []
        matrix = whitening([numbers[i] for i in dense], self._sample, self._target)
        if target.labels is None and 0 < len(numbers) <= MOST_COLUMNS:
            y = target.encode(self._sample.columns[target.field])
            slopes = linear_fit(list(numbers.values()), self._sample, y)
            for (i, feature), slope in zip(numbers.items(), slopes, strict=True):
                features[i] = replace(feature, slope=slope)
                self._count(bool(slope), 0)
        return features, RowStatistics(self._entries, self._squared_norm, dense, matrix)

    def _fit_column(self, field: Field) -> Iterator[Any]:
        summary, values = self._scan.summaries[field], self._sample.columns[field]
        if field.kind == "sparse":
            yield self._fit_sparse(field)
        elif field.kind == "matrix":
            yield from (self._fit_number(field, part) for part in range(values.shape[1]))
        elif not summary.count:
            leave_out_empty(field, self._notices)
        elif field.kind == "text":
            yield from self._fit_text(field)
        elif field.kind == "date":
            parts = _date_parts(float(summary.high - summary.low))
            first, *cycles = (self._fit_number(field, part) for part in parts)
            yield from [first, *(cycle for cycle in cycles if cycle.knots)]
        elif self._is_row_id(field):
            leave_out_id(field, self._notices)
        else:
            yield self._fit_number(field, None)

    def _is_row_id(self, field: Field) -> bool:
        """Measurements differ in every row too, so it must be whole and named as an id."""
        if self._spec.features or field.role or not is_named_like_id(field):
            return False
        values = self._sample.columns[field][~self._sample.missing(field)]
        is_unique = _is_unique(len(np.unique(values)), len(values), self._stands_for)
        return is_unique and not (values % 1).any()

    def _fit_text(self, field: Field) -> Iterator[Any]:
        summary, labels = self._scan.summaries[field], self._sample.columns[field]
        sampled = labels.counts()
        distinct = len(sampled) if summary.counts is None else len(summary.counts)
        count = sum(sampled.values()) if summary.counts is None else summary.count
        stands_for = 1 if summary.counts else self._stands_for
        is_unique = count >= 20 and _is_unique(distinct, count, stands_for)
        has_words = field.role == "words" or (not field.role and is_free_text(sampled))
        if has_words and (words := fit_words(field, sampled, self._stands_for)):
            feature, entries = words
            self._count(entries / self._sample.n_rows, summary.count / self._n_rows)
            yield feature
            if is_unique or field.role:
                return
        elif is_unique and not (self._spec.features or field.role):
            leave_out_id(field, self._notices)
            return
        counts: dict[Any, int] = dict(summary.counts or sampled)
        if missing := self._n_rows - summary.count:
            counts[None] = 0 if missing > _USUAL * self._n_rows else math.ceil(missing / stands_for)
        self._count(*[1.0 if counts.get(None) else summary.count / self._n_rows] * 2)
        categories, frequent, buckets = _common_values(counts, stands_for, self._open_ended)
        yield OneHot(field, categories, buckets, frequent)

    def _fit_number(self, field: Field, part: str | int | None) -> Binned:
        numbers = self._sampled_numbers(field, part)
        is_filled = ~np.isnan(numbers)
        filled = numbers[is_filled].astype(np.float64)
        values, inverse, counts = np.unique(filled, return_inverse=True, return_counts=True)
        share = len(filled) / len(numbers)
        is_sparse, gaps = share < 1 - _USUAL, bool(share < 1)
        if len(values) < 2:  # all that it can tell is whether it is filled
            may_vary = self._open_ended and not isinstance(part, str)
            if not (may_vary or (gaps and len(values))):
                return Binned(field, part)
            self._count(share, share)
            buckets = _SPARE_BUCKETS if may_vary else 1
            return Binned(
                field, part, values=values.tolist(), frequent=len(values), buckets=buckets
            )
        usual = values[counts.argmax()] if counts.max() > _USUAL * len(numbers) else None
        telling = filled if usual is None else filled[filled != usual]
        centre = float(telling.mean() if usual is None else usual)
        knots = _knots(values, counts, self._bins)
        deviation = math.sqrt(np.square(telling - centre).mean())
        feature = Binned(
            field,
            part,
            centre,
            factor=1 / deviation if deviation and len(knots) != 2 else 0.0,
            knots=knots,
            usual=knots.index(usual) if usual in knots else -1,
            fill=None if is_sparse else float(np.median(filled)),
            gaps=gaps and not is_sparse,
        )
        share = len(telling) / len(numbers) if is_sparse or usual is not None else 1.0
        between = len(values) > len(knots) > 0
        self._count(share * bool(feature.factor), share * bool(feature.factor))
        # A value between two knots has two entries, whose squares add up to 2/3 on average.
        self._count(share * (bool(knots) + between), share * (bool(knots) - between / 3))
        if between and field.role != "number" and part in (None, "day"):
            is_unique = _is_unique(len(values), len(filled), self._stands_for)
            is_code = is_named_like_id(field) and not is_unique
            if is_code or _roughness(inverse, counts, self._target[is_filled]) > _ROUGH:
                self._count(share, share)
                by_value = dict(zip(values.tolist(), counts.tolist(), strict=True))
                known, frequent, buckets = _common_values(
                    by_value, self._stands_for, self._open_ended
                )
                return replace(feature, values=known, frequent=frequent, buckets=buckets)
        return feature

    def _sampled_numbers(self, field: Field, part: str | int | None) -> np.ndarray:
        """If the sample has missed all that varies in a column, its extremes are put in."""
        numbers, moments = numbers_of(self._sample, field, part), self._scan.summaries[field]
        if isinstance(part, str) or np.fmin.reduce(numbers) < np.fmax.reduce(numbers):
            return numbers
        ends = [np.ravel(end)[part or 0] for end in (moments.low, moments.high)]
        return np.append(numbers[2:], ends) if ends[0] < ends[1] else numbers

    def _fit_sparse(self, field: Field) -> Any:
        feature = fit_sparse(field, self._scan.summaries[field], self._n_rows)
        X = feature.scale(self._sample.columns[field])
        self._count(X.nnz / X.shape[0], float(np.square(X.data).sum()) / X.shape[0])
        columns, counts = np.unique(X.indices, return_counts=True)
        order = np.argsort(-counts, kind="stable")[:MOST_FREQUENT]
        frequent = columns[order[counts[order] * self._stands_for >= FREQUENT]]
        return replace(feature, frequent=sorted(frequent.tolist()))

    def _count(self, entries: float, squared_norm: float) -> None:
        """Add what a feature gives the average row."""
        self._entries += entries
        self._squared_norm += squared_norm


def follows_target(target: Any, n_sites: int) -> bool:
    """Whether contiguous shares of these rows would differ much in their target.

    Each site would then learn its own share's level in place of the columns' effects.
    """
    scores = _target_scores(target)
    if len(scores) < 10 * n_sites:
        return False
    within = sum(len(share) * share.var() for share in np.array_split(scores, n_sites))
    return bool(within < (1 - _BETWEEN_SITES) * len(scores) * scores.var())


def _date_parts(span: float) -> list[str]:
    """A cycle that the dates don't go through would only repeat the trend."""
    cycles = {"year": "day of year", "week": "weekday", "day": "time of day"}
    passed = [part for cycle, part in cycles.items() if span >= 0.9 * CYCLES[cycle]]
    return ["day" if span > 100 * CYCLES["day"] else "time", *passed]


def _knots(values: np.ndarray, counts: np.ndarray, bins: int) -> list[float]:
    """Quantiles of these rising values, with an extra one in each tail.

    A value that would fill several bins counts as one, which leaves the others to the rest.
    """
    if not bins or len(values) <= bins + 1:
        return values.tolist() if bins else []
    reach = np.cumsum(np.minimum(counts, counts.sum() / bins))
    shares = np.array([0.25, *range(1, bins), bins - 0.25]) / bins
    inner = np.searchsorted(reach, shares * reach[-1])
    return values[np.unique([0, *inner, counts.argmax(), len(values) - 1])].tolist()


def _common_values(
    counts: Mapping[Any, int], stands_for: float, open_ended: bool
) -> tuple[list[Any], int, int]:
    """The values that get a feature, how many of them are frequent, and buckets for the others.

    The counts are of a sample if each ``stands_for`` several rows. Values that it lacks or has once
    may then be common enough to learn from, so they are spread over many buckets. So are those of
    rows that are yet to come, if the table is ``open_ended``.
    """
    common = [(value, n) for value, n in counts.items() if n >= _LEAST_COUNT]
    common.sort(key=lambda pair: (-pair[1], str(pair[0])))
    frequent = sum(n * stands_for >= FREQUENT for _, n in common)
    rare = len(counts) - len(common)
    spare = _SPARE_BUCKETS * (rare + 1) if open_ended else 8 * rare if stands_for > 1 else 0
    buckets = min(1 + spare, HASH_BUCKETS)
    return [value for value, _ in common], min(frequent, MOST_FREQUENT), buckets


def _is_unique(distinct: int, count: int, stands_for: float) -> bool:
    """Whether about 90% of a column's values are new. A sample has that much fewer repeats."""
    return (count - distinct) * stands_for < 0.1 * count


def _target_scores(values: Any) -> np.ndarray:
    """The target as ranks, which outliers don't sway. Labels are ranked by how common they are."""
    if not isinstance(values, np.ndarray):
        counts = values.counts()
        order = {label: i for i, label in enumerate(sorted(sorted(counts), key=counts.__getitem__))}
        values = values.map(lambda label: order.get(label, 0), 0)
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    scores: np.ndarray = (np.cumsum(counts) - counts / 2)[inverse] / len(values)
    return scores


def _roughness(groups: np.ndarray, counts: np.ndarray, target: np.ndarray) -> float:
    """How far the target's mean jumps between neighbouring values, beyond what noise explains.

    Each squared jump over its variance has the mean 1 if the column's effect is smooth. This is
    their mean's excess, in standard errors. A store's or a user's number scores in the hundreds.
    """
    if len(target) < 1.5 * len(counts):
        return 0.0
    means = np.bincount(groups, target) / counts
    noise = np.square(target - means[groups]).sum() / (len(target) - len(counts))
    jumps = np.square(np.diff(means)) / (1 / counts[1:] + 1 / counts[:-1])
    error = math.sqrt(3 / len(jumps) + 2 / (len(target) - len(counts)))
    return float(jumps.mean() / max(noise, 1e-9) - 1) / error
