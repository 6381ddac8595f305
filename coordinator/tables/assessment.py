"""A model's scores beside the baseline's, and its diagnostics, from one pass over the rows."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...common.errors import InputError
from ...common.parameters import parameter
from ...workers.models.predictions import OutputKind
from ...workers.models.rows import ArrayPart, Part, Rows
from ...workers.monitoring import Scoring, fault_of
from ...workers.tables.encoding import Encoding
from ...workers.tables.files import listed
from .baseline import Baseline, unbeaten
from .diagnostics import Diagnostics, Evidence
from .fitting import given_label
from .outputs import ModelTraits, comparable, outputs_of
from .scoring import DEFAULT_METRICS, Metric, Outputs, check_metric_name, merged

#: ``run(function, parts, *args)`` gives ``function(blocks, *args)`` for each batch of the parts.
PartRunner = Callable[..., list[Any]]

#: Classes are unbalanced if the commonest has this many times its even share of the rows.
_UNBALANCED = 1.3


@dataclass(frozen=True)
class Assessment:
    """What came of scoring a model. As made with no arguments, it wasn't scored."""

    #: The summary's ``score``, ``baseline``, ``scores`` and ``baselines``.
    figures: dict[str, Any] = field(default_factory=dict)
    #: For the user, with parameters marked.
    notices: list[str] = field(default_factory=list)
    diagnostics: dict[str, Any] | None = None


@dataclass
class _Tallies:
    """What workers send back. The accumulators are by the metric's name."""

    model: dict[str, Outputs] = field(default_factory=dict)
    baseline: dict[str, Outputs] = field(default_factory=dict)
    evidence: Evidence = field(default_factory=Evidence)

    def merge(self, other: _Tallies) -> None:
        for mine, theirs in (self.model, other.model), (self.baseline, other.baseline):
            for name, later in theirs.items():
                mine[name] = merged([mine[name], later]) if name in mine else later
        self.evidence.merge(other.evidence)


def check_scoring(metrics: Sequence[str], positive: Any, task: str) -> None:
    """Raise `InputError` for what is wrong whatever the data."""
    for name in metrics:
        check_metric_name(name)
    if positive is not None and task == "regression":
        raise InputError(f"{parameter('positive')} is for classification, not regression")


class Scorecard:
    """How a model is to be scored. Making one raises `InputError` if that doesn't suit it.

    With no ``metrics`` it has the task's default. ``positive`` is a label, as text or in its own
    type. ``class_counts`` are those of the training rows, without which classes have no baseline.
    """

    def __init__(
        self,
        metrics: Sequence[str],
        positive: Any,
        model: ModelTraits,
        encoding: Encoding,
        class_counts: np.ndarray | None,
    ) -> None:
        self._model, self._encoding, self._class_counts = model, encoding, class_counts
        self._labels = labels = encoding.outcome.labels or []
        self._is_positive_given = positive is not None
        self._positive = 1 if len(labels) == 2 else None
        if positive is not None:
            self._positive = _class_number(positive, encoding)
        names = metrics or [DEFAULT_METRICS["classification" if labels else "regression"]]
        self.metrics = [Metric(n, model, encoding, self._positive) for n in dict.fromkeys(names)]
        self.baseline = Baseline.fitted(encoding, class_counts)

    @property
    def _positive_label(self) -> Any:
        return None if self._positive is None else self._labels[self._positive]

    @property
    def positive(self) -> Any:
        """The positive class's label, or None if no metric depends on it."""
        matters = any(metric.positive is not None for metric in self.metrics)
        return self._positive_label if matters else None

    @property
    def notices(self) -> list[str]:
        """What to tell the user who chose these, with parameters marked."""
        if not self._is_positive_given or self.positive is not None:
            return []
        return [
            f"{parameter('positive')} doesn't change {' or '.join(m.name for m in self.metrics)}. "
            "It matters to metrics such as f1, precision and recall, and to the report's curves."
        ]

    def live_scoring(self, kind: OutputKind) -> tuple[Scoring | None, list[str]]:
        """Those of the metrics that can be kept up as rows come, and notices about the others."""
        kind = kind._replace(scale=self._encoding.outcome.scale)
        faults = {m.name: fault_of(m.name, kind, self._positive is not None) for m in self.metrics}
        names = [name for name, fault in faults.items() if fault is None]
        notices = [f"{name} has no live score." for name, fault in faults.items() if fault]
        return Scoring.of(names, kind, self._positive_label) if names else None, notices

    def facts(self) -> dict[str, Any]:
        """The summary's keys about scores, as they are until the model is scored."""
        names, methods = [m.name for m in self.metrics], [m.method for m in self.metrics]
        return {
            "score": None,
            "metric": names[0],
            "baseline": None,
            "scores": dict.fromkeys(names),
            "baselines": dict.fromkeys(names),
            "baseline_predicts": self.baseline and self.baseline.describe(methods),
            "positive": self.positive,
        }

    def to_json(self) -> dict[str, Any]:
        """The keys of run.json that let the model be scored in the same way again."""
        return {
            "metric": self.metrics[0].name,
            "metrics": [metric.name for metric in self.metrics],
            "positive": self._positive_label if self._is_positive_given else None,
            "class_counts": None if self._class_counts is None else self._class_counts.tolist(),
        }

    def assess(
        self, estimator: Any, parts: Sequence[Part], run: PartRunner, diagnose: bool = False
    ) -> Assessment:
        """Score a fitted estimator and the baseline on these parts, which have rows."""
        n_rows = sum(part.n_rows for part in parts)
        shares = [metric.share(n_rows) for metric in self.metrics]
        diagnostics = None
        if diagnose:
            diagnostics = Diagnostics(
                self._model, self._encoding, self._class_counts, self._positive, n_rows
            )
        totals = _Tallies()
        for batch in run(self._add_up, parts, estimator, shares, diagnostics):
            totals.merge(batch)
        scores = {m.name: m.score([totals.model[m.name]]) for m in self.metrics}
        baselines: dict[str, float | None] = dict.fromkeys(scores)
        if self.baseline:
            # A constant is expected to leave some metrics ill-defined, such as precision.
            with warnings.catch_warnings(action="ignore"):
                baselines = {m.name: m.score([totals.baseline[m.name]]) for m in self.metrics}
        found = None
        if diagnostics:
            found = diagnostics.summarise(totals.evidence) | {"importance": None}
            if totals.evidence.rows:
                sample = [ArrayPart(Rows.join(totals.evidence.rows))]
                with warnings.catch_warnings():  # the sample is bounded, and is sent once
                    warnings.filterwarnings("ignore", "Sending large graph")
                    (found["importance"],) = run(diagnostics.importance.measure, sample, estimator)
        first = self.metrics[0].name
        figures = {"score": scores[first], "baseline": baselines[first]}
        figures_by_metric = {"scores": scores, "baselines": baselines}
        return Assessment(figures | figures_by_metric, self._warn(scores, baselines), found)

    def _add_up(
        self,
        blocks: Iterable[Rows],
        estimator: Any,
        shares: Sequence[float],
        diagnostics: Diagnostics | None,
    ) -> _Tallies:
        """Apply the estimator to one block at a time. This runs on a worker."""
        totals = _Tallies()
        for rows in blocks:
            y = comparable(rows.y, self._encoding)
            output_of = outputs_of(estimator, rows.X, self._encoding)
            block = _Tallies()
            for metric, share in zip(self.metrics, shares, strict=True):
                block.model[metric.name] = metric.accumulate(y, output_of, share)
                if self.baseline:
                    constant = self.baseline.outputs(len(y))
                    block.baseline[metric.name] = metric.accumulate(y, constant, share)
            if diagnostics:
                block.evidence = diagnostics.gather(rows, y, output_of, estimator)
            totals.merge(block)
        return totals

    def _warn(self, scores: dict[str, Any], baselines: dict[str, Any]) -> list[str]:
        """The notice for a model that is no better than the baseline."""
        if not (names := unbeaten(scores, baselines)):
            return []
        assert self.baseline is not None
        pairs = (f"{name} is {scores[name]:z.4f} against {baselines[name]:z.4f}" for name in names)
        rule = self.baseline.describe([m.method for m in self.metrics if m.name in names])
        notice = f"the model doesn't beat the baseline, which predicts {rule}: {', '.join(pairs)}."
        n_classes = len(self._labels)
        if "accuracy" in names and baselines["accuracy"] >= _UNBALANCED / n_classes:
            other = "roc_auc" if self._positive is not None else "balanced_accuracy"
            if other not in scores:
                notice += (
                    " Accuracy says little when classes are unbalanced: "
                    f"{parameter('metric', other)} shows whether the model tells them apart."
                )
        return [notice]


def saved_choices(run_json: dict[str, Any]) -> tuple[list[str], Any]:
    """A run's metrics and positive class. Earlier versions saved only one metric."""
    return list(run_json.get("metrics") or [run_json["metric"]]), run_json.get("positive")


def _class_number(label: Any, encoding: Encoding) -> int:
    target = encoding.outcome
    if target.labels is None:
        raise InputError(
            f"{parameter('positive')} is for classification, and the target "
            f"{target.field.name!r} is predicted as a number"
        )
    known = [given_label(one, target.field) for one in target.labels]
    try:
        return known.index(given_label(label, target.field))
    except ValueError:  # also if it can't be a value of the target
        raise InputError(
            f"{parameter('positive')} {label!r} isn't a class of {target.field.name!r}, "
            f"which has {listed(target.labels)}"
        ) from None
