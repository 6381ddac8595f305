"""From the files that a user names to the shares that sites train on."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import fsspec
import numpy as np
from dask.system import CPU_COUNT
from fsspec.implementations.local import LocalFileSystem

from ...common.errors import InputError
from ...common.parameters import parameter
from ...workers.models.rows import Part, Share
from ...workers.sites.spool import Spool
from ...workers.tables.arrow_files import is_parquet
from ...workers.tables.cells import Field
from ...workers.tables.encoding import Encoding
from ...workers.tables.files import Piece, TableFile
from ...workers.tables.finding import find_locations
from ...workers.tables.parts import Split
from ...workers.tables.remarks import CellError, Remark, Remarks
from ...workers.tables.sample import rows_per_piece
from ...workers.tables.scan import Scan, Schema, count_rows, cut_files, scan_splits, survey_files
from ...workers.tables.time_order import SortedTable
from .columns import FeatureStyle, note_serial_dates, without_counters
from .division import Division
from .fitting import check_test_labels, count_classes, fit_encoding
from .schema import decide, open_inputs, reconsider, stored_reading
from .spec import TableSpec
from .table_fitting import follows_target
from .tasks import ShowProgress, TaskPool

#: Text is small up to the first size, or to the second over the number of cores: with few of them
#: a cluster takes long to win back its start.
_SMALL_BYTES, _FEW_CORES_BYTES = 32 * 2**20, 512 * 2**20
#: How much larger compressed rows are taken to be.
_PACKING = 8


@dataclass(frozen=True)
class TablePlan:
    """Which site reads which rows. A part's ``y`` holds labels, or the standardised target."""

    encoding: Encoding
    #: With ``time_by`` their rows are in time order: train on them without shuffling.
    shares: list[Share]
    #: Load many in one task, not one in each: parts of a compressed file share its unpacked copy.
    test_parts: list[Part]
    classes: np.ndarray | None
    #: Training rows of each class, in the order of ``classes``.
    class_counts: np.ndarray | None
    #: For the user, with parameters marked: `parameters.spell` makes them fit to show or store.
    notices: list[str]
    #: See `count_gaps`.
    counts: dict[str, int]
    #: Changes when the data or its split does.
    fingerprint: str

    @property
    def n_rows(self) -> int:
        """The rows to train on."""
        return sum(share.n_rows for share in self.shares)

    @property
    def training_parts(self) -> list[Part]:
        return [part for share in self.shares for part in share.parts if part.n_rows]


def check_inputs(spec: TableSpec) -> None:
    """Raise `InputError` for what the arguments and the tops of the files show to be wrong."""
    open_inputs(spec, [])


def is_small(spec: TableSpec) -> bool:
    """Whether the files are local, and so small that one process is as quick as a cluster."""
    room = max(_SMALL_BYTES, _FEW_CORES_BYTES // CPU_COUNT)
    for location in find_locations([*spec.data, *spec.test], []):
        filesystem, path = fsspec.url_to_fs(location.url)
        if not isinstance(filesystem, LocalFileSystem):
            return False
        is_packed = location.compression or location.member or is_parquet(location.head(6))
        room -= filesystem.size(path) * (_PACKING if is_packed else 1)
        if room < 0:
            return False
    return True


def plan_tables(
    spec: TableSpec,
    client: Any,
    workers: list[str],
    spool: Spool | None = None,
    style: FeatureStyle | None = None,
    show: ShowProgress | None = None,
) -> TablePlan:
    """Scan the files on ``workers``, or in this process if ``client`` is None.

    With a ``spool`` that the workers hold, the plan's parts find there what the scan has left.
    """
    notices: list[str] = []
    style = style or FeatureStyle()
    with TaskPool(client, workers, spool, show) as tasks:
        is_old = style.version == 1
        data, test, schema = open_inputs(spec, notices, partial(_survey, tasks), keeps_index=is_old)
        schema, splits, scan = scan_pieces(tasks, spec, _cut(tasks, data), schema, style, notices)
        used = schema if is_old or spec.features else without_counters(schema, scan, notices)
        note_serial_dates(used, scan, notices)
        encoding = fit_encoding(spec, used, scan, style, notices)
        encoding = replace(encoding, reading=stored_reading(spec, [*data, *test], schema))
        test_splits, test_scan = scan_test_files(tasks, test, encoding)
    division = Division(splits, scan.pieces, encoding, spool or Spool())
    n_sites = spec.sites or max(len(workers), 1)
    is_dealt = bool(schema.time_by)
    if style.bins and not (schema.site_by or is_dealt):
        is_dealt = follows_target(scan.summaries["sample"].cells.columns[schema.target], n_sites)
        if is_dealt:
            notices.append("The target follows the rows' order, so the sites take rows in turn.")
    shares = _shares(division, spec, schema, max(len(workers), 1), is_dealt, notices)
    if spool and workers and not (schema.site_by or is_dealt):
        homes = (workers[site * len(workers) // len(shares)] for site in range(len(shares)))
        shares = [replace(share, worker=home) for share, home in zip(shares, homes, strict=True)]
    test_parts = division.held_out()
    if test:
        test_parts = replace(division, splits=test_splits, counts=test_scan.pieces).held_out()
        if not test_parts:
            raise InputError(f"no row of {test[0].name} has a value for {encoding.target!r}")
        check_test_labels(encoding.outcome, test_scan.summaries["held"], notices)
    elif spec.holdout and not test_parts:
        raise InputError(
            f"{parameter('holdout', spec.holdout)} of so few rows leaves none to test on"
        )
    counts = count_gaps([scan, test_scan], encoding, notices)
    return TablePlan(
        encoding=encoding,
        shares=shares,
        test_parts=test_parts,
        classes=encoding.classes,
        class_counts=count_classes(encoding.outcome, scan.summaries["train"]),
        notices=list(dict.fromkeys(notices)),
        counts=counts,
        fingerprint=_fingerprint(spec, schema, [scan, test_scan], shares),
    )


def scan_test_files(
    tasks: TaskPool, files: Sequence[TableFile], encoding: Encoding
) -> tuple[list[Split], Scan]:
    schema = Schema(tuple(encoding.fields), encoding.outcome.field)
    pieces = _checked_by(_cut(tasks, files), schema, encoding.reading.skips)
    splits = [Split(piece, held_from=0) for piece in pieces]
    return splits, _scan(tasks, splits, schema)


def count_gaps(scans: Sequence[Scan], encoding: Encoding, notices: list[str]) -> dict[str, int]:
    """The rows without a target, the others' missing features, and the bad rows if any."""
    missing, remarks = Counter[Field](), Remarks()
    for scan in scans:
        missing.update(scan.missing)
        remarks.merge(scan.remarks)
    notices += remarks.notices()
    target = encoding.outcome.field
    if missing[target] and target.kind == "text" and encoding.reading.missing is None:
        notices.append(
            f"Rows whose {target.name!r} is empty, or NA or the like, are skipped. If one of those "
            f"is a label, say what is missing with {parameter('missing')}."
        )
    return {
        "skipped_rows": missing[target],
        "imputed_cells": sum(missing[field] for field in encoding.fields),
        "bad_rows": remarks.counts[Remark.BAD_ROW],
    }


def _checked_by(pieces: list[Piece], schema: Schema, skips: bool) -> list[Piece]:
    return [replace(piece, checked=tuple(schema.fields)) for piece in pieces] if skips else pieces


def _survey(tasks: TaskPool, files: list[TableFile]) -> list[TableFile]:
    if all(file.surveyed for file in files):
        return files
    return [
        file for batch in tasks.map(survey_files, files, doing="Finding the keys") for file in batch
    ]


def _cut(tasks: TaskPool, files: Sequence[TableFile]) -> list[Piece]:
    return [
        piece
        for pieces in tasks.map(cut_files, files, doing="Finding the rows")
        for piece in pieces
    ]


def _split(tasks: TaskPool, spec: TableSpec, pieces: list[Piece], schema: Schema) -> list[Split]:
    """Split each piece. A random holdout needs the rows' numbers, so they are counted first."""
    if not spec.holdout or schema.time_by:
        return [Split(piece) for piece in pieces]
    batches = tasks.map(count_rows, pieces, schema, doing="Counting the rows")
    sizes = (n for batch in batches for n in batch)
    *starts, total = accumulate(sizes, initial=0)
    return [
        Split(piece, spec.holdout, spec.seed, before=start, total=total)
        for piece, start in zip(pieces, starts, strict=True)
    ]


def _scan(tasks: TaskPool, splits: Sequence[Split], schema: Schema) -> Scan:
    return Scan.join(tasks.map(scan_splits, splits, schema, doing="Scanning the rows"))


def scan_pieces(
    tasks: TaskPool,
    spec: TableSpec,
    pieces: list[Piece],
    schema: Schema,
    style: FeatureStyle,
    notices: list[str],
) -> tuple[Schema, list[Split], Scan]:
    """Scan once, and again if a column's type changes or the rows must be split by time."""
    holdout = spec.holdout or 0.0
    name, schema = pieces[0].table.name, style.adapt(schema)
    if style.needs_sample(schema):
        schema = replace(schema, sampled=rows_per_piece(len(pieces)))

    def scan_as(schema: Schema) -> tuple[list[Split], Scan]:
        splits = _split(tasks, spec, _checked_by(pieces, schema, spec.reading.skips), schema)
        return splits, _scan(tasks, splits, schema)

    try:
        splits, scan = scan_as(schema)
        misfits = scan.remarks.bad_columns & schema.tentative
    except CellError as error:
        if not (misfits := {error.column} & schema.tentative):
            raise
    if misfits:
        splits, scan = scan_as(schema := reconsider(schema))
    if schema.undecided:
        before, schema = schema, style.adapt(decide(schema, scan, spec, name, notices))
        if schema.fields != before.fields:
            splits, scan = scan_as(schema)
    if not any(piece.train + piece.held for piece in scan.pieces):
        problem = f"no row of {name} has a value for {schema.target.name!r}"
        raise InputError(". ".join([problem, *scan.remarks.notices()]))
    if schema.time_by and (holdout or not _is_in_order(scan)):
        splits = _split_by_time([split.piece for split in splits], scan, schema, holdout)
        scan = replace(_scan(tasks, splits, schema), missing=scan.missing, remarks=scan.remarks)
    if not any(piece.train for piece in scan.pieces):
        raise InputError(f"{parameter('holdout', holdout)} of so few rows leaves none to train on")
    return schema, splits, scan


def _is_in_order(scan: Scan) -> bool:
    spans = [piece.times for piece in scan.pieces if piece.train]
    times = [time for span in spans if span for time in span]
    return all(spans) and all(earlier <= later for earlier, later in pairwise(times))


def _split_by_time(pieces: list[Piece], scan: Scan, schema: Schema, holdout: float) -> list[Split]:
    sizes = [piece.train for piece in scan.pieces]
    n_rows = sum(sizes)
    if not _is_in_order(scan):
        pieces = SortedTable(pieces, schema, n_rows).pieces()
        sizes = [len(piece.span) for piece in pieces]
    n_train = n_rows - round(holdout * n_rows)
    starts = accumulate(sizes, initial=0)
    return [Split(piece, held_from=n_train - at) for piece, at in zip(pieces, starts, strict=False)]


def _shares(
    division: Division,
    spec: TableSpec,
    schema: Schema,
    n_workers: int,
    is_dealt: bool,
    notices: list[str],
) -> list[Share]:
    if schema.site_by:
        return division.grouped(schema.site_by, spec.sites, n_workers, notices)
    n_sites, n_rows = spec.sites or n_workers, sum(piece.train for piece in division.counts)
    if n_rows < n_sites:
        notices.append(f"There are only {n_rows} rows to train on: {n_rows} sites, not {n_sites}.")
    divide = division.interleaved if is_dealt else division.contiguous
    return divide(min(n_sites, n_rows))


def _fingerprint(spec: TableSpec, schema: Schema, scans: list[Scan], shares: list[Share]) -> str:
    """A hash of the values that were read, so that files may be copied, touched or moved."""
    facts = [
        [repr(schema.features), *map(repr, (schema.target, schema.site_by, schema.time_by))],
        [spec.task, [str(label) for label in spec.classes or []]],
        [spec.seed if spec.holdout and not schema.time_by else None],
        [[(piece.train, piece.held, piece.checksum) for piece in scan.pieces] for scan in scans],
        [(share.name, share.n_rows) for share in shares],
    ]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()
