"""Following a run to its end from a client that didn't start it."""

from __future__ import annotations

from typing import Any

from ...cluster.errors import ClusterError
from ...common.errors import InputError
from ...common.run_directory import ROUNDS
from ..runs import Run, RunError, RunWriter, Watcher, figures
from .assessment import Assessment, saved_choices
from .description import RunDescription
from .models import model_from_json
from .spec import TableSpec
from .training import Training, TrainingRequest, save_after_failure


def watch_to_end(
    run: Run, client: Any, watcher: Watcher, writer: RunWriter | None
) -> dict[str, Any]:
    """Wait for the run to end, score it if it went through all its rows, and save it.

    Returns its summary. Only a run that has a `RunDescription` can be saved.
    """
    description = RunDescription.of(run.about)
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
        unscored = dict.fromkeys(("score", "metric", "baseline", "baseline_predicts", "positive"))
        return {**unscored, "scores": {}, "baselines": {}, **figures(report)}
    assessment, cut_short = Assessment(), description.is_cut_short(report)
    if not cut_short:
        try:
            watcher.phase("Scoring")
            assessment = _assess(run, description, client, diagnose=writer is not None)
        except (InputError, ClusterError) as error:
            watcher.notice(f"there is no score: {error.marked_message}")
    for notice in assessment.notices:
        watcher.notice(notice)
    summary = description.summary(report, assessment.figures, cut_short)
    if writer is not None:
        if not report.rows:
            raise RunError(f"run {run.id} ended before it trained on a row, so nothing is saved")
        _write_rounds(run, writer)
        description.save(run, summary, writer, assessment.diagnostics)
    return summary


def _write_rounds(run: Run, writer: RunWriter) -> None:
    writer.write_lines(ROUNDS, (closed.as_dict() for closed in run.report.history))


def _assess(run: Run, description: RunDescription, client: Any, diagnose: bool) -> Assessment:
    """Score the result. The files are planned again to find the rows, and must be unchanged."""
    saved = description.run_json
    spec = TableSpec(**saved["tables"] | {"sites": len(saved["sites"])})
    model = model_from_json(saved["model"])
    places = {key: saved["settings"][key] for key in ("workers", "resources")}
    # The name of a linear model would settle the task, which the fingerprint has as it was given.
    name = None if spec.task == "auto" and model.task != "auto" else model.name
    metrics, positive = saved_choices(saved)
    training = Training(
        TrainingRequest(spec, name, model.parameters, metrics, places, positive=positive), client
    )
    if training.plan.fingerprint != saved["fingerprint"]:
        raise InputError("the files have changed since the run began")
    return training.assess(run.result(), diagnose)
