"""Training on files from start to end: check, plan, train, score and save."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from ...common.errors import InputError
from ...common.parameters import Speller, as_keyword, parameter, spell
from ...common.run_directory import TABLE_RUN
from ...workers.models.rows import ArrayPart, Part, Rows
from ...workers.models.table_trainer import TableTrainer
from ...workers.models.trainer import Trainer
from ...workers.monitoring import Monitoring, Scoring
from ...workers.sites.spool import Spool
from ...workers.sites.threads import single_threaded
from ...workers.tables.remote import HostCache
from ..runs import (
    LINEAGE,
    Origin,
    Run,
    RunError,
    RunSettings,
    RunWriter,
    Watcher,
    record_to_end,
    start_on_feeds,
    start_on_shares,
    stored_name,
)
from .assessment import Assessment, Scorecard, check_scoring
from .columns import FeatureStyle, readings
from .description import RunDescription
from .following import FollowPlan, check_following
from .models import LINEAR_MODELS, default_model, model_to_json, named_model
from .plan import TablePlan, check_inputs, plan_tables
from .spec import ROLES, TableSpec, absolute_paths
from .table_model import TABLE, TableModel, start_table_run
from .tasks import ShowProgress, TaskPool

#: A run holds a dozen copies of its model, so a larger table model than this must be asked for.
_LARGEST_DEFAULT = 128 * 2**20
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
    #: Whether a run that isn't given its passes may stop by itself.
    may_stop: bool = True
    #: Whether sites score their rows before they train on them, as they do when they ``follow``.
    has_live_scores: bool = False
    #: While a request holds it, checking and planning fetch a remote file once between them.
    cache: HostCache = field(default_factory=HostCache.find, repr=False)

    def check(self) -> None:
        """Raise `InputError` for every mistake that can be found without a cluster."""
        settings = RunSettings.from_keywords(self.settings)
        check_scoring(self.metrics, self.positive, self.spec.task)
        if self.model:
            named_model(self.model, self.parameters).check()
        else:
            default_model(self.parameters)
        if self.follow:
            check_following(self.spec, settings)
        else:
            check_inputs(self.spec)

    @property
    def spec(self) -> TableSpec:
        """The tables, with the task that the model implies."""
        if self.model is None:
            return self.tables
        task: Any = named_model(self.model, self.parameters).task
        if task == "auto":
            return self.tables
        if self.tables.task not in ("auto", task):
            raise InputError(
                f"{parameter('model', self.model)} is for {task}, "
                f"not {parameter('task', self.tables.task)}"
            )
        return dataclasses.replace(self.tables, task=task)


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
        show: ShowProgress | None = None,
    ) -> None:
        self._show = show
        self._client, self._speller, origin = client, request.speller, origin or Origin()
        may_fall_back = request.model is None and not request.parameters
        if origin.saved:
            may_fall_back = origin.saved.heading.notes.get("may_fall_back", False)
        request = dataclasses.replace(
            request, model=request.model or _implied_model(request, origin)
        )
        origin = origin.with_identity(_identity(request), may_fall_back=may_fall_back)
        self._spec = dataclasses.replace(request.spec, sites=origin.sites(request.spec.sites))
        settings = RunSettings.from_keywords(request.settings)
        self._workers = _usable_workers(client, settings, self._spec.sites)
        self._spool = None if request.follow else Spool(keeps=True)
        # The workers hold the spool from the scan until the score.
        self._spool_holder = TaskPool(client, self._workers, self._spool)
        try:
            self._plan(request, origin, adapt, may_fall_back)
        except BaseException:
            self._spool_holder.close()
            raise

    def _plan(
        self,
        request: TrainingRequest,
        origin: Origin,
        adapt: Callable[[TablePlan], TablePlan],
        may_fall_back: bool,
    ) -> None:
        spec = self._spec
        model = named_model(request.model, request.parameters) if request.model else None
        style = model.style if model else FeatureStyle()
        plan, origin = self._scan(request, origin, style)
        size = model.architecture(plan.encoding).nbytes if isinstance(model, TableModel) else 0
        if may_fall_back and size > _LARGEST_DEFAULT:
            model, (plan, origin) = None, self._scan(request, origin, FeatureStyle())
            plan.notices.append(
                f"The table model would take {size >> 20:,} MB, so a linear one is trained. "
                f"{parameter('model', TABLE)} would insist on it."
            )
        self.plan = plan = adapt(plan)
        origin.check_sites(len(plan.shares))
        origin = origin.with_identity({"the data": plan.fingerprint})
        self.rows = plan.n_rows
        task = "regression" if plan.classes is None else "classification"
        model = model or named_model(LINEAR_MODELS[task], request.parameters)
        model.check()

        settings = RunSettings.from_keywords({"shuffle": spec.time_by is None, **request.settings})
        has_passes = request.follow or "passes" in request.settings
        #: Whether ``settings.passes`` is only the most that the run will make.
        self.stops = not has_passes and request.may_stop and model.stops_by_itself(settings)
        passes = settings.passes if has_passes else model.passes(plan, self.stops)
        self.settings = dataclasses.replace(settings, passes=passes)
        self.stops &= passes > 1

        site_rows = max(self.rows / len(plan.shares) * passes, _FOLLOWED_ROWS * request.follow)
        self.model = model.tuned(plan, site_rows, self._on_workers)
        parameters = self.model.all_parameters()
        self._origin = origin.with_settings(self.settings).with_identity(
            {f"{parameter('parameters')} {key}": value for key, value in parameters.items()}
            | {"stopping by itself": self.stops}
        )
        traits = self.model.traits()
        self.scorecard = Scorecard(
            request.metrics, request.positive, traits, plan.encoding, plan.class_counts
        )
        self.metric = self.scorecard.metrics[0]
        self._has_live_scores = request.has_live_scores or request.follow

        self.scored_on = "test" if spec.test else "holdout" if spec.holdout else "training"
        self._scored_parts = (
            plan.training_parts if self.scored_on == "training" else plan.test_parts
        )

    def _scan(
        self, request: TrainingRequest, origin: Origin, style: FeatureStyle
    ) -> tuple[TablePlan, Origin]:
        notes = origin.saved.heading.notes if origin.saved else None
        version = style.version if notes is None else notes.get("features_version", 1)
        style = dataclasses.replace(style, version=version, open_ended=request.follow)
        origin = origin.with_identity({}, features_version=version)
        place, self._following = (self._spec, self._client, self._workers), None
        if not request.follow:
            return plan_tables(*place, self._spool, style, self._show), origin
        earlier = notes["followed"] if notes else None
        self._following = following = FollowPlan.scan(*place, earlier, style)
        return following.plan, origin.with_identity({}, followed=following.start_json())

    def trainer(self, seed: int = 0) -> Trainer:
        return self.model.trainer(self.plan.encoding, seed, self.plan.class_counts)

    def live_scoring(self) -> tuple[Scoring | None, list[str]]:
        """See `Scorecard.live_scoring`."""
        return self.scorecard.live_scoring(self.trainer().output_kind())

    def run(
        self, watcher: Watcher, writer: RunWriter | None = None, **changes: Any
    ) -> dict[str, Any]:
        """Train, score and save, and return the summary. ``changes`` replace settings.

        A `KeyboardInterrupt` closes the round, skips the score and saves the model so far. A
        second one, or one that comes before any row has been trained on, is raised.
        """
        # As on a worker: BLAS threads would only spin between the rounds' short vector products.
        with self._spool_holder, single_threaded() if self._client is None else nullcontext():
            return self._run(watcher, writer, dataclasses.replace(self.settings, **changes))

    def _run(
        self, watcher: Watcher, writer: RunWriter | None, settings: RunSettings
    ) -> dict[str, Any]:
        description = self._describe(settings)
        after = saved.snapshot.commit.round if (saved := self._origin.saved) else 0
        watcher.phase("Starting the sites")
        run = self._start(settings, description)
        try:
            interrupted = record_to_end(run, watcher, writer, after, description.total_rows)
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
            "about": description.about,
            "origin": self._origin,
        }
        trainer = self.trainer(settings.draw_seed())
        trainer.adapts = is_stream = self._following is not None
        if self._has_live_scores:
            options["monitoring"] = Monitoring(self.live_scoring()[0], alarms=is_stream)
        if self._following:
            return start_on_feeds(trainer, self._following.sites(settings), settings, **options)
        if isinstance(trainer, TableTrainer):
            return start_table_run(trainer, plan.shares, settings, self.stops, **options)
        return start_on_shares(trainer, plan.shares, settings, **options)

    def _describe(self, settings: RunSettings, out: Path | None = None) -> RunDescription:
        facts = {
            **self.scorecard.facts(),
            "model": self.model.name,
            "columns": readings(self.plan.encoding),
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
            LINEAGE: self._origin.notes.get(LINEAGE),
            "tables": vars(self._spec) | paths,
            "fingerprint": self.plan.fingerprint,
            "sites": [{"name": share.name, "rows": share.n_rows} for share in self.plan.shares],
            "notices": [spell(notice, self._speller) for notice in self.plan.notices],
            "model": model_to_json(self.model),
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


def _implied_model(request: TrainingRequest, origin: Origin) -> str | None:
    """The model of a request that names none. None stands for the task's linear model."""
    if origin.saved:
        name: str | None = origin.saved.heading.identity.get(stored_name(parameter("model")))
        return name
    return default_model(request.parameters)


def _identity(request: TrainingRequest) -> dict[str, Any]:
    """The part of a run's identity that is known before the files are scanned."""
    identity = {parameter(name): getattr(request.tables, name) for name in _FIXED_FIELDS}
    identity |= {parameter(name): getattr(request.tables, name) for name in ROLES}
    identity["the input"] = "driftsync train"
    identity |= {parameter("model"): request.model, parameter("follow"): request.follow}
    if request.follow:  # Positions in followed files go by their paths. Other files may move.
        identity["the followed paths"] = absolute_paths(request.tables.data)
        # No fingerprint shows how the added rows were read.
        identity |= {parameter(k): v for k, v in vars(request.tables.reading).items()}
    return identity


def _usable_workers(client: Any, settings: RunSettings, n_sites: int | None) -> list[str]:
    if client is None:
        return []
    from ...cluster.checks import check_cluster  # a run in this process needn't import Dask

    return check_cluster(client, settings.workers, settings.resources, n_sites)


def _call_on_rows(parts: Sequence[Any], spool: Spool, function: Any, *args: Any) -> Any:
    # With the tasks' own spool, a worker unpacks a compressed file once for all of them.
    parts = [p if isinstance(p, ArrayPart) else dataclasses.replace(p, spool=spool) for p in parts]
    return function((part.load() for part in parts), *args)
