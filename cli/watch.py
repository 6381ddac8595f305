"""``driftsync watch`` and ``driftsync stop``: the runs on a cluster, from another terminal."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from ..common.errors import describe_error
from .exits import exit_interrupted
from .flags import flag_speller
from .options import ClusterFlags, SchedulerLost, json_option, scheduler_options
from .text import NOT_SAVED, describe, size
from .train import train

_out_option = click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="RUN_DIR",
    help="Save the model here when the run ends.  [default: the --out of train --detach]",
)


@click.command()
@click.argument("run_id", required=False)
@_out_option
@json_option
@scheduler_options
def watch(run_id: str | None, out: Path | None, as_json: bool, **flags: Any) -> None:
    """List the runs on a cluster, or show RUN_ID's progress until it ends.

    Ctrl-C leaves the run running. A detached run is saved when it ends.
    """
    cluster = ClusterFlags(**flags, needed_by="watch")
    if run_id is None:
        if out:
            raise click.UsageError("--out needs a RUN_ID")
        _list(cluster, as_json)
        return
    try:
        _watch_to_end(cluster, run_id, out, as_json, stopping=False)
    except KeyboardInterrupt:
        exit_interrupted("Stopped watching. The run is left as it is.")


@click.command()
@click.argument("run_id")
@_out_option
@json_option
@scheduler_options
def stop(run_id: str, out: Path | None, as_json: bool, **flags: Any) -> None:
    """End RUN_ID with a last round, and print its summary. A detached run is saved."""
    _watch_to_end(ClusterFlags(**flags, needed_by="stop"), run_id, out, as_json, stopping=True)


def _list(cluster: ClusterFlags, as_json: bool) -> None:
    from ..coordinator import list_runs
    from .display import Display

    with Display() as display:
        display.phase(cluster.phase)
        with cluster.connect(needs_workers=False) as client:
            runs = list_runs(client)
    if as_json:
        click.echo(json.dumps({"runs": [asdict(run) for run in runs]}))
        return
    if not runs:
        click.echo("The cluster has no runs.")
        return
    rows = [["id", "state", "detached", "sites", "rows", "rounds", "sent", "seconds"]]
    for run in runs:
        counts = (f"{number:,}" for number in (run.sites, run.rows, run.rounds))
        detached = "yes" if run.detached else "no"
        rows.append([run.id, run.state, detached, *counts, size(run.bytes), f"{run.seconds:.0f}"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


@contextmanager
def _advising(folder: Callable[[], Path | None]) -> Iterator[None]:
    """Say how to go on with a run whose scheduler has died."""
    try:
        yield
    except SchedulerLost as lost:
        where = f"from {folder()}" if folder() else "if it has a checkpoint"
        advice = f"the command that started the run, with --resume, goes on {where}"
        raise SchedulerLost(f"{lost.message}: {advice}") from None


def _watch_to_end(
    cluster: ClusterFlags, run_id: str, out: Path | None, as_json: bool, stopping: bool
) -> None:
    from ..coordinator import RunError, attach_run
    from ..coordinator.runs import RunWriter
    from ..coordinator.tables.description import RunDescription
    from ..coordinator.tables.watching import watch_to_end
    from .display import Display

    own: Path | None = None  # the folder of a detached run's checkpoint
    with Display() as display, _advising(lambda: own), ExitStack() as stack:
        display.phase(cluster.phase)
        client = stack.enter_context(cluster.connect(needs_workers=False))
        try:
            run = stack.enter_context(attach_run(run_id, client=client))
        except LookupError as error:
            raise click.UsageError(str(error)) from None
        description = RunDescription.of(run.about)
        if out and description is None:
            raise click.UsageError(
                f"--out can't save run {run_id}: driftsync train didn't start it"
            )
        own = Path(description.out) if description and description.out else None
        if out is None and description and description.run_json["settings"]["detach"]:
            out = own
            if out is None:
                display.notice(NOT_SAVED)
        joining = bool(out and own and out.resolve() == own.resolve())
        writer = stack.enter_context(RunWriter(out, joining=joining)) if out else None
        if stopping:  # only now, so that a wrong --out leaves the run running
            run.stop()
        try:
            summary = watch_to_end(run, client, display, writer)
        except RunError as error:  # it names the flags of the command that started the run
            error.args = (describe_error(error, flag_speller(train)),)
            raise
    click.echo(json.dumps(summary) if as_json else describe(summary, out))
