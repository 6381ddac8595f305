"""The pass over the data that comes before training: it checks every cell, counts and measures."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...common.parameters import parameter
from ..sites import Spool
from .cells import Field, Labels
from .files import Piece, TableFile
from .parts import GROUP_LIMIT, Split, bucket, rows_with
from .remarks import BadCell, Remarks
from .sample import RowSample
from .statistics import Moments, ValueCounts, summarise
from .text_file import TextFile

_EXAMPLES = 1000
#: So many rows rule most columns out as counters, at little cost.
_FIRST_COUNTED = 100


@dataclass(frozen=True)
class Schema:
    """The columns that a run reads, by their roles."""

    features: tuple[Field, ...]
    target: Field
    site_by: Field | None = None
    time_by: Field | None = None
    #: Columns whose first rows didn't show what they hold. They are read as text until it is known.
    undecided: frozenset[str] = frozenset()
    #: Columns that become undecided if a cell doesn't fit the guess, such as a word among codes.
    tentative: frozenset[str] = frozenset()
    #: How many training rows each piece offers to a `RowSample`, or 0 for no sample.
    sampled: int = 0

    @property
    def fields(self) -> list[Field]:
        fields = [*self.features, self.target, self.site_by, self.time_by]
        return list(dict.fromkeys(filter(None, fields)))


@dataclass(frozen=True)
class PieceCounts:
    """The rows of one piece that have a target."""

    train: int
    held: int
    #: Training rows by their group, or by its bucket if there are many.
    groups: dict[Any, int]
    #: The first and last times, if the rows are in order.
    times: tuple[float, float] | None
    checksum: int


@dataclass
class Scan:
    """What some consecutive pieces hold. Features are measured on training rows alone."""

    pieces: list[PieceCounts] = field(default_factory=list)
    #: By field. The target's are under "target" (its moments), "train" and "held" (its counts).
    #: The `RowSample` is under "sample".
    summaries: dict[Field | str, Any] = field(default_factory=dict)
    missing: Counter[Field] = field(default_factory=Counter)
    #: Some values of each undecided column.
    examples: dict[str, list[str]] = field(default_factory=dict)
    remarks: Remarks = field(default_factory=Remarks)
    #: For each column of numbers, the sum of its pieces' `_restarts`.
    restarts: dict[Field, float] = field(default_factory=dict)

    @classmethod
    def join(cls, scans: Iterable[Scan]) -> Scan:
        total = cls()
        for scan in scans:
            total.pieces += scan.pieces
            total.missing.update(scan.missing)
            total.remarks.merge(scan.remarks)
            total.restarts |= {
                key: total.restarts.get(key, 0) + n for key, n in scan.restarts.items()
            }
            for key, summary in scan.summaries.items():
                if total.summaries.setdefault(key, summary) is not summary:
                    total.summaries[key].merge(summary)
            for name, values in scan.examples.items():
                total.examples[name] = _thinned(total.examples.get(name, []) + values)
        return total


def survey_files(files: Sequence[TableFile], spool: Spool) -> list[TableFile]:
    for file in files:
        file.survey(spool)
    return list(files)


def count_rows(pieces: Sequence[Piece], spool: Spool, schema: Schema) -> list[int]:
    """How many rows of each piece have a target. Text is parsed whole if the scan can reuse it."""

    def count(piece: Piece) -> int:
        whole = isinstance(piece.table, TextFile) and spool.has_room
        cells = piece.read(schema.fields if whole else [schema.target], spool)
        return len(rows_with(cells, [schema.target]))

    return [count(piece) for piece in pieces]


def cut_files(files: Sequence[TableFile], spool: Spool) -> list[Piece]:
    return [piece for file in files for piece in file.pieces(spool)]


def scan_splits(splits: Sequence[Split], spool: Spool, schema: Schema) -> Scan:
    return Scan.join(_scan_split(split, spool, schema) for split in splits)


def _scan_split(split: Split, spool: Spool, schema: Schema) -> Scan:
    cells, target = split.piece.read(schema.fields, spool), schema.target
    scan = Scan(remarks=replace(cells.remarks, bad_rows=()))
    numbers = (feature for feature in schema.features if feature.kind == "number")
    scan.restarts = {number: _restarts(cells.columns[number]) for number in numbers}
    has_target = ~cells.missing(target)
    times = None
    if schema.time_by and schema.time_by.kind != "text":
        if (timeless := cells.missing(schema.time_by) & has_target).any():
            problem = f"the time is missing, and {parameter('time_by')} needs one in every row"
            bad = BadCell(cells.source_rows[timeless.argmax()], schema.time_by.name, problem)
            raise split.piece.locate(bad, spool)
        moments = cells.columns[schema.time_by][has_target]
        if len(moments) and (moments[1:] >= moments[:-1]).all():
            times = (float(moments[0]), float(moments[-1]))
    scan.missing[target] = cells.n_rows - int(has_target.sum())
    cells = cells.where(has_target)
    held = split.held(cells.n_rows)
    train, checksum = cells.where(~held), cells.checksum()
    for feature in schema.features:
        scan.missing[feature] = int(np.count_nonzero(cells.missing(feature)))
        scan.summaries[feature] = summarise(feature, train.columns[feature])
    if schema.sampled:
        scan.summaries["sample"] = RowSample.of(train, schema.sampled, checksum)
    scan.summaries["train"] = ValueCounts.of(train.columns[target])
    scan.summaries["held"] = ValueCounts.of(cells.columns[target][held])
    if target.kind == "number":
        scan.summaries["target"] = Moments.of(train.columns[target])
    for name in schema.undecided:
        scan.examples[name] = _thinned(list(cells.columns[Field(name, "text")].counts()))
    groups = _count_groups(train.columns[schema.site_by]) if schema.site_by else {}
    scan.pieces.append(PieceCounts(train.n_rows, int(held.sum()), groups, times, checksum))
    return scan


def _restarts(values: np.ndarray) -> float:
    """How often a count of the rows starts again, or infinity if these are no such count.

    A count is whole, and only rises or only falls: by 1, unless rows were taken out.
    """
    if len(values) > _FIRST_COUNTED and _restarts(values[:_FIRST_COUNTED]) > 1:
        return math.inf
    values = values[~np.isnan(values)]
    steps = np.diff(values)
    steps = steps if 2 * (steps > 0).sum() > len(steps) else -steps
    is_count = steps.all() and 2 * (steps == 1).sum() >= len(steps) - 2 and not (values % 1).any()
    return int((steps < 0).sum()) if is_count else math.inf


def _count_groups(labels: Labels) -> dict[Any, int]:
    counts = labels.counts()
    if missing := int(np.count_nonzero(labels.codes < 0)):
        counts[""] = missing
    return counts if len(counts) <= GROUP_LIMIT else by_bucket(counts)


def by_bucket(counts: dict[Any, int]) -> dict[Any, int]:
    buckets: Counter[int] = Counter()
    for group, count in counts.items():
        buckets[bucket(group)] += count
    return buckets


def _thinned(values: list[str]) -> list[str]:
    return values[:: len(values) // _EXAMPLES + 1]
