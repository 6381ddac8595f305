"""The svmlight format: a label, then ``index:value`` for each feature that isn't zero."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from ..sites import Spool
from .cells import BadCell, Field, as_matrix
from .locations import Location
from .text_file import TextFile, read_head

FEATURE_LIMIT = 10_000_000

_FIRST_ROW = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:[ \t]*+(?:#.*+|[-+\d.]++)?[ \t\r]*+\n)*+"
    rb"[ \t]*[-+\d.e]+(?:[ \t]+qid:\d+)?[ \t]+\d+:[^\s:,;]+(?:[ \t]+\d+:|\s*(?:#|$))",
    re.MULTILINE,
)


def is_svmlight(head: bytes) -> bool:
    return bool(_FIRST_ROW.match(head))


class SvmlightFile(TextFile):
    """An svmlight file. Index i is column i, so one that counts from 1 leaves column 0 empty."""

    matrix = Field("X", "sparse")

    def __init__(self, location: Location, head: bytes) -> None:
        super().__init__(location, ["X", "y"], head)

    def _sample(self) -> dict[str, Any]:
        return {"y": pa.array([0.0])} if read_head(self.location) else {}

    def _row_lines(self, data: bytes) -> Iterator[int]:
        return (i for i, line in enumerate(data.split(b"\n")) if line.partition(b"#")[0].strip())

    def _read(self, span: range, fields: Sequence[Field], spool: Spool) -> tuple[Any, int]:
        data = self._bytes(span, spool)
        try:
            X, y = _parse(data)
        except ValueError:
            lines = data.split(b"\n")
            for row, line in enumerate(self._row_lines(data)):
                try:
                    _parse(lines[line])
                except ValueError as error:
                    raise BadCell(row, None, str(error)) from None
            raise
        return {"X": as_matrix(X), "y": pa.array(y)}, len(y)


def _parse(data: bytes) -> Any:
    from sklearn.datasets import load_svmlight_file

    too_wide = ValueError(f"an index is over the limit of {FEATURE_LIMIT:,} features")
    try:
        X, y = load_svmlight_file(io.BytesIO(data), zero_based=True)
    except OverflowError:
        raise too_wide from None
    except ValueError as error:
        raise ValueError(f"not a label followed by index:value pairs ({error})") from None
    if X.shape[1] > FEATURE_LIMIT + 1:
        raise too_wide
    return X, y
