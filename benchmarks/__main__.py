"""Runs benchmarks, each in a fresh process, and rewrites their blocks of the page."""

from __future__ import annotations

import importlib
import json
import os
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Sequence
from pathlib import Path

import click

from benchmarks import machine
from benchmarks.page import FIGURES_FILE, PAGE, ROOT, blocks, rewrite, write_atomically

RESULTS = ROOT / "benchmarks" / "results"
PACKAGES = ("Dask", "scikit-learn", "numba")
_FORMAT = 1


class Failed(Exception):
    """A benchmark has no figures to draw."""


def run(name: str, record: Path) -> int:
    """Stores the figures, and returns the exit status. The benchmark's output goes to stderr.

    It runs as a script, so that its functions reach workers by value. An import of its module
    there would add to the times and the memory that it measures.
    """
    measured_on = machine.describe()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "figures.json")
        status = subprocess.call(
            [sys.executable, "-m", f"benchmarks.{name}"],
            cwd=ROOT,
            env=os.environ | {FIGURES_FILE: str(file)},
            stdout=2,
        )
        if not file.exists():
            raise Failed(f"it ended with status {status} and no figures")
        figures = json.loads(file.read_text("utf-8"))
    record.parent.mkdir(exist_ok=True)
    stored = {"format": _FORMAT, "figures": figures, "machine": measured_on}
    write_atomically(record, json.dumps(stored, indent=2))
    return status


def draw(name: str, record: Path) -> str:
    if not record.exists():
        raise Failed(f"{record} is missing, so run it first")
    stored = json.loads(record.read_text("utf-8"))
    if stored["format"] != _FORMAT:
        raise Failed(f"{record} has format {stored['format']}, not {_FORMAT}, so run it again")
    module = importlib.import_module(f"benchmarks.{name}")
    measured_on = machine.line(stored["machine"], getattr(module, "PACKAGES", PACKAGES))
    return f"{module.markdown(stored['figures'])}\n\n{measured_on}"


def update(names: Sequence[str], redraw: bool, page: Path, results: Path) -> list[str]:
    """Returns a line for each benchmark that went wrong."""
    problems = []
    for name in names:
        click.echo(f"## {name}\n")
        record, problem = results / f"{name}.json", None
        try:
            if not redraw and (status := run(name, record)):
                problem = f"its figures are on the page, but it ended with status {status}"
            block = draw(name, record)
            rewrite(page, name, block)
            click.echo(f"{block}\n")
        except Exception as error:
            if not isinstance(error, Failed):
                traceback.print_exc()
            problem = f"keeps its old block: {error}"
        if problem:
            problems.append(f"{name}: {problem}")
            click.echo(f"{problems[-1]}\n", err=True)
    return problems


@click.command()
@click.argument("names", nargs=-1)
@click.option("--redraw", is_flag=True, help="Draw from the stored figures, and run nothing.")
def main(names: Sequence[str], redraw: bool) -> None:
    """Run the benchmarks NAMES, or all, and rewrite their blocks of docs/benchmarks.md."""
    known = blocks(PAGE)
    if unknown := [name for name in names if name not in known]:
        raise click.UsageError(f"no benchmark {unknown[0]!r}; the page has {', '.join(known)}")
    if redraw and not names:
        known = [name for name in known if (RESULTS / f"{name}.json").exists()]
        if not known:
            raise click.ClickException(f"{RESULTS} has no figures, so run a benchmark first")
    names = names or known
    if problems := update(names, redraw, PAGE, RESULTS):
        heading = f"{len(problems)} of {len(names)} benchmarks went wrong"
        raise click.ClickException("\n".join([heading, *problems]))


if __name__ == "__main__":
    main()
