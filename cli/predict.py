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

from ..common.errors import InputError, describe_error
from ..common.parameters import spell
from .flags import flag_speller
from .output import check_not_data, open_output
from .read_options import read_options, take_read_flags
from .text import csv_text, one_line
from .train import train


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
@read_options("the run's", "the run's")
def predict(
    run_dir: Path, data: tuple[str, ...], proba: bool, out: Path | None, **flags: Any
) -> None:
    """Write a CSV file with one prediction for each row of DATA, by the model in RUN_DIR.

    A bad row that is skipped gets empty cells, so that the others keep their places.
    """
    try:
        _predict(run_dir, data, proba, out, take_read_flags(flags))
    except InputError as error:  # its advice may be to train in another way
        raise click.UsageError(describe_error(error, flag_speller(train))) from None


def _predict(
    run_dir: Path, data: tuple[str, ...], proba: bool, out: Path | None, read: dict[str, Any]
) -> None:
    from ..coordinator.tables.loading import load_run
    from ..coordinator.tables.saved_model import notices_of, prediction_blocks

    notices = notices_of(model := load_run(run_dir))
    blocks = prediction_blocks(model, data, proba, read, notices)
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
    for notice in dict.fromkeys(notices):
        click.echo(one_line(f"Note: {spell(notice, flag_speller())}"), err=True)


def _as_csv(blocks: Iterable[tuple[dict[str, Any], Any]]) -> Iterator[str]:
    """The header comes with the first rows, so data that can't be read prints nothing."""
    for index, (block, skipped) in enumerate(blocks):
        header = [] if index else [map(csv_text, block)]
        text = io.StringIO()
        rows = list(zip(*map(_cells, block.values()), strict=True))
        for place in reversed(skipped):
            rows.insert(place, ("",) * len(block))
        csv.writer(text, lineterminator="\n").writerows(itertools.chain(header, rows))
        yield text.getvalue()


def _cells(column: Any) -> Iterable[str]:
    cells = column.astype(str).tolist()  # a float32 gets only the digits that it holds
    if column.dtype.kind in "biuf":
        return cells
    safe = {label: csv_text(label) for label in set(cells)}
    return map(safe.__getitem__, cells)
