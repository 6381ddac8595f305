"""Training on files from start to end: check, plan, train, score and save."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ...cluster.checks import check_cluster
from ...common.errors import InputError
from ...common.parameters import Speller, as_keyword, parameter, spell
from ...common.run_directory import TABLE_RUN
from ...common.signals import wait_interruptibly
from ...workers.models.rows import ArrayPart, Part, Rows
from ...workers.tables.spool import Spool
from ..runs import (
    Origin,
    Progress,
    Report,
    RoundSummary,
    Run,
    RunError,
    RunSettings,
    start_on_feeds,
    start_on_shares,
)
from . import run_directory as files
from .assessment import Assessment, Scorecard, check_scoring
from .description import RunDescription
from .following import FollowPlan, check_following
from .models import DEFAULT_MODELS, ModelSpec, default_passes, measure_rows
from .outputs import ModelTraits
from .plan import TablePlan, check_inputs, plan_tables
from .run_directory import RunWriter
from .spec import TableSpec, absolute_paths
from .tasks import TaskPool

#: How many parts are read to choose the learning rate.
_SAMPLED_PARTS = 2
#: When files are followed, the rate is tuned for at least this many rows a site.
_FOLLOWED_ROWS = 10_000
#: The fields of `TableSpec` that a resumed run may not change.
_FIXED_FIELDS = ("target", "features", "holdout", "site_by", "time_by", "task", "classes", "seed")


@dataclass(frozen=True)
class TrainingRequest:
    """What the user asked for. What is left out is chosen once the data has been seen."""

    tables: TableSpec
    model: str | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    metrics: Sequence[str] = ()
    #: Keywords of `RunSettings`.
    settings: Mapping[str, Any] = field(default_factory=dict)
    #: Whether to go on with rows that are added to the data.
    follow: bool = False
    #: How the notices that are saved with the run name parameters.
    speller: Speller = as_keyword
    #: The label of the positive class, as text or in its own type.
    positive: Any = None

    def check(self) -> None:
        """Raise `InputError` for every mistake that can be found without a cluster."""
        settings = RunSettings.from_keywords(self.settings)
        check_scoring(self.metrics, self.positive, self.spec.task)
        faults = []
        for name in [self.model] if self.model else DEFAULT_MODELS.values():
            try:
                ModelSpec(name, self.parameters).check()
                break
            except InputError as fault:
                faults.append(fault)
        else:
            raise faults[0]
        if self.follow:
            check_following(self.spec, settings)
        else:
            check_inputs(self.spec)

    @property
    def spec(self) -> TableSpec:
        """The tables, with the task that the model implies."""
        if self.model is None:
            return self.tables
        task: Any = ModelSpec(self.model, self.parameters).task
        if task == "auto":
            return self.tables
        if self.tables.task not in ("auto", task):
            raise InputError(
                f"{parameter('model', self.model)} is for {task}, "
                f"not {parameter('task', self.tables.task)}"
            )
        return dataclasses.replace(self.tables, task=task)


class Watcher(Protocol):
    """Shows a user how far training has come."""

    def phase(self, text: str) -> None:
        """Show that a step without a progress bar has begun."""

    def notice(self, text: str) -> None:
        """Tell the user something. The text may mark parameters."""

    def follow(
        self, progress: Callable[[], Progress], total_rows: int | None, so_far: Report | None = None
    ) -> None:
        """Show training's progress, from ``so_far`` on. Any thread may call ``progress``."""

    def round_closed(self, summary: RoundSummary) -> None:
        """Take note of a round. Any thread may call this."""


class Training:
    """A planned run on files. Making one scans them, on the workers of ``client``.

    ``adapt`` changes the plan before the passes and the learning rate are chosen for it.
    """

    def __init__(
        self,
        request: TrainingRequest,
        client: Any,
        origin: Origin | None = None,
        adapt: Callable[[TablePlan], TablePlan] = lambda plan: plan,
    ) -> None:
        self._client, self._speller = client, request.speller
        origin = (origin or Origin()).with_identity(_identity(request))
        self._spec = dataclasses.replace(request.spec, sites=origin.sites(request.spec.sites))
        settings = RunSettings.from_keywords(request.settings)
        self._workers = (
            [] if client is None else check_cluster(client, settings.workers, settings.resources)
        )
        self._spool = None if request.follow else Spool(keeps=True)
        # The workers hold the spool from the scan until the score.
        self._spool_holder = TaskPool(client, self._workers, self._spool)
        try:
            self._plan(request, origin, adapt)
        except BaseException:
            self._spool_holder.close()
            raise

    def _plan(
        self, request: TrainingRequest, origin: Origin, adapt: Callable[[TablePlan], TablePlan]
    ) -> None:
        spec, client, following = self._spec, self._client, None
        if request.follow:
            earlier = origin.saved.heading.notes["followed"] if origin.saved else None
            following = FollowPlan.scan(spec, client, self._workers, earlier)
            origin = origin.with_identity({}, followed=following.start_json())
            plan = following.plan
        else:
            plan = adapt(plan_tables(spec, client, self._workers, self._spool))
        self._following = following
        self.plan: TablePlan = plan
        origin.check_sites(len(plan.shares))
        origin = origin.with_identity({"the data": plan.fingerprint})
        self.rows = sum(share.n_rows for share in plan.shares)
        site_rows = self.rows / len(plan.shares)
        passes = 1 if following else default_passes(site_rows)
        defaults = {"passes": passes, "shuffle": spec.time_by is None}
        self.settings = RunSettings.from_keywords({**defaults, **request.settings})

        task = "regression" if plan.classes is None else "classification"
        model = ModelSpec(request.model or DEFAULT_MODELS[task], request.parameters)
        model.check()
        parts = [part for share in plan.shares for part in share.parts if part.n_rows]
        sample = parts[:: -(-len(parts) // _SAMPLED_PARTS)]
        size = max(self._on_workers(measure_rows, sample))
        site_rows = max(site_rows * self.settings.passes, _FOLLOWED_ROWS if following else 0)
        self.model = model.tuned(size, site_rows, plan.classes, plan.class_counts)
        parameters = self.model.estimator().get_params()
        self._origin = origin.with_settings(self.settings).with_identity(
            {f"{parameter('parameters')} {key}": value for key, value in parameters.items()}
        )
        traits = ModelTraits.of(self.model.name, self.model.estimator())
        self.scorecard = Scorecard(
            request.metrics, request.positive, traits, plan.encoding, plan.class_counts
        )
        self.metric = self.scorecard.metrics[0]

        self.scored_on = "test" if spec.test else "holdout" if spec.holdout else "training"
        self._scored_parts = parts if self.scored_on == "training" else plan.test_parts

    def run(
        self, watcher: Watcher, writer: RunWriter | None = None, **changes: Any
    ) -> dict[str, Any]:
        """Train, score and save, and return the summary. ``changes`` replace settings.

        A `KeyboardInterrupt` closes the round, skips the score and saves the model so far. A
        second one, or one that comes before any row has been trained on, is raised.
        """
        with self._spool_holder:
            return self._run(watcher, writer, dataclasses.replace(self.settings, **changes))

    def _run(
        self, watcher: Watcher, writer: RunWriter | None, settings: RunSettings
    ) -> dict[str, Any]:
        description = self._describe(settings)
        after = saved.snapshot.commit.round if (saved := self._origin.saved) else 0
        watcher.phase("Starting the sites")
        with ThreadPoolExecutor(1) as recorder, self._start(settings, description) as run:
            # On a thread, so that an interrupt finds this one waiting and can't cut a line short.
            recorded = recorder.submit(_record_rounds, run, watcher, writer, after)
            interrupted = False
            try:
                try:
                    watcher.follow(lambda: run.progress, description.total_rows)
                    _wait_for(recorded)
                except KeyboardInterrupt:
                    interrupted = True
                    watcher.phase("Closing the last round (interrupt again to give up)")
                    run.stop()
                    _wait_for(recorded)
            except RunError as error:
                if writer is not None:
                    save_after_failure(error, run, description, writer)
                raise
            estimator, report = run.result(), run.report
        assessment, cut_short = Assessment(), interrupted or description.is_cut_short(report)
        if cut_short and not report.rows:
            raise KeyboardInterrupt
        if not cut_short:
            try:
                watcher.phase("Scoring")
                assessment = self.assess(estimator, diagnose=writer is not None)
            except KeyboardInterrupt:
                cut_short = True
        for notice in assessment.notices:
            watcher.notice(notice)
        summary = description.summary(report, assessment.figures, cut_short)
        if writer is not None:
            description.save(run, summary, writer, assessment.diagnostics)
        return summary

    def detach(self, out: Path | None) -> str:
        """Start a run whose settings have ``detach``, and return its id. It is for ``out``."""
        with (
            self._spool_holder,
            self._start(self.settings, self._describe(self.settings, out)) as run,
        ):
            return run.id

    def score(self, estimator: Any) -> float | None:
        """The first metric of a fitted estimator."""
        score: float | None = self.assess(estimator).figures["score"]
        return score

    def assess(self, estimator: Any, diagnose: bool = False) -> Assessment:
        """Score a fitted estimator and the baseline, on the rows that `scored_on` names."""
        return self.scorecard.assess(estimator, self._scored_parts, self._on_workers, diagnose)

    def _start(self, settings: RunSettings, description: RunDescription) -> Run:
        plan = self.plan
        labels = np.empty(0, np.float32) if plan.classes is None else plan.classes[:0]
        options: dict[str, Any] = {
            "client": self._client,
            "sample": Rows(np.empty((0, plan.encoding.n_features), np.float32), labels),
            "began": time.monotonic(),
            "about": None if self._client is None else description.about,
            "origin": self._origin,
        }
        trainer = self.model.trainer(plan.classes, settings.draw_seed())
        if self._following:
            return start_on_feeds(trainer, self._following.sites(settings), settings, **options)
        return start_on_shares(trainer, plan.shares, settings, **options)

    def _describe(self, settings: RunSettings, out: Path | None = None) -> RunDescription:
        facts = {
            **self.scorecard.facts(),
            "model": self.model.name,
            "passes": settings.passes,
            "scored_on": self.scored_on,
            "scored_rows": sum(part.n_rows for part in self._scored_parts),
            **self.plan.counts,
            "followed": self._following is not None,
        }
        return RunDescription(
            self._run_json(settings),
            self.plan.encoding.to_json(),
            facts,
            None if self._following else self.rows * settings.passes,
            None if out is None else str(out.absolute()),
        )

    def _run_json(self, settings: RunSettings) -> dict[str, Any]:
        paths = {name: absolute_paths(getattr(self._spec, name)) for name in ("data", "test")}
        return {
            **TABLE_RUN.header,
            "driftsync": metadata.version("driftsync"),
            "command": "train",
            files.LINEAGE: self._origin.notes.get(files.LINEAGE),
            "tables": vars(self._spec) | paths,
            "fingerprint": self.plan.fingerprint,
            "sites": [{"name": share.name, "rows": share.n_rows} for share in self.plan.shares],
            "notices": [spell(notice, self._speller) for notice in self.plan.notices],
            "model": self.model.to_json(),
            **self.scorecard.to_json(),
            "settings": vars(settings),
        }

    def _on_workers(self, function: Callable[..., Any], parts: Sequence[Part], *args: Any) -> list:
        """``function(blocks, *args)`` for a few parts at a time, called where they are read."""
        with TaskPool(self._client, self._workers, self._spool) as tasks:
            return list(tasks.map(_call_on_rows, parts, function, *args))


def save_after_failure(
    error: RunError, run: Run, description: RunDescription, writer: RunWriter
) -> None:
    """Save the model so far of a run that follows its files, since it has no other end."""
    if description.total_rows is None and (report := run.report).rows:
        description.save(run, description.summary(report, {}, True), writer)
        error.args = (f"{error}. The model so far is saved in {writer.directory}",)


def _identity(request: TrainingRequest) -> dict[str, Any]:
    """The part of a run's identity that is known before the files are scanned."""
    identity = {parameter(name): getattr(request.tables, name) for name in _FIXED_FIELDS}
    identity["the input"] = "driftsync train"
    identity |= {parameter("model"): request.model, parameter("follow"): request.follow}
    if request.follow:  # Positions in followed files go by their paths. Other files may move.
        identity["the followed paths"] = absolute_paths(request.tables.data)
    return identity


def _record_rounds(run: Run, watcher: Watcher, writer: RunWriter | None, after: int) -> None:
    for summary in run.rounds():
        watcher.round_closed(summary)
        if writer is not None and summary.round > after:
            writer.append_line(files.ROUNDS, summary.as_dict())


def _wait_for(future: Future[None]) -> None:
    wait_interruptibly(lambda seconds: wait([future], seconds).done)
    future.result()


def _call_on_rows(parts: Sequence[Any], spool: Spool, function: Any, *args: Any) -> Any:
    # With the tasks' own spool, a worker unpacks a compressed file once for all of them.
    parts = [p if isinstance(p, ArrayPart) else dataclasses.replace(p, spool=spool) for p in parts]
    return function((part.load() for part in parts), *args)
