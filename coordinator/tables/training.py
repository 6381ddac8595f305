"""Training on files from start to end: check, plan, train, score and save."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any, Protocol

import numpy as np

from ...workers.learning.rows import Part, Rows
from ...workers.tables.errors import InputError
from ...workers.tables.spool import Spool
from ..cluster import check_cluster
from ..learning.launch import start_on_shares
from ..learning.report import Progress, Report
from ..learning.settings import Settings
from . import run_directory as files
from .models import DEFAULT_MODELS, ModelSpec, default_passes, measure_rows
from .plan import TablePlan, TableSpec, check_inputs, plan_tables
from .run_directory import RunWriter
from .scoring import DEFAULT_METRICS, Metric, check_metric_name
from .tasks import Tasks

#: How many parts are read to choose the learning rate.
_SAMPLED_PARTS = 2


@dataclass(frozen=True)
class Job:
    """What the user asked for. What is left out is chosen once the data has been seen."""

    tables: TableSpec
    model: str | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    metric: str | None = None
    #: Keywords of `Settings`.
    settings: Mapping[str, Any] = field(default_factory=dict)

    def check(self) -> None:
        """Raise `InputError` for every mistake that can be found without a cluster."""
        try:
            Settings.from_keywords(self.settings)
        except (TypeError, ValueError) as error:
            raise InputError(str(error)) from None
        if self.metric is not None:
            check_metric_name(self.metric)
        faults = []
        for name in [self.model] if self.model else DEFAULT_MODELS.values():
            try:
                ModelSpec(name, self.parameters).check()
                break
            except InputError as fault:
                faults.append(fault)
        else:
            raise faults[0]
        check_inputs(self.spec)

    @property
    def spec(self) -> TableSpec:
        """The tables, with the task that the model implies."""
        if self.model is None:
            return self.tables
        task: Any = ModelSpec(self.model, self.parameters).task
        if self.tables.task not in ("auto", task):
            raise InputError(f"--model {self.model} is for {task}, not --task {self.tables.task}")
        return dataclasses.replace(self.tables, task=task)


@dataclass(frozen=True)
class Outcome:
    """A finished or interrupted run."""

    report: Report
    #: What ``--json`` prints.
    summary: dict[str, Any]


class Watcher(Protocol):
    """Shows a user how far training has come."""

    def phase(self, text: str) -> None:
        """A step with no figures has begun."""

    def follow(self, progress: Callable[[], Progress], total_rows: int | None) -> None:
        """Training has begun. ``progress`` may be called from any thread."""


class Training:
    """A job with every choice made. Making one scans the files, on the workers of ``client``."""

    def __init__(self, job: Job, client: Any) -> None:
        self._client = client
        self._spec = spec = job.spec
        settings = Settings.from_keywords(job.settings)
        self._workers = (
            [] if client is None else check_cluster(client, settings.workers, settings.resources)
        )
        self.plan: TablePlan = plan_tables(spec, client, self._workers)
        plan = self.plan
        self.rows = sum(share.n_rows for share in plan.shares)
        site_rows = self.rows / len(plan.shares)
        defaults = {"passes": default_passes(site_rows), "shuffle": spec.time_by is None}
        self.settings = Settings.from_keywords({**defaults, **job.settings})

        task = "regression" if plan.classes is None else "classification"
        model = ModelSpec(job.model or DEFAULT_MODELS[task], job.parameters)
        model.check()
        parts = [part for share in plan.shares for part in share.parts if part.n_rows]
        sample = parts[:: -(-len(parts) // _SAMPLED_PARTS)]
        size = max(self._on_workers(measure_rows, sample))
        site_rows *= self.settings.passes
        self.model = model.tuned(size, site_rows, plan.classes, plan.class_counts)
        self.metric = Metric(job.metric or DEFAULT_METRICS[task], self.model, plan.encoding)

        self.scored_on = "test" if spec.test else "holdout" if spec.holdout else "training"
        self._scored_parts = parts if self.scored_on == "training" else plan.test_parts

    def run(self, watcher: Watcher, writer: RunWriter | None = None, **changes: Any) -> Outcome:
        """Train, score and save. ``changes`` replace settings.

        A `KeyboardInterrupt` closes the round, skips the score and saves the model so far. A
        second one, or one that comes before any row has been trained on, is raised.
        """
        settings = dataclasses.replace(self.settings, **changes)
        plan = self.plan
        labels = np.empty(0, plan.dtype) if plan.classes is None else plan.classes[:0]
        sample = Rows(np.empty((0, plan.n_features), plan.dtype), labels)
        trainer = self.model.trainer(plan.classes)
        watcher.phase("Starting the sites")
        with (
            ThreadPoolExecutor(1) as recorder,
            start_on_shares(
                trainer,
                plan.shares,
                settings,
                client=self._client,
                sample=sample,
                began=time.monotonic(),
            ) as run,
        ):
            # On a thread, so that an interrupt finds this one waiting and can't cut a line short.
            recorded = recorder.submit(self._record, run, settings, writer)
            interrupted = False
            try:
                watcher.follow(lambda: run.progress, self.rows * settings.passes)
                recorded.result()
            except KeyboardInterrupt:
                interrupted = True
                watcher.phase("Closing the last round (interrupt again to give up)")
                run.stop()
                recorded.result()
            estimator, state, report = run.result(), run.state(), run.report
        if interrupted and not report.rows:
            raise KeyboardInterrupt

        score = None
        if not interrupted:
            try:
                watcher.phase("Scoring")
                score = self.score(estimator)
            except KeyboardInterrupt:
                interrupted = True
        summary = self._summary(report, settings, score, interrupted)
        if writer is not None:
            totals = {key: value for key, value in report.as_dict().items() if key != "history"}
            writer.write_arrays(files.MODEL, {"id": run.id, "state": state, "rows": report.rows})
            writer.write_json(files.RESULT, {"summary": summary, "report": totals})
            writer.commit()
        return Outcome(report, summary)

    def score(self, estimator: Any) -> float | None:
        """The metric of a fitted estimator, on the rows that `scored_on` names."""
        share = self.metric.share(sum(part.n_rows for part in self._scored_parts))
        batches = self._on_workers(self.metric.outputs, self._scored_parts, estimator, share)
        return self.metric.score([outputs for batch in batches for outputs in batch])

    def _record(self, run: Any, settings: Settings, writer: RunWriter | None) -> None:
        """Write what is known at the start, and then each round until the run ends."""
        if writer is not None:
            writer.write_json(files.RUN, self._description(run.id, settings))
            writer.write_json(files.PREPROCESSING, self.plan.encoding.to_json())
        for summary in run.rounds():
            if writer is not None:
                writer.append_line(files.ROUNDS, summary.as_dict())

    def _description(self, identity: str, settings: Settings) -> dict[str, Any]:
        return {
            "format": files.FORMAT,
            "version": files.VERSION,
            "driftsync": metadata.version("driftsync"),
            "command": "train",
            "id": identity,
            "tables": vars(self._spec),
            "fingerprint": self.plan.fingerprint,
            "sites": [{"name": share.name, "rows": share.n_rows} for share in self.plan.shares],
            "notices": self.plan.notices,
            "model": self.model.to_json(),
            "metric": self.metric.name,
            "settings": vars(settings),
        }

    def _summary(
        self, report: Report, settings: Settings, score: float | None, interrupted: bool
    ) -> dict[str, Any]:
        figures = ("rows", "sites", "rounds", "subrounds", "bytes", "seconds")
        return {
            "score": score,
            "metric": self.metric.name,
            **{name: getattr(report, name) for name in figures},
            "model": self.model.name,
            "passes": settings.passes,
            "scored_on": self.scored_on,
            "scored_rows": sum(part.n_rows for part in self._scored_parts),
            **self.plan.counts,
            "interrupted": interrupted,
        }

    def _on_workers(self, function: Callable[..., Any], parts: Sequence[Part], *args: Any) -> list:
        """``function(blocks, *args)`` for a few parts at a time, called where they are read."""
        with Tasks(self._client, self._workers) as tasks:
            return list(tasks.map(_call_on_rows, parts, function, *args))


def _call_on_rows(parts: Sequence[Any], spool: Spool, function: Any, *args: Any) -> Any:
    # With the tasks' own spool, a worker unpacks a compressed file once for all of them.
    return function((dataclasses.replace(part, spool=spool).load() for part in parts), *args)
