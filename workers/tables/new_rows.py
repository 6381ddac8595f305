"""Files of new rows, read as a model's training files were."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..sites import Spool
from .encoding import Encoding
from .files import TableFile
from .locations import Location
from .reader import check_columns, open_files
from .remarks import Remarks


def open_new_files(
    paths: Sequence[str | Location], encoding: Encoding, notices: list[str], need_target: bool
) -> list[TableFile]:
    """Open files that must have the model's columns."""
    names = [field.name for field in encoding.fields] + [encoding.target] * need_target
    files = open_files(paths, notices, need_target, encoding.reading, names)
    for file in files:
        check_columns(file, names, encoding.matrix_kind, encoding.matrix_width)
    return files


def read_features(
    paths: Sequence[str], encoding: Encoding, notices: list[str]
) -> Iterator[tuple[Any, np.ndarray]]:
    """X in blocks, in the files' order, each with the places in it where bad rows were skipped.

    A missing file or column is refused at once, before the first block is asked for.
    """
    files = open_new_files(paths, encoding, notices, need_target=False)

    def blocks() -> Iterator[tuple[Any, np.ndarray]]:
        remarks, step = Remarks(), encoding.block_rows
        for file in files:
            spool = Spool()
            for piece in file.pieces(spool):
                cells = piece.read(encoding.fields, spool)
                remarks.merge(cells.remarks)
                places = cells.source_rows.searchsorted(cells.remarks.bad_rows)
                for start in range(0, cells.n_rows + 1, step):
                    rows = np.arange(start, min(start + step, cells.n_rows))
                    own = places[(places >= start) & (places < start + step)] - start
                    if len(rows) or len(own):
                        yield encoding.encode(cells.take(rows)), own
        notices.extend(remarks.notices())

    return blocks()
