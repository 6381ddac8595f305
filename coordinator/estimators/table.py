"""What ``fit`` needs from its data, and how data in the client's memory gives it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from ...workers.models.rows import ArrayPart, MappedPart, Part, Rows, Share
from ...workers.sites.columns import (
    as_matrix,
    count_labels,
    pack_frame,
    rows_by_site,
    sparse_as_csr,
    take,
    unpack_frame,
)
from ...workers.sites.steps import transform
from ..runs import fingerprint
from . import division
from .inputs import SITES, WEIGHT, Inputs, Y, check_not_empty, is_frame

#: Enough to show a Pipeline's steps the shape and types of X.
HEAD_ROWS = 2


class FeatureTable(Protocol):
    """The X and columns of one ``fit``, wherever they lie."""

    def head(self) -> Any:
        """The first rows of X."""

    def empty(self) -> Any:
        """No rows of X, with its columns, types and format."""

    def count_targets(self) -> Counter[Any]: ...

    def fingerprint(self) -> str:
        """A hash of the values, and of the way that the rows are cut into chunks."""

    def fit_step(self, step: Any, before: Sequence[Any]) -> None:
        """Fit a Pipeline's step on all rows, as the fitted steps before it leave them."""

    def shares(self, n_sites: int | None) -> list[Share]:
        """Divide the rows among sites. X stays as it was given: it may be a frame, or text."""


class MemoryTable:
    """A `FeatureTable` of arrays that the client holds. Shares are views of them, or indices."""

    def __init__(self, inputs: Inputs, default_sites: int) -> None:
        self._inputs = inputs
        self._X = inputs.X
        self._packed = is_frame(inputs.X) and not inputs.numeric
        X = as_matrix(inputs.X) if inputs.numeric else inputs.X
        X = pack_frame(X) if self._packed else X
        self._rows = Rows(X, inputs.columns[Y], inputs.columns.get(WEIGHT))
        self._default_sites = default_sites
        check_not_empty(len(self._rows))

    def head(self) -> Any:
        return take(self._X, slice(HEAD_ROWS))

    def empty(self) -> Any:
        return take(self._X, slice(0))

    def count_targets(self) -> Counter[Any]:
        return count_labels(self._inputs.columns[Y], Y)

    def fingerprint(self) -> str:
        return fingerprint(self._X, *self._inputs.columns.values())

    def fit_step(self, step: Any, before: Sequence[Any]) -> None:
        step.fit(transform(before, self._X), self._rows.y)

    def through(self, step: Any, before: Sequence[Any]) -> MemoryTable:
        """The table with what the step's ``fit_transform`` gives for X."""
        X = sparse_as_csr(step.fit_transform(transform(before, self._X), self._rows.y))
        return MemoryTable(replace(self._inputs, X=X), self._default_sites)

    def shares(self, n_sites: int | None) -> list[Share]:
        labels = self._inputs.columns.get(SITES)
        if labels is not None:
            site_of, names = division.group(count_labels(labels, SITES), n_sites)
            indices = rows_by_site(labels, site_of, len(names))
            return [self._share(index, name) for index, name in zip(indices, names, strict=True)]
        rows = len(self._rows)
        count = division.limit_sites(n_sites, self._default_sites, rows, "rows")
        if self._inputs.interleave:
            return [self._share(slice(site, None, count)) for site in range(count)]
        return [self._share(slice(*ends)) for ends in division.even_ranges(rows, count)]

    def _share(self, index: slice | np.ndarray, name: str | None = None) -> Share:
        rows = self._rows
        part: Part
        if isinstance(index, np.ndarray):
            part = ArrayPart(rows, index)
        elif sparse.issparse(rows.X):  # a slice would be a copy
            part = ArrayPart(rows, np.arange(*index.indices(len(rows))))
        else:
            part = ArrayPart(rows[index])
        if self._packed:
            part = MappedPart(part, partial(unpack_frame, self.empty()))
        return Share([part], name)
