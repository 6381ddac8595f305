"""Resuming in a run directory: finding the checkpoint, and carrying over the earlier rounds."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from ....common.errors import InputError
from ....common.parameters import parameter
from ....common.run_directory import ROUNDS
from .checkpoint import Checkpoint, read_checkpoint
from .origin import Origin
from .run_writer import LINEAGE, RunWriter
from .settings import RunSettings


def open_origin(
    settings: RunSettings, writer: RunWriter, notice: Callable[[str], None], unit: str = "row"
) -> Origin:
    """Where the run in ``writer`` starts from. ``unit`` is what notices call a row."""
    origin = Origin.find(settings, overwrite=True, is_held=True)
    if saved := origin.saved:
        if LINEAGE not in saved.heading.notes:
            raise InputError(f"no driftsync command made the checkpoint in {writer.directory}")
        writer.take_over(saved.heading.notes[LINEAGE])
        writer.write_lines(ROUNDS, _rounds_up_to(saved, writer))
        commit = saved.snapshot.commit
        notice(f"resuming after round {commit.round:,}, with {commit.rows:,} {unit}s done")
    elif (earlier := read_checkpoint(writer.directory)) and not earlier.finished:
        notice(
            f"this run replaces an unfinished one in {writer.directory}, of "
            f"{earlier.snapshot.commit.rows:,} {unit}s; {parameter('resume')} would go on with that"
        )
    return origin.with_identity({}, **{LINEAGE: writer.lineage})


def _rounds_up_to(saved: Checkpoint, writer: RunWriter) -> Iterator[dict[str, Any]]:
    """Each round up to the checkpoint's, once. The checkpoint itself keeps only the latest."""
    first = saved.history[0].round if saved.history else saved.snapshot.commit.round + 1
    with suppress(InputError, OSError, ValueError):  # a kill can cut the last line short
        for line in _earlier_lines(writer):
            if line["round"] >= first:
                break
            yield line
    yield from (summary.as_dict() for summary in saved.history)


def _earlier_lines(writer: RunWriter) -> Iterator[Any]:
    """The logged rounds: in the draft of a run that died, or in the directory of a saved one."""
    if (path := writer.path(ROUNDS)).exists():
        with path.open("rb") as lines:
            yield from map(json.loads, lines)
    elif (reader := writer.earlier_run()).run.get(LINEAGE) == writer.lineage:
        yield from reader.read_lines(ROUNDS)
