"""Scores a model with one of scikit-learn's scorers, on rows that stay on the workers.

Workers apply the model part by part, and send back each row's target and output. The scorer then
runs on a stand-in that repeats those outputs, so ranking metrics such as ``roc_auc`` are exact.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer, get_scorer_names

from ...workers.learning.rows import Rows
from ...workers.tables.encoding import Encoding
from ...workers.tables.errors import InputError
from .models import ModelSpec, nearest

DEFAULT_METRICS = {"classification": "accuracy", "regression": "r2"}

#: Targets and outputs, one for each row. Labels are given by their place in the sorted classes.
Outputs = tuple[np.ndarray, np.ndarray]


def check_metric_name(name: str) -> None:
    if name not in (known := get_scorer_names()):
        raise InputError(
            f"--metric {name!r} isn't the name of a scikit-learn scorer; "
            f"did you mean {nearest(name, known)}?"
        )


class Metric:
    """A scorer that suits this model and target. Making one raises `InputError` if it doesn't."""

    def __init__(self, name: str, model: ModelSpec, encoding: Encoding) -> None:
        check_metric_name(name)
        self.name = name
        self._encoding = encoding
        self._classes = None if encoding.classes is None else np.arange(len(encoding.classes))
        if _scores_numbers(name) != (self._classes is None):
            other = "logistic" if self._classes is None else "linear"
            raise InputError(
                f"--metric {name} doesn't score {model.task}: choose another, or --model {other}"
            )
        self._method = "predict" if self._classes is None else self._rehearse(model, self._classes)

    def _rehearse(self, model: ModelSpec, classes: np.ndarray) -> str:
        """Score a made-up model of the same kind, to see which of its methods the scorer calls."""
        trainer = model.trainer(self._encoding.classes)
        X = np.ones((len(classes), 1))
        state = trainer.initial_state(trainer.prepare((X, self._encoding.classes))[0])
        assert state is not None
        estimator = trainer.model(state, 0)
        called = []

        def answer(method: str, X: np.ndarray) -> np.ndarray:
            called.append(method)
            return classes if method == "predict" else getattr(estimator, method)(X)

        methods = [m for m in _METHODS if hasattr(estimator, m)]
        try:
            with warnings.catch_warnings(action="ignore"):
                get_scorer(self.name)(_StandIn(classes, methods, answer), X, classes)
        except AttributeError:
            raise InputError(
                f"--metric {self.name} needs probabilities, and this {model.name} model gives "
                "none: use --model logistic"
            ) from None
        except ValueError as error:
            variants = [name for name in get_scorer_names() if name.startswith(f"{self.name}_")]
            advice = f"try {', '.join(v for v in variants if not v.endswith('_samples'))}"
            raise InputError(
                f"--metric {self.name} can't score {len(classes)} classes: "
                f"{advice if variants else error}"
            ) from None
        return called[0]

    def outputs(self, blocks: Iterable[Rows], estimator: Any) -> list[Outputs]:
        """Apply a fitted estimator to one block at a time. This runs on a worker."""
        found = []
        for rows in blocks:
            output = getattr(estimator, self._method)(rows.X)
            output = self._compact(output) if self._method == "predict" else output
            found.append((self._compact(rows.y), output))
        return found

    def _compact(self, values: Any) -> np.ndarray:
        classes = self._encoding.classes
        if classes is None:
            return self._encoding.decode_target(values)
        places = np.searchsorted(classes[:-1], values)
        # A label that training never saw gets a number of its own, and so counts as a miss.
        places[classes[places] != values] = len(classes)
        return places.astype(np.min_scalar_type(-len(classes) - 1))

    def score(self, outputs: Sequence[Outputs]) -> float | None:
        """The score over all these rows. None, with a warning, if they don't define one."""
        y, output = (np.concatenate(column) for column in zip(*outputs, strict=True))
        options = {}
        classes = self._classes
        if (
            classes is not None
            and self._method != "predict"
            and len(absent := np.setdiff1d(classes, y))
        ):
            # Scorers match columns to the labels in y, so absent ones join with no weight.
            options["sample_weight"] = np.r_[np.ones(len(y)), np.zeros(len(absent))]
            y, output = np.r_[y, absent], np.r_[output, output[:1].repeat(len(absent), axis=0)]
        stand_in = _StandIn(self._classes, [self._method], lambda method, X: X)
        try:
            score = float(get_scorer(self.name)(stand_in, output, y, **options))
        except ValueError as error:
            cause = str(error)
        else:
            if math.isfinite(score):
                return score
            cause = f"it comes out as {score}"
        warnings.warn(f"{self.name} isn't defined on these rows: {cause}", stacklevel=2)
        return None


_METHODS = ("predict", "predict_proba", "decision_function")


class _StandIn(BaseEstimator):
    """Looks to a scorer like a fitted estimator with these methods."""

    def __init__(
        self, classes: Any, methods: Sequence[str], answer: Callable[[str, Any], Any]
    ) -> None:
        self.classes_ = classes
        for name in methods:

            def method(X: Any, name: str = name) -> Any:
                return answer(name, X)

            method.__name__ = name
            setattr(self, name, method)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor" if self.classes_ is None else "classifier"
        return tags


def _scores_numbers(name: str) -> bool:
    """Whether this is a regression metric: the others refuse, or warn of, fractional targets."""
    y = np.array([0.5, 1.5, 2.5])
    try:
        with warnings.catch_warnings(action="error", category=UserWarning):
            get_scorer(name)(_StandIn(None, ["predict"], lambda method, X: X), y, y)
    except (AttributeError, ValueError, UserWarning):
        return False
    return True
