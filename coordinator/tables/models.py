"""The models that ``--model`` names, and defaults for them that need no tuning."""

from __future__ import annotations

import difflib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.linear_model import Perceptron, SGDClassifier, SGDRegressor

from ...workers.learning.rows import Rows
from ...workers.models.choose import make_trainer
from ...workers.models.trainer import Trainer
from ...workers.tables.errors import InputError

#: A small table is passed over until each site has seen this many rows, up to a number of passes.
_ENOUGH_ROWS, _MOST_PASSES = 10_000, 50
#: The rate is never tuned for a longer run than this, so that a model keeps following its data.
_HORIZON = 1_000_000


class _Kind(NamedTuple):
    estimator: type
    task: str
    parameters: dict[str, Any]
    #: Roughly the norm of good weights on standardised data: how far training has to go.
    reach: float


_CONSTANT = {"learning_rate": "constant"}
_KINDS = {
    "logistic": _Kind(SGDClassifier, "classification", {"loss": "log_loss", **_CONSTANT}, 15.0),
    "svm": _Kind(SGDClassifier, "classification", {"loss": "hinge", **_CONSTANT}, 6.0),
    "perceptron": _Kind(Perceptron, "classification", {}, 3.0),
    "linear": _Kind(SGDRegressor, "regression", _CONSTANT, 2.0),
}
DEFAULT_MODELS = {"classification": "logistic", "regression": "linear"}

#: Parameters that only ``fit`` reads, and the flag that does their job here.
_FLAGS = {"max_iter": "--passes", "shuffle": "--no-shuffle", "random_state": "--seed"}


@dataclass(frozen=True)
class ModelSpec:
    """A model by its name, with the parameters that are set on its scikit-learn estimator."""

    name: str
    parameters: Mapping[str, Any]

    def __post_init__(self) -> None:
        if self.name not in _KINDS:
            raise InputError(f"the model must be one of {', '.join(_KINDS)}; got {self.name!r}")

    @property
    def task(self) -> str:
        return _KINDS[self.name].task

    def estimator(self) -> Any:
        kind = _KINDS[self.name]
        known = list(kind.estimator().get_params())
        for key in self.parameters:
            if key in _FLAGS:
                raise InputError(f"--param {key} has no effect here: use {_FLAGS[key]}")
            if key not in known:
                raise InputError(
                    f"the {self.name} model ({kind.estimator.__name__}) has no parameter {key!r}; "
                    f"did you mean {nearest(key, known)}?"
                )
        return kind.estimator(**{**kind.parameters, **self.parameters})

    def trainer(self, classes: np.ndarray | None) -> Trainer:
        estimator = self.estimator()
        try:
            return make_trainer(estimator, classes)
        except (TypeError, ValueError) as error:
            raise InputError(f"--param: {error}") from None

    def check(self) -> None:
        """Raise `InputError` for a parameter that is wrong whatever the data."""
        parameters = {"eta0": 0.01, **self.parameters}
        if (weights := parameters.get("class_weight")) == "balanced" or isinstance(weights, dict):
            parameters["class_weight"] = None  # the labels aren't known yet
        ModelSpec(self.name, parameters).trainer(np.arange(2))

    def tuned(
        self, size: RowSize, site_rows: float, classes: Any, class_counts: np.ndarray | None
    ) -> ModelSpec:
        """This model with what depends on the data filled in. A site will train on ``site_rows``.

        The rate is constant: reach/√(‖x‖²·rows), which minimises SGD's regret bound for a run of
        that length. A regression also stays under the rate at which its steps would overshoot.
        """
        rate = _KINDS[self.name].reach / math.sqrt(size.mean * min(site_rows, _HORIZON))
        if self.task == "regression":
            rate = min(rate, 0.5 / size.heavy)
        parameters = {**_KINDS[self.name].parameters, "eta0": float(f"{rate:.2g}")}
        parameters |= self.parameters
        if parameters.get("class_weight") == "balanced" and class_counts is not None:
            even = class_counts.sum() / np.count_nonzero(class_counts)
            weights = even / np.where(class_counts, class_counts, even)
            parameters["class_weight"] = dict(zip(classes.tolist(), weights.tolist(), strict=True))
        return ModelSpec(self.name, parameters)

    def to_json(self) -> dict[str, Any]:
        parameters = dict(self.parameters)
        if isinstance(weights := parameters.get("class_weight"), dict):
            parameters["class_weight"] = list(weights.items())  # JSON's keys are always text
        return {"name": self.name, "parameters": parameters}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> ModelSpec:
        parameters = dict(saved["parameters"])
        if isinstance(weights := parameters.get("class_weight"), list):
            parameters["class_weight"] = dict(weights)
        return cls(saved["name"], parameters)


class RowSize(NamedTuple):
    """The squared norm of a row, with 1 added for the intercept."""

    mean: float
    #: The mean weighted by the squared norm itself, which outliers raise.
    heavy: float


def measure_rows(blocks: Iterable[Rows]) -> RowSize:
    """The size of these rows. There is at least one."""
    count, total, squares = 0, 0.0, 0.0
    for X in (rows.X for rows in blocks):
        norms = X.multiply(X).sum(axis=1) if sparse.issparse(X) else np.einsum("ij,ij->i", X, X)
        norms = np.asarray(norms, np.float64).ravel() + 1
        count, total, squares = (
            count + len(norms),
            total + float(norms.sum()),
            squares + float(norms @ norms),
        )
    return RowSize(total / count, squares / total)


def default_passes(site_rows: float) -> int:
    """One pass, or several over a table too small for one to be enough."""
    return min(math.ceil(_ENOUGH_ROWS / site_rows), _MOST_PASSES)


def nearest(name: str, known: list[str]) -> str:
    """The names that a misspelt one may have meant, for a message."""
    return ", ".join(difflib.get_close_matches(name, known, n=3, cutoff=0.4) or known)
