"""The svmlight format: a label, then ``index:value`` for each feature that isn't zero."""

from __future__ import annotations

import io
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from ..sites import Spool
from .cells import Field
from .locations import Location
from .options import ReadOptions
from .remarks import Remark, RowLog
from .text_file import TextFile, read_head

FEATURE_LIMIT = 10_000_000
#: An index that is negative or over the limit is hashed to one of this many.
_HASHED_COLUMNS = 2**20

_FIRST_ROW = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:[ \t]*+(?:#.*+|[-+\d.]++)?[ \t\r]*+\n)*+"
    rb"[ \t]*[-+\d.e]+(?:[ \t]+qid:\d+)?[ \t]+-?\d+:[^\s:,;]+(?:[ \t]+-?\d+:|\s*(?:#|$))",
    re.MULTILINE,
)


def is_svmlight(head: bytes) -> bool:
    return bool(_FIRST_ROW.match(head))


class SvmlightFile(TextFile):
    """An svmlight file. Index i is column i, so one that counts from 1 leaves column 0 empty."""

    matrix = Field("X", "sparse")

    def __init__(self, location: Location, head: bytes, options: ReadOptions) -> None:
        super().__init__(location, ["X", "y"], head, options)

    def _sample(self) -> dict[str, Any]:
        return {"y": pa.array([0.0])} if read_head(self.location) else {}

    def _row_lines(self, data: bytes) -> Iterator[int]:
        return (i for i, line in enumerate(data.split(b"\n")) if line.partition(b"#")[0].strip())

    def _read(self, span: range, fields: Sequence[Field], spool: Spool, log: RowLog) -> Any:
        from sklearn.datasets import load_svmlight_file

        data, X = self._bytes(span, spool), None
        with suppress(ValueError, OverflowError):  # it takes only sorted indices of 32 bits
            X, y = load_svmlight_file(io.BytesIO(data), zero_based=True)
        if X is None or X.shape[1] > FEATURE_LIMIT + 1:
            X, y = _parse(data, log)
        return {"X": X, "y": pa.array(y)}, len(y)


def _parse(data: bytes, log: RowLog) -> tuple[Any, np.ndarray]:
    """The values of an index that a row has twice are added up."""
    rows = filter(None, (line.partition(b"#")[0].split() for line in data.split(b"\n")))
    labels, indices, values, starts = [], [], [], [0]
    for number, (label, *pairs) in enumerate(rows):
        try:
            split = (pair.split(b":") for pair in pairs if not pair.startswith(b"qid:"))
            entries = [(int(index), float(value)) for index, value in split]
            labels.append(float(label))
        except ValueError as error:
            log.reject([number], None, f"not a label followed by index:value pairs ({error})")
            labels.append(np.nan)
            entries = []
        for index, value in entries:
            if not 0 <= index <= FEATURE_LIMIT:
                log.note(Remark.HASHED, [number])
                index = zlib.crc32(b"%d" % index) % _HASHED_COLUMNS
            indices.append(index)
            values.append(value)
        starts.append(len(indices))
    X = sparse.csr_matrix((values, indices, starts), (len(labels), max(indices, default=0) + 1))
    X.sum_duplicates()
    return X, np.array(labels)
