"""Following a run to its end from a client that didn't start it."""

from __future__ import annotations

from typing import Any

from ...cluster.errors import ClusterError
from ...common.errors import InputError
from ..runs import Run, RunError
from . import run_directory as files
from .description import RunDescription, figures
from .models import ModelSpec
from .run_directory import RunWriter
from .spec import TableSpec
from .training import Training, TrainingRequest, Watcher, save_after_failure


def watch_to_end(
    run: Run, client: Any, watcher: Watcher, writer: RunWriter | None
) -> dict[str, Any]:
    """Wait for the run to end, score it if it went through all its rows, and save it.

    Returns its summary. Only a run that has a `RunDescription` can be saved.
    """
    description = RunDescription.of(run)
    watcher.follow(
        lambda: run.progress, description.total_rows if description else None, run.report
    )
    try:
        for closed in run.rounds():
            watcher.round_closed(closed)
    except RunError as error:
        if description and writer:
            _write_rounds(run, writer)
            save_after_failure(error, run, description, writer)
        raise
    report = run.report
    if description is None:
        return {"score": None, "metric": None, **figures(report)}
    score, cut_short = None, description.is_cut_short(report)
    if not cut_short:
        try:
            watcher.phase("Scoring")
            score = _score(run, description, client)
        except (InputError, ClusterError) as error:
            watcher.notice(f"there is no score: {error.marked_message}")
    summary = description.summary(report, score, cut_short)
    if writer is not None:
        if not report.rows:
            raise RunError(f"run {run.id} ended before it trained on a row, so nothing is saved")
        _write_rounds(run, writer)
        description.save(run, summary, writer)
    return summary


def _write_rounds(run: Run, writer: RunWriter) -> None:
    writer.write_lines(files.ROUNDS, (closed.as_dict() for closed in run.report.history))


def _score(run: Run, description: RunDescription, client: Any) -> float | None:
    """Score the result. The files are planned again to find the rows, and must be unchanged."""
    saved = description.run_json
    spec = TableSpec(**saved["tables"] | {"sites": len(saved["sites"])})
    model = ModelSpec.from_json(saved["model"])
    places = {key: saved["settings"][key] for key in ("workers", "resources")}
    name = None if spec.task == "auto" else model.name  # a name would settle the task
    training = Training(
        TrainingRequest(spec, name, model.parameters, saved["metric"], places), client
    )
    if training.plan.fingerprint != saved["fingerprint"]:
        raise InputError("the files have changed since the run began")
    return training.score(run.result())
