"""The scikit-learn models that can be asked for by name, with defaults that need no tuning."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.linear_model import Perceptron, SGDClassifier, SGDRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor

from ...common.errors import InputError, did_you_mean
from ...common.parameters import parameter
from ...workers.models.choose import make_trainer
from ...workers.models.rows import Rows
from ...workers.models.trainer import Trainer
from ...workers.tables.encoding import Encoding
from ..runs import RunSettings
from .columns import FeatureStyle
from .outputs import ModelTraits
from .plan import TablePlan

#: A small table is passed over until each site has seen this many rows, up to a number of passes.
_ENOUGH_ROWS, _MOST_PASSES = 10_000, 50
#: The rate is never tuned for a longer run than this, so that a model keeps following its data.
_MOST_TUNED_ROWS = 1_000_000
#: How many parts are read to choose the learning rate.
_SAMPLED_PARTS = 2


class _ModelKind(NamedTuple):
    #: The estimator for each task that it can do.
    estimators: dict[str, type]
    parameters: dict[str, Any]
    #: For a linear model, roughly the norm of good weights on standardised data.
    weight_norm: float | None = None

    @property
    def rate(self) -> str:
        return "learning_rate_init" if self.weight_norm is None else "eta0"


_CONSTANT = {"learning_rate": "constant"}
_KINDS = {
    "logistic": _ModelKind(
        {"classification": SGDClassifier}, {"loss": "log_loss", **_CONSTANT}, 15.0
    ),
    "svm": _ModelKind({"classification": SGDClassifier}, {"loss": "hinge", **_CONSTANT}, 6.0),
    "perceptron": _ModelKind({"classification": Perceptron}, {}, 3.0),
    "linear": _ModelKind({"regression": SGDRegressor}, _CONSTANT, 2.0),
    "mlp": _ModelKind(
        {"classification": MLPClassifier, "regression": MLPRegressor},
        {"hidden_layer_sizes": [64], "solver": "adam"},
    ),
}

#: An estimator's parameters that only its ``fit`` reads, and the setting that does each one's job.
_REPLACED = {
    "max_iter": parameter("passes"),
    "shuffle": parameter("shuffle", False),
    "random_state": parameter("random_state"),
    "batch_size": parameter("batch_size"),
}


@dataclass(frozen=True)
class SgdModel:
    """A `NamedModel` whose parameters are set on a scikit-learn estimator."""

    name: str
    parameters: Mapping[str, Any]
    #: What the target turned out to need, for a model that can do either task.
    target_task: str = "auto"
    style: ClassVar[FeatureStyle] = FeatureStyle()

    def __post_init__(self) -> None:
        if self.name not in _KINDS:
            raise InputError(
                f"the model must be one of table, {', '.join(_KINDS)}; got {self.name!r}"
            )

    @property
    def task(self) -> str:
        first, *others = _KINDS[self.name].estimators
        return self.target_task if others else first

    @property
    def headline(self) -> str:
        key = _KINDS[self.name].rate
        return f"{key}={self.parameters[key]}"

    def estimator(self) -> Any:
        kind = _KINDS[self.name]
        make = kind.estimators[self.task]
        known = list(make().get_params())
        for key in self.parameters:
            if key in _REPLACED:
                raise InputError(
                    f"{parameter('parameters')} {key} has no effect here: use {_REPLACED[key]}"
                )
            if key not in known:
                raise InputError(
                    f"the {self.name} model ({make.__name__}) has no parameter {key!r}"
                    + did_you_mean(key, known, or_list=True)
                )
        return make(**{**kind.parameters, **self.parameters})

    def all_parameters(self) -> Mapping[str, Any]:
        parameters: dict[str, Any] = self.estimator().get_params()
        return parameters

    def traits(self) -> ModelTraits:
        return ModelTraits.of(self.name, self.estimator())

    def passes(self, plan: TablePlan, stops: bool) -> int:
        """One pass, or several over a table too small for one to be enough."""
        return min(math.ceil(_ENOUGH_ROWS / (plan.n_rows / len(plan.shares))), _MOST_PASSES)

    def stops_by_itself(self, settings: RunSettings) -> bool:
        return False

    def trainer(self, encoding: Encoding, seed: int = 0, class_counts: Any = None) -> Trainer:
        return self._trainer(encoding.classes, seed)

    def _trainer(self, classes: np.ndarray | None, seed: int = 0) -> Trainer:
        estimator = replace(self, target_task=_task(classes)).estimator()
        try:
            return make_trainer(estimator, classes, seed)
        except (TypeError, ValueError) as error:
            raise InputError(f"{parameter('parameters')}: {error}") from None

    def check(self) -> None:
        parameters = {_KINDS[self.name].rate: 0.01, **self.parameters}
        if (weights := parameters.get("class_weight")) == "balanced" or isinstance(weights, dict):
            parameters["class_weight"] = None  # the labels aren't known yet
        # A model that does both tasks has the most parameters as a regressor.
        SgdModel(self.name, parameters)._trainer(None if self.task == "auto" else np.arange(2))

    def tuned(self, plan: TablePlan, site_rows: float, on_workers: Callable[..., list]) -> SgdModel:
        """This model with a constant learning rate that suits the rows.

        A linear model's is ‖w‖/√(‖x‖²·rows), which minimises SGD's regret
        bound for a run of that length, and a regression also stays under the rate at which its
        steps would overshoot. Adam's steps don't grow with x, so only the run's length counts.
        """
        parts = plan.training_parts
        size = max(on_workers(_measure_rows, parts[:: -(-len(parts) // _SAMPLED_PARTS)]))
        classes: Any = plan.classes
        class_counts = plan.class_counts
        kind, rows = _KINDS[self.name], min(site_rows, _MOST_TUNED_ROWS)
        if kind.weight_norm is None:
            rate = min(1 / math.sqrt(rows), 0.01)
        else:
            rate = kind.weight_norm / math.sqrt(size.mean * rows)
            if self.task == "regression":
                rate = min(rate, 0.5 / size.weighted_mean)
        parameters = {**kind.parameters, kind.rate: float(f"{rate:.2g}")}
        parameters |= self.parameters
        if parameters.get("class_weight") == "balanced" and class_counts is not None:
            even = class_counts.sum() / np.count_nonzero(class_counts)
            weights = even / np.where(class_counts, class_counts, even)
            parameters["class_weight"] = dict(zip(classes.tolist(), weights.tolist(), strict=True))
        return SgdModel(self.name, parameters, _task(classes))


def _task(classes: np.ndarray | None) -> str:
    return "regression" if classes is None else "classification"


class RowSize(NamedTuple):
    """The squared norm of a row, with 1 added for the intercept."""

    mean: float
    #: The mean weighted by the squared norm itself, which outliers raise.
    weighted_mean: float


def _measure_rows(blocks: Iterable[Rows]) -> RowSize:
    """The squared norms of these rows, of which there is at least one."""
    count, total, squares = 0, 0.0, 0.0
    for X in (rows.X for rows in blocks):
        norms = X.multiply(X).sum(axis=1) if sparse.issparse(X) else np.einsum("ij,ij->i", X, X)
        norms = np.asarray(norms, np.float64).ravel() + 1
        count += len(norms)
        total += float(norms.sum())
        squares += float(norms @ norms)
    return RowSize(total / count, squares / total)
