"""Opening a run directory's model: the one that was saved, or that of a run which hasn't ended.

A checkpoint is one file that is replaced whole, and holds all that a model needs. A saved run is
several files, which are all replaced in one step. So those are read again if a run was saved while
they were being read.
"""

from __future__ import annotations

import json
import os
import warnings
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...common.atomic import DRAFT
from ...common.errors import InputError
from ...common.formats import revive
from ...common.run_directory import MODEL, PREPROCESSING, RESULT, ROUNDS, RUN, RunReader
from ...workers.tables.encoding import Encoding
from ..runs import (
    CHECKPOINT_FILE,
    HISTORY,
    LINEAGE,
    Checkpoint,
    CheckpointError,
    LostSite,
    Report,
    read_checkpoint,
    read_summary,
)
from .description import RunDescription
from .models import model_from_json
from .saved_model import SavedModel


class NoModelYet(InputError):
    """A run has begun in the directory, and hasn't kept a model there."""


class OpenedRun(NamedTuple):
    model: SavedModel
    #: What its run.json has, or is to have.
    run_json: dict[str, Any]
    #: The id of the saved run, if this is a later one.
    passes_over: str | None = None


def load_run(directory: str | os.PathLike[str]) -> SavedModel:
    """Open a run directory of ``driftsync train``. Nothing in it is unpickled or run.

    A run that is still going, or was killed, gives the model of its last checkpoint. But an earlier
    run's model stays until the new run ends, unless that resumes it or follows its files.
    A missing, damaged or newer directory raises a `ValueError` that names the file.
    """
    return open_run(Path(directory)).model


def open_run(folder: Path) -> OpenedRun:
    """As `load_run`."""
    try:
        reader = RunReader(folder)
    except InputError:
        if (folder / RUN).exists() or (folder / RESULT).exists() or not folder.is_dir():
            return _load_saved(RunReader(folder))  # it fails again, unless it has just been saved
        if (checkpoint := read_checkpoint(folder)) and (description := _describe(checkpoint)):
            return _load_checkpoint(checkpoint, description)
        if checkpoint is None and any(folder.glob(f"{DRAFT}*")):
            raise NoModelYet(f"the run in {folder} has no model yet") from None
        raise
    return _load_later_run(reader) or _load_saved(reader)


def last_change(directory: Path) -> list[tuple[int, int, int] | None]:
    """Something that differs whenever `load_run` may give another model."""

    def stamp(name: str) -> tuple[int, int, int] | None:
        try:
            found = (directory / name).stat()
        except OSError:
            return None
        return found.st_ino, found.st_mtime_ns, found.st_size

    return list(map(stamp, (CHECKPOINT_FILE, RUN, PREPROCESSING, MODEL, RESULT)))


def _describe(checkpoint: Checkpoint) -> RunDescription | None:
    return RunDescription.of(json.loads(checkpoint.about or "null"))


def _load_later_run(reader: RunReader) -> OpenedRun | None:
    try:
        checkpoint = read_checkpoint(reader.directory)
    except CheckpointError as error:
        warnings.warn(f"{error}. The saved run is used, which may be older", stacklevel=4)
        return None
    if checkpoint is None or checkpoint.heading.run_id == reader.run.get("id"):
        return None
    if (description := _describe(checkpoint)) is None:
        return None
    resumes = checkpoint.heading.notes.get(LINEAGE) == reader.run.get(LINEAGE)
    if not (resumes or description.total_rows is None):
        return None
    return _load_checkpoint(checkpoint, description)._replace(passes_over=reader.run.get("id"))


def _load_checkpoint(checkpoint: Checkpoint, description: RunDescription) -> OpenedRun:
    snapshot, run = checkpoint.snapshot, description.run_json
    encoding = Encoding.from_json(description.preprocessing)
    trainer = model_from_json(run["model"]).trainer(encoding)
    assert snapshot.commit.estimate is not None
    estimator = trainer.model(snapshot.commit.estimate, snapshot.commit.rows)
    report = snapshot.report(checkpoint.history, trainer.path, snapshot.totals.seconds, {}, {})
    summary = description.summary(report, {}, interrupted=False) | {"unfinished": True}
    return OpenedRun(SavedModel(estimator, report, run["settings"], summary, encoding), run)


def _load_saved(reader: RunReader) -> OpenedRun:
    while True:
        try:
            found: SavedModel | InputError = _read(reader)
        except InputError as error:
            found = error
        earlier, reader = reader, RunReader(reader.directory)
        if reader.run.get("id") != earlier.run.get("id"):
            continue
        if isinstance(found, InputError):
            raise found
        return OpenedRun(found, earlier.run)


def _read(reader: RunReader) -> SavedModel:
    saved = reader.read_json(PREPROCESSING)
    with reader.reading(PREPROCESSING):
        encoding = Encoding.from_json(saved)
    with reader.reading(RUN):
        trainer = model_from_json(reader.run["model"]).trainer(encoding)
        identity, settings = reader.run["id"], reader.run["settings"]
    arrays = reader.read_arrays(MODEL)
    with reader.reading(MODEL):
        estimator = trainer.model(arrays["state"], int(arrays["rows"]))
        if arrays["id"] != identity or estimator.n_features_in_ != encoding.n_features:
            raise ValueError("it belongs to another run")
    result: Mapping[str, Any] = reader.read_json(RESULT)
    lines = deque(reader.read_lines(ROUNDS), HISTORY)
    with reader.reading(ROUNDS):
        history = tuple(map(read_summary, lines))
    with reader.reading(RESULT):
        lost = tuple(revive(LostSite, site) for site in result["report"]["lost_sites"])
        fields = result["report"] | {"history": history, "lost_sites": lost}
        fields["pass_losses"] = tuple(fields.get("pass_losses", ()))
        report, summary = revive(Report, fields, "site_rows"), result["summary"]
    return SavedModel(estimator, report, settings, summary, encoding)
