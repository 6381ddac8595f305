"""One ``fit`` of the table model, on frames and matrices in memory or on a cluster."""

from __future__ import annotations

import time
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from ...common.errors import InputError
from ...common.parameters import as_keyword, spell
from ...workers.models.batches import format_classes
from ...workers.models.rows import ArrayPart, Part, Rows, Share
from ...workers.sites.columns import count_labels, take
from ...workers.sites.threads import single_threaded
from ...workers.tables.cells import Field
from ...workers.tables.files import PIECE_ROWS, SAMPLE_ROWS, ColumnNames, Piece
from ...workers.tables.frames import as_arrow
from ...workers.tables.raw_rows import EncodedPart, RawEncoder, RawTable, as_table
from ...workers.tables.scan import Scan, Schema
from ..estimators import (
    WEIGHT,
    DaskTable,
    Inputs,
    MemoryTable,
    Store,
    Y,
    await_result,
    check_labels,
    compute,
    is_frame,
    is_lazy,
    open_cluster,
)
from ..runs import Origin, Report, RunSettings, describe_classes, fingerprint
from .fitted_table import FittedTable
from .fitting import count_classes, fit_encoding
from .plan import scan_pieces
from .schema import guess_schema
from .spec import ROLES, TableSpec
from .table_fitting import follows_target
from .table_model import TableModel, most_passes, start_table_run
from .tasks import TaskPool


@dataclass(frozen=True)
class FrameRequest:
    """What an estimator's parameters ask for."""

    #: Its ``data`` and ``target`` aren't used.
    spec: TableSpec
    parameters: Mapping[str, Any]
    settings: RunSettings
    #: Whether ``settings.passes`` is the user's.
    has_passes: bool
    #: A client, a scheduler's address or None.
    client: Any
    #: The sites of a simulated run that isn't told their number.
    simulated_sites: int
    #: Whether the model will go on to other rows. See `FeatureStyle`.
    open_ended: bool = False


class _FitRows(Protocol):
    """The rows of one ``fit``, wherever they lie."""

    #: How many sites there are by default.
    sites: int

    def head(self) -> Any:
        """Enough of X to guess what its columns hold."""

    def count_labels(self) -> Counter[Any]: ...

    def mean_weight(self) -> float:
        """It raises if the weights can't be used."""

    def fingerprint(self) -> str:
        """A hash of what the scan's checksums leave out, such as the weights."""

    def parts(self) -> Sequence[Part]:
        """All rows in their order, to be scanned by `tasks`."""

    def tasks(self) -> TaskPool: ...

    def shares(self, encode: RawEncoder, n_sites: int | None, interleave: bool) -> list[Share]: ...


def fit_table(request: FrameRequest, inputs: Inputs, classes: Any) -> tuple[FittedTable, Report]:
    """Scan the rows as ``driftsync train`` does a file's, encode them, and train."""
    began, origin = time.monotonic(), Origin.find(request.settings)
    settings = origin.seeded(request.settings)
    with ExitStack() as stack:
        n_sites = origin.sites(request.spec.sites)
        client, workers = stack.enter_context(open_cluster(settings, request.client, n_sites))
        rows: _FitRows
        if workers and is_lazy(inputs.X):
            store = stack.enter_context(Store(client))
            rows = _ClusterRows(inputs, store, workers, repeatable=origin.folder is not None)
        else:
            rows = _MemoryRows(inputs.computed(client), len(workers) or request.simulated_sites)
        if not workers:
            stack.enter_context(single_threaded())
        if request.spec.task == "classification":
            classes = _settle_classes(rows.count_labels(), classes)
        model = TableModel.by_class_number(request.parameters, classes)
        encoder, scan = _fit_encoder(request, model, rows, classes)
        encoding = encoder.encoding

        target = scan.summaries["sample"].cells.columns[encoding.outcome.field]
        shares = rows.shares(encoder, n_sites, follows_target(target, n_sites or rows.sites))
        stops = not request.has_passes and model.stops_by_itself(settings)
        if not request.has_passes:
            passes = most_passes(encoding, [share.n_rows for share in shares], stops)
            settings = replace(settings, passes=passes)
        if origin.folder:
            data = fingerprint(np.array([piece.checksum for piece in scan.pieces]))
            origin = origin.with_identity(
                {"the input": "a table's fit", "the data": [data, rows.fingerprint()]}
                | {"stopping by itself": stops, **describe_classes(classes), **vars(request.spec)}
                | dict(model.all_parameters())
            )
        counts = count_classes(encoding.outcome, scan.summaries["train"])
        trainer = model.trainer(encoding, settings.draw_seed(), counts)
        options = {"client": client if workers else None, "began": began, "origin": origin}
        with start_table_run(trainer, shares, settings, stops, **options) as run:
            await_result(run, settings)
            return FittedTable(encoder, model.all_parameters(), counts, run.state()), run.report


def _fit_encoder(
    request: FrameRequest, model: TableModel, rows: _FitRows, classes: Any
) -> tuple[RawEncoder, Scan]:
    notices: list[str] = []
    mean_weight = rows.mean_weight()
    spec = replace(request.spec, classes=None if classes is None else range(len(classes)))
    columns, schema = _schema(spec, rows.head(), notices)
    parts = rows.parts()
    starts = accumulate((part.n_rows for part in parts), initial=0)
    pieces = [
        Piece(
            RawTable(part, columns, classes, schema.target, spec.reading),
            range(at, at + part.n_rows),
        )
        for part, at in zip(parts, starts, strict=False)
    ]
    style = replace(model.style, open_ended=request.open_ended)
    with rows.tasks() as tasks:
        schema, _, scan = scan_pieces(tasks, spec, pieces, schema, style, notices)
    encoding = fit_encoding(spec, schema, scan, style, notices)
    for notice in dict.fromkeys([*notices, *scan.remarks.notices()]):
        warnings.warn(spell(notice, as_keyword), stacklevel=5)
    return RawEncoder(encoding, columns, classes, mean_weight), scan


def _schema(spec: TableSpec, head: Any, notices: list[str]) -> tuple[list[str] | None, Schema]:
    """The names of X's columns, or None if it is read as a matrix, and what to read them as."""
    names_columns = spec.features or any(getattr(spec, key) for key in ROLES)
    if sparse.issparse(head) and names_columns:
        raise InputError("a sparse X holds only numbers, so none of its columns can be named")
    if not (is_frame(head) or names_columns or head.dtype.kind in "OUSM" or head.ndim == 1):
        kind: Any = "sparse" if sparse.issparse(head) else "matrix"
        return None, Schema((Field("X", kind),), Field(Y, "number"))
    width = head.shape[1] if head.ndim > 1 else 1
    names = [str(name) for name in getattr(head, "columns", range(width))]
    sample = dict(zip(names, (as_arrow(c) for _, c in as_table(head, names).items()), strict=True))
    target = Y
    while target in sample:
        target += "_"
    sample[target] = as_arrow(np.zeros(1))
    columns = ColumnNames([*names, target], "X")
    return names, guess_schema(replace(spec, target=target), columns, sample, sample, notices)


def _settle_classes(counts: Counter[Any], given: Any) -> np.ndarray:
    check_labels(counts, "TableRegressor")
    classes = np.unique(list(counts if given is None else given))
    if len(classes) < 2:
        raise ValueError(
            f"at least two classes are needed, got one class: {format_classes(classes)}"
        )
    return classes


def _checked_mean(mean: Any, least: Any) -> float:
    if not (least >= 0 and np.isfinite(mean)):
        raise ValueError(f"{WEIGHT} must hold finite numbers, and none that is negative")
    if not mean:
        raise ValueError(f"{WEIGHT} must hold at least one non-zero weight")
    return float(mean)


class _MemoryRows:
    """Rows that this process holds. It scans and encodes them, and sites get only the result."""

    def __init__(self, inputs: Inputs, sites: int) -> None:
        if not inputs.X.shape[0]:
            raise ValueError("X has no rows, while a minimum of 1 is required")
        self._inputs, self.sites = inputs, sites

    def head(self) -> Any:
        return take(self._inputs.X, slice(SAMPLE_ROWS))

    def count_labels(self) -> Counter[Any]:
        return count_labels(self._inputs.columns[Y], Y)

    def mean_weight(self) -> float:
        weight = np.asarray(self._inputs.columns.get(WEIGHT, 1.0), float)
        return _checked_mean(weight.mean(), weight.min())

    def fingerprint(self) -> str:
        return fingerprint(*self._inputs.columns.values())

    def parts(self) -> Sequence[Part]:
        given = self._inputs.X, self._inputs.columns[Y], self._inputs.columns.get(WEIGHT)
        spans = (slice(at, at + PIECE_ROWS) for at in range(0, len(given[1]), PIECE_ROWS))
        return [
            ArrayPart(Rows(*(a if a is None else take(a, span) for a in given))) for span in spans
        ]

    def tasks(self) -> TaskPool:
        return TaskPool(None, [])

    def shares(self, encode: RawEncoder, n_sites: int | None, interleave: bool) -> list[Share]:
        inputs = self._inputs
        rows = encode(Rows(inputs.X, inputs.columns[Y], inputs.columns.get(WEIGHT)))
        columns = (
            inputs.columns | {Y: rows.y} | ({} if rows.weight is None else {WEIGHT: rows.weight})
        )
        encoded = Inputs(rows.X, columns, inputs.interleave or interleave, numeric=True)
        return MemoryTable(encoded, self.sites).shares(n_sites)


class _ClusterRows:
    """A Dask collection's rows, which are scanned and encoded on the workers."""

    def __init__(self, inputs: Inputs, store: Store, workers: list[str], repeatable: bool) -> None:
        self._inputs, self._client, self._workers = inputs, store.client, workers
        self._table = DaskTable(inputs, store, workers, repeatable)
        self.sites = len(workers)

    def head(self) -> Any:
        return self._table.head(SAMPLE_ROWS)

    def count_labels(self) -> Counter[Any]:
        return self._table.count_targets()

    def mean_weight(self) -> float:
        weight = self._inputs.columns.get(WEIGHT, np.ones(1))
        return _checked_mean(*compute([weight.mean(), weight.min()], self._client))

    def fingerprint(self) -> str:
        return self._table.fingerprint()

    def parts(self) -> Sequence[Part]:
        return self._table.parts(PIECE_ROWS)

    def tasks(self) -> TaskPool:
        return TaskPool(self._client, self._workers)

    def shares(self, encode: RawEncoder, n_sites: int | None, interleave: bool) -> list[Share]:
        return [
            replace(share, parts=[EncodedPart(part, encode) for part in share.parts])
            for share in self._table.shares(n_sites, interleave)
        ]
