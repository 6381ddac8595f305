"""``driftsync predict``."""

from __future__ import annotations

import csv
import io
import itertools
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import click

from .output import check_not_data, open_output
from .text import csv_text


@click.command()
@click.argument("run_dir", type=click.Path(path_type=Path))
@click.argument("data", nargs=-1, required=True)
@click.option("--proba", is_flag=True, help="Add a column proba_LABEL for each class.")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Write here.  [default: stdout]",
)
def predict(run_dir: Path, data: tuple[str, ...], proba: bool, out: Path | None) -> None:
    """Write a CSV file with one prediction for each row of DATA, by the model in RUN_DIR."""
    from ..coordinator.tables.saved_model import load_run, prediction_blocks

    blocks = prediction_blocks(load_run(run_dir), data, proba)
    with ExitStack() as stack:
        file: IO[bytes] = sys.stdout.buffer
        if out and out != Path("-"):
            check_not_data("--out", out, data)
            try:
                file = stack.enter_context(open_output(out))
            except OSError as error:
                raise click.UsageError(f"can't write to {out}: {error.strerror}") from error
        for chunk in _as_csv(blocks):
            file.write(chunk.encode())
        file.flush()


def _as_csv(blocks: Iterable[dict[str, Any]]) -> Iterator[str]:
    """The header comes with the first rows, so data that can't be read prints nothing."""
    for index, block in enumerate(blocks):
        header = [] if index else [map(csv_text, block)]
        text = io.StringIO()
        rows = zip(*map(_cells, block.values()), strict=True)
        csv.writer(text, lineterminator="\n").writerows(itertools.chain(header, rows))
        yield text.getvalue()


def _cells(column: Any) -> Iterable[str]:
    cells = column.astype(str).tolist()  # a float32 gets only the digits that it holds
    if column.dtype.kind in "biuf":
        return cells
    safe = {label: csv_text(label) for label in set(cells)}
    return map(safe.__getitem__, cells)
