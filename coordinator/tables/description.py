"""What is kept with a run on files, so that any client can sum it up and save it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...common.run_directory import MODEL, PREPROCESSING, RESULT, RUN, as_plain
from ..runs import Report, Run, RunWriter, figures, totals

#: The key of `Run.about` that holds the description.
_KEY = "train"


@dataclass(frozen=True)
class RunDescription:
    """What is known of a run before training starts, as plain values."""

    #: The contents of run.json, but for the run's id.
    run_json: dict[str, Any]
    preprocessing: dict[str, Any]
    #: The keys of the summary that don't depend on how the run goes.
    facts: dict[str, Any]
    #: The rows to train on in all passes. None for a run that has no end.
    total_rows: int | None
    #: The absolute path of the run directory to save in, for a detached run.
    out: str | None

    @property
    def about(self) -> dict[str, Any]:
        return {_KEY: as_plain(vars(self))}

    @classmethod
    def of(cls, about: Mapping[str, Any] | None) -> RunDescription | None:
        """From `Run.about`. None for a run that ``driftsync train`` didn't start."""
        return cls(**about[_KEY]) if about and _KEY in about else None

    def is_cut_short(self, report: Report) -> bool:
        """Whether a run that has ended was stopped with rows still to go through."""
        rows_lost = any(lost.rows_lost for lost in report.lost_sites)
        has_ended = rows_lost or report.best_pass is not None
        return self.total_rows is None or (report.rows < self.total_rows and not has_ended)

    def summary(
        self, report: Report, scores: Mapping[str, Any], interrupted: bool
    ) -> dict[str, Any]:
        """The run's figures, as result.json has them. ``scores`` is empty if it has none."""
        unscored = {"score": None, **figures(report), **self.facts}
        if report.best_pass is not None:
            unscored["passes"] = len(report.pass_losses)
        if report.scores:
            unscored["live_scores"] = report.scores.as_dict()
        if self.total_rows is None:
            unscored["alarms"] = report.n_alarms
        return {**unscored, "best_pass": report.best_pass, **scores, "interrupted": interrupted}

    def save(
        self, run: Run, summary: Mapping[str, Any], writer: RunWriter, diagnostics: Any = None
    ) -> None:
        """Commit a run that has ended, with the rounds that ``writer`` already has."""
        report = run.report
        writer.write_json(RUN, self.run_json | {"id": run.id})
        writer.write_json(PREPROCESSING, self.preprocessing)
        writer.write_arrays(MODEL, {"id": run.id, "state": run.state(), "rows": report.rows})
        writer.write_json(
            RESULT, {"summary": summary, "report": totals(report), "diagnostics": diagnostics}
        )
        writer.commit()
