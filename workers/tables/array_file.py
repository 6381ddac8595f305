"""NumPy arrays: an X and the y that goes with it, in ``.npy`` files or one ``.npz``."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from ...common.errors import InputError
from ..sites import Spool
from .cells import Field
from .files import SAMPLE_ROWS, Piece, TableFile, cut
from .locations import Location
from .options import ReadOptions
from .remarks import RowLog

_ROLE = re.compile(
    r"(?<![a-z])(?:(?P<X>x|features|inputs|images)|y|labels?|targets?)(?![a-z])", re.IGNORECASE
)


@dataclass(frozen=True)
class _Array:
    location: Location
    shape: tuple[int, ...]
    by_column: bool
    dtype: np.dtype
    offset: int

    @classmethod
    def open(cls, location: Location) -> _Array:
        with location.open() as stream:
            try:
                is_first_version = npy.read_magic(stream) == (1, 0)
                read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
                array = cls(location, *read(stream), stream.tell())
            except ValueError as error:
                raise InputError(f"{location.name} is a damaged .npy file: {error}") from error
        if array.dtype.kind not in "biufUS" or not array.shape:
            raise InputError(
                f"{location.name} holds {array.dtype} of shape {array.shape}; save rows of "
                "numbers, or labels made with .astype(str). Pickled objects are never loaded"
            )
        return array

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    def read(self, rows: range, spool: Spool) -> np.ndarray:
        def items(start: int, stop: int) -> bytes:
            size = self.dtype.itemsize
            return self.location.read(self.offset + start * size, self.offset + stop * size, spool)

        if self.by_column and len(rows) < self.shape[0]:
            tops = range(0, self.width * self.shape[0], self.shape[0])
            data = b"".join(items(top + rows.start, top + rows.stop) for top in tops)
        else:
            data = items(rows.start * self.width, rows.stop * self.width)
        array = np.frombuffer(data, self.dtype)
        array = array.reshape((len(rows), *self.shape[1:]), order="F" if self.by_column else "C")
        return array.astype(self.dtype.newbyteorder("="), copy=False)


class ArrayFile(TableFile):
    matrix = Field("X", "matrix")

    def __init__(self, features: Location, target: Location | None, options: ReadOptions) -> None:
        super().__init__(features, ["X", "y"] if target else ["X"], options)
        self._X = X = _Array.open(features)
        self._y = y = _Array.open(target) if target else None
        self.width = X.width
        if X.dtype.kind in "US" or not X.width:
            raise InputError(f"{self.name} holds no numbers to use as features")
        if y and (y.width != 1 or y.shape[0] != X.shape[0]):
            raise InputError(
                f"{y.location.name} has shape {y.shape}; it needs one value for each of the "
                f"{X.shape[0]:,} rows of {self.name}"
            )

    def pieces(self, spool: Spool) -> list[Piece]:
        spans = cut(range(self._X.shape[0]), self.width * max(self._X.dtype.itemsize, 4))
        return [Piece(self, span) for span in spans]

    def _sample(self) -> dict[str, Any]:
        rows = range(min(self._X.shape[0], SAMPLE_ROWS))
        return {"y": self._target(rows, Spool())} if rows and self._y else {}

    def _target(self, rows: range, spool: Spool) -> pa.Array:
        assert self._y is not None
        values = self._y.read(rows, spool).ravel()
        if values.dtype.kind in "US":
            return pa.array(values.tolist()).cast(pa.string())
        return pa.array(values.astype(np.float64) if values.dtype.kind == "f" else values)

    def _read(self, span: range, fields: Sequence[Field], spool: Spool, log: RowLog) -> Any:
        columns = {"X": self._X.read(span, spool)}
        if any(field.name == "y" for field in fields):
            columns["y"] = self._target(span, spool)
        return columns, len(span)


def pair_arrays(
    locations: Sequence[Location], options: ReadOptions, need_target: bool
) -> list[ArrayFile]:
    """Match each X with the y whose path is otherwise the same."""
    pairs: dict[str, dict[str, Location]] = {}
    for location in locations:
        path = f"{location.url}/{location.member or ''}"
        marks = list(_ROLE.finditer(path))
        # The word nearest the end decides, and only in the file's name or its folder's.
        mark = marks[-1] if marks and path.rstrip("/").count("/", marks[-1].end()) < 2 else None
        if mark is None and need_target:
            raise InputError(
                f"{location.name} is named as neither X nor y; use names such as X_0.npy and "
                "y_0.npy, folders X and y, or an .npz with the arrays X and y"
            )
        key = f"{path[: mark.start()]}*{path[mark.end() :]}" if mark else path
        role = "y" if mark and not mark["X"] else "X"
        if (other := pairs.setdefault(key, {}).setdefault(role, location)) is not location:
            raise InputError(f"{other.name} and {location.name} are both named as {role}")
    for pair in pairs.values():
        if "X" not in pair or (need_target and "y" not in pair):
            ((role, location),) = pair.items()
            lacking = "y" if role == "X" else "X"
            raise InputError(f"{location.name} has no {lacking} array named like it among the data")
    return [
        ArrayFile(pair["X"], pair["y"] if need_target else None, options) for pair in pairs.values()
    ]
