"""Computes one metric of a model, on rows that stay on the workers.

Workers apply the model block by block, and send back accumulators. A metric has the name and the
meaning of one of scikit-learn's scorers, which computes all but the commonest.
"""

from __future__ import annotations

import math
import warnings
import zlib
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from ...common.errors import InputError, did_you_mean
from ...common.parameters import parameter
from ...workers.models.rows import Rows
from ...workers.tables.encoding import Encoding
from .accumulators import Accumulator, AllRows, accumulator_for
from .curves import roc_auc
from .outputs import ModelTraits, OutputOf, comparable, for_class, outputs_of

DEFAULT_METRICS = {"classification": "accuracy", "regression": "r2"}
#: The metrics that are computed without importing scikit-learn, and the task of each.
_BUILT_IN = {"accuracy": "classification", "roc_auc": "classification", "r2": "regression"}
#: The metrics that set the positive class against the rest: by rank, and by predicted class.
_BY_RANK = {"roc_auc", "average_precision"}
_BY_CLASS = {
    *("f1", "precision", "recall", "jaccard"),
    *("positive_likelihood_ratio", "neg_negative_likelihood_ratio"),
}

#: A metric that needs its rows side by side gets a sample: at most these rows, and these outputs.
SAMPLE_ROWS = 500_000
_SAMPLE_OUTPUTS = 2_000_000

#: The accumulator of some rows, or the reason why they have no score.
Outputs = Accumulator | str


def check_metric_name(name: str) -> None:
    if name in _BUILT_IN:
        return
    from .sklearn_scorers import scorer_names

    if name not in (known := scorer_names()):
        raise InputError(
            f"{parameter('metric')} {name!r} isn't the name of a scikit-learn scorer"
            + did_you_mean(name, known, or_list=True)
        )


class Metric:
    """A metric that suits this model and target. Making one raises `InputError` if it doesn't.

    ``positive`` is the number of the positive class, if there is one.
    """

    def __init__(
        self, name: str, model: ModelTraits, encoding: Encoding, positive: int | None = None
    ) -> None:
        check_metric_name(name)
        self.name = name
        self._accumulator = accumulator_for(name)
        self._encoding = encoding
        n_classes = 0 if encoding.classes is None else len(encoding.classes)
        _check_task(name, "classification" if n_classes else "regression")
        #: The class that this metric sets against the rest. None if it treats all alike.
        self.positive = positive if name in _BY_RANK | _BY_CLASS else None
        #: The model's method whose output is scored.
        self.method = self._choose_method(model, n_classes)
        self._width = n_classes if self.method != "predict" and self.positive is None else 1
        if self.positive is None:
            self._scorer = partial(_score, np.arange(n_classes) if n_classes else None, self.method)
        else:
            as_method = "decision_function" if name in _BY_RANK else "predict"
            self._scorer = partial(_score, np.arange(2), as_method)

    def _choose_method(self, model: ModelTraits, n_classes: int) -> str:
        if self.positive is not None:
            return model.ranking_method(n_classes) if self.name in _BY_RANK else "predict"
        if not n_classes or self.name == "accuracy":
            return "predict"
        from .sklearn_scorers import methods_taken, scorer_names

        try:
            taken = methods_taken(self.name, n_classes)
        except ValueError as error:
            variants = [
                name
                for name in scorer_names()
                if name.startswith(f"{self.name}_") and not name.endswith("_samples")
            ]
            advice = [f"try {', '.join(variants)}"] if variants else []
            if self.name in _BY_RANK | _BY_CLASS:
                advice.append(f"set one class against the rest with {parameter('positive')}")
            raise InputError(
                f"{parameter('metric', self.name)} can't score {n_classes} classes: "
                f"{', or '.join(advice) or error}"
            ) from None
        for method in taken:
            if method in model.methods:
                return method
        raise InputError(
            f"{parameter('metric', self.name)} needs probabilities, and this {model.name} "
            f"model gives none: train with {parameter('model', 'logistic')}"
        )

    def share(self, n_rows: int) -> float:
        """The share of ``n_rows`` that `accumulate` should sample. It warns if that isn't all."""
        limit = min(SAMPLE_ROWS, _SAMPLE_OUTPUTS // self._width)
        if self._accumulator is not AllRows or n_rows <= limit:
            return 1.0
        warnings.warn(
            f"{self.name} is estimated from a random {limit:,} or so of the {n_rows:,} rows.",
            stacklevel=2,
        )
        return limit / n_rows

    def accumulate(self, y: np.ndarray, output_of: OutputOf, share: float = 1.0) -> Outputs:
        """The accumulator of one block, whose targets are `comparable`."""
        kept: Any = slice(None)
        if share < 1:
            kept = np.random.default_rng(zlib.crc32(y.tobytes())).random(len(y)) < share
        if self.positive is None:
            output = output_of(self.method)
        else:
            y = (y == self.positive).astype(np.int8)
            output = for_class(output_of, self.method, self.positive)
        try:
            return self._accumulator(self.name, self._scorer, y[kept], output[kept])
        except ValueError as error:
            return str(error)

    def outputs(self, blocks: Iterable[Rows], estimator: Any, share: float = 1.0) -> list[Outputs]:
        """Apply a fitted estimator to one block at a time, for this metric alone."""
        encoding = self._encoding
        totals = [
            self.accumulate(
                comparable(rows.y, encoding), outputs_of(estimator, rows.X, encoding), share
            )
            for rows in blocks
        ]
        return [merged(totals)] if totals else []

    def score(self, outputs: Iterable[Outputs]) -> float | None:
        """The score over all these rows. None, with a warning, if they don't define one."""
        cause = total = merged(outputs)
        if not isinstance(total, str):
            try:
                if math.isfinite(score := total.score()):
                    return score
                cause = f"it comes out as {score}"
            except ValueError as error:
                cause = str(error)
        warnings.warn(f"{self.name} isn't defined on these rows: {cause}", stacklevel=2)
        return None


def merged(outputs: Iterable[Outputs]) -> Outputs:
    """The first accumulator with the others merged into it, or the first reason for no score."""
    total = None
    for later in outputs:
        if isinstance(later, str):
            return later
        if total is None:
            total = later
        else:
            total.merge(later)
    return "there are none" if total is None else total


def _check_task(name: str, task: str) -> None:
    if name in _BUILT_IN:
        suits = _BUILT_IN[name] == task
    else:
        from .sklearn_scorers import scores_numbers

        suits = scores_numbers(name) == (task == "regression")
    if not suits:
        other = "logistic" if task == "regression" else "linear"
        raise InputError(
            f"{parameter('metric', name)} doesn't score {task}: choose another, or train with "
            f"{parameter('model', other)}"
        )


def _score(
    classes: Any, method: str, name: str, y: np.ndarray, output: np.ndarray, weights: Any
) -> float:
    if name == "accuracy":
        return float(np.average(y == output, weights=weights))
    if name == "roc_auc":
        return roc_auc(y == 1, output)
    from .sklearn_scorers import apply_scorer

    return apply_scorer(classes, method, name, y, output, weights)
