"""``driftsync report``."""

from __future__ import annotations

from pathlib import Path

import click

from ..output import open_output
from ..text import one_line


@click.command()
@click.argument("run_dir", type=click.Path(path_type=Path))
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Write here; - is stdout.  [default: RUN_DIR/report.html]",
)
def report(run_dir: Path, out: Path | None) -> None:
    """Write the charts, sites, faults and settings of the run in RUN_DIR to one HTML file.

    The file needs no network, so it can be sent as it is.
    """
    from ...common.atomic import replacing
    from ...common.run_directory import REPORT
    from .page import render
    from .reading import read

    page = render(read(run_dir)).encode()
    if out == Path("-"):
        click.echo(page, nl=False)
        return
    if out and _is_part_of_run(out.resolve(), run_dir):
        raise click.UsageError(f"--out {out} could replace a file of the run: end it in .html")
    path = out or run_dir / REPORT
    try:
        with open_output(out) if out else replacing(path) as file:
            file.write(page)
    except OSError as error:
        advice = "" if out else "; name another place with --out"
        raise click.UsageError(f"can't write to {path}: {error.strerror}{advice}") from error
    click.echo(one_line(f"Wrote {path}"))


def _is_part_of_run(path: Path, run_dir: Path) -> bool:
    return path.parent == run_dir.resolve() and path.suffix in (".json", ".jsonl", ".npz", ".pt")
