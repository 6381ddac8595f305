"""What a run directory needs, beside its checkpoint, for ``--resume``."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ...common.errors import InputError
from ...common.run_directory import RunReader
from .. import list_runs
from ..runs import Checkpoint, Origin, RunSettings, read_checkpoint
from .run_directory import LINEAGE, ROUNDS, RunWriter


def open_origin(settings: RunSettings, writer: RunWriter) -> tuple[Origin, list[str]]:
    """Where the run in ``writer`` starts from, and notices for its user."""
    origin = Origin.find(settings, overwrite=True)
    notices = []
    if saved := origin.saved:
        if LINEAGE not in saved.heading.notes:
            raise InputError(f"driftsync train didn't make the checkpoint in {writer.directory}")
        writer.take_over(saved.heading.notes[LINEAGE])
        writer.write_lines(ROUNDS, _rounds_up_to(saved, writer))
        commit = saved.snapshot.commit
        notices.append(f"resuming after round {commit.round:,}, with {commit.rows:,} rows done")
    elif (earlier := read_checkpoint(writer.directory)) and not earlier.finished:
        notices.append(
            f"this run replaces an unfinished one in {writer.directory}, of "
            f"{earlier.snapshot.commit.rows:,} rows; --resume would go on with that"
        )
    return origin.knowing({}, **{LINEAGE: writer.lineage}), notices


def check_not_running(saved: Checkpoint, client: Any) -> None:
    """A detached run holds no lock on its directory, but its cluster knows it."""
    for run in list_runs(client):
        if (run.id, run.state, run.detached) == (saved.heading.run_id, "running", True):
            raise InputError(f"run {run.id} is still going: driftsync watch {run.id} follows it")


def _rounds_up_to(saved: Checkpoint, writer: RunWriter) -> Iterator[dict[str, Any]]:
    """Each round that is in the checkpoint, once. Its own history has only the latest."""
    first = saved.history[0].round if saved.history else saved.snapshot.commit.round + 1
    with suppress(InputError, OSError, ValueError):  # a kill can cut the last line short
        for line in _earlier_lines(writer):
            if line["round"] >= first:
                break
            yield line
    yield from (summary.as_dict() for summary in saved.history)


def _earlier_lines(writer: RunWriter) -> Iterator[Any]:
    """From the draft of a run that died, or from the directory if the run was saved."""
    if (path := writer.path(ROUNDS)).exists():
        with path.open("rb") as lines:
            yield from map(json.loads, lines)
    elif (reader := RunReader(writer.directory)).run.get(LINEAGE) == writer.lineage:
        yield from reader.read_lines(ROUNDS)
