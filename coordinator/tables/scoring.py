"""Scores a model with one of scikit-learn's scorers, on rows that stay on the workers.

Workers apply the model block by block, and send back accumulators. A scorer runs on a stub
estimator that repeats the model's outputs.
"""

from __future__ import annotations

import math
import warnings
import zlib
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer, get_scorer_names

from ...common.errors import InputError, did_you_mean
from ...common.parameters import parameter
from ...workers.models.rows import Rows
from ...workers.tables.encoding import Encoding
from .accumulators import Accumulator, AllRows, accumulator_for
from .models import ModelSpec

DEFAULT_METRICS = {"classification": "accuracy", "regression": "r2"}

#: A metric that needs its rows side by side gets a sample: at most these rows, and these outputs.
SAMPLE_ROWS = 500_000
_SAMPLE_OUTPUTS = 2_000_000

#: The accumulator of some rows, or the reason why they have no score.
Outputs = Accumulator | str


def check_metric_name(name: str) -> None:
    if name not in (known := get_scorer_names()):
        raise InputError(
            f"{parameter('metric')} {name!r} isn't the name of a scikit-learn scorer"
            + did_you_mean(name, known, or_list=True)
        )


class Metric:
    """A scorer that suits this model and target. Making one raises `InputError` if it doesn't."""

    def __init__(self, name: str, model: ModelSpec, encoding: Encoding) -> None:
        check_metric_name(name)
        self.name = name
        self._accumulator = accumulator_for(name)
        self._encoding = encoding
        self._classes = None if encoding.classes is None else np.arange(len(encoding.classes))
        if _scores_numbers(name) != (self._classes is None):
            other = "logistic" if self._classes is None else "linear"
            raise InputError(
                f"{parameter('metric', name)} doesn't score {model.task}: choose another, or "
                f"{parameter('model', other)}"
            )
        self._method = (
            "predict" if self._classes is None else self._method_called(model, self._classes)
        )
        self._scorer = partial(_apply_scorer, self._classes, self._method)

    def _method_called(self, model: ModelSpec, classes: np.ndarray) -> str:
        """Score a made-up model of the same kind, to see which of its methods the scorer calls."""
        trainer = model.trainer(self._encoding.classes)
        X = np.ones((len(classes), 1))
        state = trainer.initial_state(trainer.prepare((X, self._encoding.classes))[0])
        assert state is not None
        estimator = trainer.model(state, 0)
        # A scorer that takes either of the last two prefers the decision function.
        for method in "predict", "decision_function", "predict_proba":
            try:
                output = classes if method == "predict" else getattr(estimator, method)(X)
                with warnings.catch_warnings(action="ignore"):
                    _apply_scorer(classes, method, self.name, classes, output, None)
            except AttributeError:  # the model lacks this method, or the scorer wants another
                continue
            except ValueError as error:
                variants = [name for name in get_scorer_names() if name.startswith(f"{self.name}_")]
                advice = f"try {', '.join(v for v in variants if not v.endswith('_samples'))}"
                raise InputError(
                    f"{parameter('metric', self.name)} can't score {len(classes)} classes: "
                    f"{advice if variants else error}"
                ) from None
            return method
        raise InputError(
            f"{parameter('metric', self.name)} needs probabilities, and this {model.name} "
            f"model gives none: use {parameter('model', 'logistic')}"
        )

    def share(self, n_rows: int) -> float:
        """The share of ``n_rows`` that `outputs` should sample. It warns if that isn't all."""
        width = 1 if self._classes is None or self._method == "predict" else len(self._classes)
        limit = min(SAMPLE_ROWS, _SAMPLE_OUTPUTS // width)
        if self._accumulator is not AllRows or n_rows <= limit:
            return 1.0
        warnings.warn(
            f"{self.name} is estimated from a random {limit:,} or so of the {n_rows:,} rows.",
            stacklevel=2,
        )
        return limit / n_rows

    def outputs(self, blocks: Iterable[Rows], estimator: Any, share: float = 1.0) -> list[Outputs]:
        """Apply a fitted estimator to one block at a time. This runs on a worker."""
        totals: list[Outputs] = []
        for rows in blocks:
            output = getattr(estimator, self._method)(rows.X)
            output = self._compact(output) if self._method == "predict" else output
            y = self._compact(rows.y)
            if share < 1:
                kept = np.random.default_rng(zlib.crc32(y.tobytes())).random(len(y)) < share
                y, output = y[kept], output[kept]
            try:
                totals.append(self._accumulator(self.name, self._scorer, y, output))
            except ValueError as error:
                return [str(error)]
        return [_merged(totals)] if totals else []

    def _compact(self, values: Any) -> np.ndarray:
        """Labels as their classes' numbers, or a regression's values in the target's units."""
        classes = self._encoding.classes
        if classes is None:
            return self._encoding.decode_target(values)
        places = np.searchsorted(classes[:-1], values)
        # A label that training never saw gets a number of its own, and so counts as a miss.
        places[classes[places] != values] = len(classes)
        return places.astype(np.min_scalar_type(-len(classes) - 1))

    def score(self, outputs: Iterable[Outputs]) -> float | None:
        """The score over all these rows. None, with a warning, if they don't define one."""
        cause = total = _merged(outputs)
        if not isinstance(total, str):
            try:
                if math.isfinite(score := total.score()):
                    return score
                cause = f"it comes out as {score}"
            except ValueError as error:
                cause = str(error)
        warnings.warn(f"{self.name} isn't defined on these rows: {cause}", stacklevel=2)
        return None


def _merged(outputs: Iterable[Outputs]) -> Outputs:
    total = None
    for later in outputs:
        if isinstance(later, str):
            return later
        if total is None:
            total = later
        else:
            total.merge(later)
    return "there are none" if total is None else total


def _apply_scorer(
    classes: Any, method: str, name: str, y: np.ndarray, output: np.ndarray, weights: Any
) -> float:
    if method != "predict" and len(absent := np.setdiff1d(classes, y)):
        # Scorers match columns to the labels in y, so absent ones join with no weight.
        weights = np.r_[np.ones(len(y)), np.zeros(len(absent))]
        y, output = np.r_[y, absent], np.r_[output, output[:1].repeat(len(absent), axis=0)]
    options = {} if weights is None else {"sample_weight": weights}
    return float(get_scorer(name)(_StubEstimator(classes, method), output, y, **options))


class _StubEstimator(BaseEstimator):
    """Looks to a scorer like a fitted estimator with one method, which returns its X."""

    def __init__(self, classes: Any, method: str) -> None:
        def repeat(X: Any) -> Any:
            return X

        repeat.__name__ = method  # a scorer reads it
        self.classes_ = classes
        setattr(self, method, repeat)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor" if self.classes_ is None else "classifier"
        return tags


def _scores_numbers(name: str) -> bool:
    """Whether this is a regression metric: the others refuse, or warn of, fractional targets."""
    y = np.array([0.5, 1.5, 2.5])
    try:
        with warnings.catch_warnings(action="error", category=UserWarning):
            _apply_scorer(None, "predict", name, y, y, None)
    except (AttributeError, ValueError, UserWarning):
        return False
    return True
