"""`TableClassifier` and `TableRegressor`."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin, clone
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from ...cluster.connection import has_ambient_cluster
from ...common.settings import COUNT, NONE, OneOf
from ...protocol.safe_functions import SafeFunction
from ...workers.models.batches import format_classes, unpack_batch
from ...workers.models.table_network import TableParameters
from ...workers.models.trainer import Trainer
from ...workers.tables.files import ColumnNames
from ...workers.tables.options import ON_BAD_ROWS
from ...workers.tables.raw_rows import from_list
from ..estimators import (
    RunEstimator,
    check_features,
    check_inputs,
    compute,
    is_frame,
    is_lazy,
    map_rows,
)
from ..runs import SIMULATED_SITES, RunSettings
from .columns import readings
from .fitted_table import FittedTable
from .frame_training import FrameRequest, fit_table
from .spec import ROLES, TableSpec

if TYPE_CHECKING:
    from distributed import Client

#: A column's name, or several. An array's columns are named by their numbers, from 0.
Names = str | int | Sequence[str | int] | None

_BACKENDS = OneOf("auto", "dask", "simulator")
#: `start_run` fits a model that isn't fitted on about this many of its sources' first rows.
_FIRST_ROWS = 10_000


class _TableEstimator(RunEstimator):
    _task: ClassVar[Literal["classification", "regression"]]

    n_sites: int | None
    backend: str
    _fitted: FittedTable

    def predict(self, X: Any) -> Any:
        """A prediction for each row: a lazy Dask array if X is a Dask collection."""
        return self._predict("predict", X)

    @property
    def columns_(self) -> dict[str, str]:
        return readings(self._fitted.encoder.encoding)

    def _keep(self, arguments: Mapping[str, Any]) -> None:
        self.__dict__.update({name: arguments[name] for name in self._get_param_names()})

    def _fit(
        self, X: Any, y: Any, weight: Any, sites: Any, classes: Any, open_ended: bool = False
    ) -> Self:
        """A failure keeps the earlier model."""
        inputs = check_inputs(_as_rows(X), y, weight, sites, numeric=False)
        request = replace(self._request(is_lazy(X)), open_ended=open_ended)
        classes = compute([classes], self.client)[0] if is_lazy(classes) else classes
        self._fitted, self.report_ = fit_table(request, inputs, classes)
        self.n_features_in_ = int(inputs.X.shape[1]) if inputs.X.ndim == 2 else 1
        self.__dict__.pop("feature_names_in_", None)
        names = getattr(inputs.X, "columns", [None])
        if all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.asarray(names, object)
        self.__dict__.pop("_scheduler", None)
        return self

    def _request(self, is_on_dask: bool) -> FrameRequest:
        given, client = self.get_params(deep=False), self.client or self._scheduler
        (COUNT | NONE).check("n_sites", self.n_sites)
        backend = _BACKENDS.check("backend", self.backend)
        if backend == "auto":
            asks = is_on_dask or client or given["workers"] is not None or given["resources"]
            backend = "dask" if asks or has_ambient_cluster() else "simulator"
        has_passes = given["passes"] is not None
        settings = given | {"backend": backend, "passes": given["passes"] if has_passes else 1}
        names: dict[str, Any] = {key: _names(given[key]) for key in ("features", *ROLES)}
        read = {"on_bad_rows": ON_BAD_ROWS.check("on_bad_rows", given["on_bad_rows"])}
        return FrameRequest(
            TableSpec((), sites=self.n_sites, task=self._task, read=read, **names),
            vars(TableParameters.picked_from(given)),
            RunSettings.picked_from(settings),
            has_passes,
            client,
            SIMULATED_SITES if self.backend == "simulator" else 1,
        )

    def _predict(self, method: str, X: Any) -> Any:
        check_is_fitted(self)
        fitted = self._fitted
        X = check_features(_as_rows(X, fitted.encoder.columns), numeric=False)
        if is_frame(X) and X.ndim == 2 and fitted.encoder.columns is not None:
            columns = ColumnNames(map(str, X.columns), "X")
            for field in fitted.encoder.encoding.fields:  # at once, even for a lazy X
                columns.find(field.name)
        elif (width := X.shape[1] if X.ndim == 2 else 1) != self.n_features_in_:
            raise ValueError(
                f"X has {width} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        if is_lazy(X):
            return map_rows(partial(fitted.apply, method), X, fitted.empty_result(method))
        return fitted.apply(method, X)

    def _trainer(self, classes: Any, first: Callable[[int], list[Any]], is_scored: bool) -> Trainer:
        """For `start_run`, as a `FittedFirst`."""
        model = self
        if not hasattr(self, "_fitted"):
            if self._task == "classification" and classes is None:
                raise ValueError(
                    f"{type(self).__name__} needs classes=, the list of every label that the data "
                    "may hold"
                )
            here = {"backend": "simulator", "n_sites": 1, "checkpoint": None, "resume": False}
            model = clone(self).set_params(**here, **({"passes": 1} if is_scored else {}))
            model._fit(*_joined(first(_FIRST_ROWS)), None, classes, open_ended=True)
            model.set_params(**self.get_params(deep=False))
        known = model._fitted.encoder.classes
        if not (classes is None or known is None or set(classes) <= set(known.tolist())):
            raise ValueError(
                f"{type(self).__name__} was fitted on the classes {format_classes(known)}, "
                f"got {format_classes(np.unique(list(classes)))}"
            )
        parameters = vars(TableParameters.picked_from(self.get_params(deep=False)))
        wrap, is_new = partial(_with_fitted, copy.copy(model)), model is not self
        trainer = model._fitted.trainer(parameters, wrap, afresh=is_new and is_scored)
        trainer.known_rows = _FIRST_ROWS * (is_new and not is_scored)
        return trainer

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        accepted = tags.input_tags
        accepted.sparse = accepted.allow_nan = accepted.string = accepted.categorical = True
        tags.non_deterministic = self.backend == "dask" or self.client is not None
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | {"_fitted": self._fitted.to_plain()} if "_fitted" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Give its default to any parameter that is newer than the pickle."""
        if "_fitted" in state:
            state = state | {"_fitted": FittedTable.from_plain(state["_fitted"])}
        super().__setstate__(vars(type(self)()) | state)


class TableClassifier(ClassifierMixin, _TableEstimator):
    """The table model for classes, on raw columns: numbers, categories, text and dates, with gaps.

    Parameters
    ----------
    hidden_units, bins, learning_rate, class_weight : see docs/table-model.md
    features : the columns to use, by default all
    text, categorical, numeric, date, ignore : columns to read in this way, whatever they look like
    on_bad_rows : "error" or "skip"
        What ``fit`` does with a row that has a cell it can't read. A warning names those skipped.
    n_sites : int, optional
        By default one for each worker, or for each label in ``sites``.
    passes : int, optional
        By default it stops when more passes no longer help.
    backend : "auto", "dask" or "simulator"
        "auto" trains in this process, unless there is a Dask client or X is a Dask collection.

    The other parameters are those of `FGMClassifier`.

    Attributes
    ----------
    columns_ : how each column that the model uses was read
    report_ : Report of the latest ``fit``
    classes_, n_features_in_, feature_names_in_ : as in scikit-learn

    Examples
    --------
    >>> import pandas as pd
    >>> X = pd.DataFrame({"town": ["Ely", "Rye", None] * 50, "km": range(150)})
    >>> model = TableClassifier().fit(X, (X["town"] == "Ely") & (X["km"] > 75))
    >>> model.predict(pd.DataFrame({"town": ["Ely", "Ely"], "km": [20, 120]})), model.columns_
    (array([False,  True]), {'km': 'number', 'town': 'category'})
    """

    _task = "classification"
    _metric = accuracy_score
    score = _TableEstimator.score

    def __init__(
        self,
        *,
        hidden_units: int = TableParameters.hidden_units,
        bins: int = TableParameters.bins,
        learning_rate: float = TableParameters.learning_rate,
        class_weight: str | Mapping[Any, float] | None = TableParameters.class_weight,
        features: Names = None,
        text: Names = None,
        categorical: Names = None,
        numeric: Names = None,
        date: Names = None,
        ignore: Names = None,
        on_bad_rows: str = "error",
        n_sites: int | None = None,
        threshold: float | str | None = RunSettings.threshold,
        budget: float | None = RunSettings.budget,
        safe_function: str | SafeFunction = RunSettings.safe_function,
        min_radius: float = RunSettings.min_radius,
        sync: str = RunSettings.sync,
        period: int = RunSettings.period,
        batch_size: int = RunSettings.batch_size,
        passes: int | None = None,
        shuffle: bool = RunSettings.shuffle,
        correction: str | bool = RunSettings.correction,
        momentum: float | None = RunSettings.momentum,
        outer_rate: float = RunSettings.outer_rate,
        compression: str | None = RunSettings.compression,
        density: float | None = RunSettings.density,
        max_lag: int | str = RunSettings.max_lag,
        max_round_seconds: float | None = RunSettings.max_round_seconds,
        site_timeout: float = RunSettings.site_timeout,
        max_restarts: int = RunSettings.max_restarts,
        checkpoint: str | os.PathLike[str] | None = RunSettings.checkpoint,
        resume: bool = RunSettings.resume,
        backend: str = "auto",
        client: Client | None = None,
        workers: str | int | Collection[str | int] | None = RunSettings.workers,
        resources: Mapping[str, float] | None = RunSettings.resources,
        random_state: int | np.random.RandomState | None = RunSettings.random_state,
    ) -> None:
        self._keep(locals())

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, sites: Any = None, classes: Any = None
    ) -> Self:
        """Train a new model on a pandas or Dask frame, an array or a sparse matrix.

        ``sites`` and ``classes`` are as in `FGMClassifier.fit`.
        """
        return self._fit(X, y, sample_weight, sites, classes)

    def predict_proba(self, X: Any) -> Any:
        """Each class's probability, lazy as in `predict`."""
        return self._predict("predict_proba", X)

    def decision_function(self, X: Any) -> Any:
        """Each class's logit, or for two classes the later one's. It is lazy as in `predict`."""
        return self._predict("decision_function", X)

    @property
    def classes_(self) -> Any:
        return self._fitted.encoder.classes


class TableRegressor(RegressorMixin, _TableEstimator):
    """The table model for a number. Parameters and attributes are those of `TableClassifier`.

    Examples
    --------
    >>> import pandas as pd
    >>> X = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=700)})
    >>> y = 10 + 5 * (X["day"].dt.day_of_week >= 5)
    >>> round(TableRegressor().fit(X, y).score(X, y), 2)
    1.0
    """

    _task = "regression"
    _metric = r2_score
    score = _TableEstimator.score

    def __init__(
        self,
        *,
        hidden_units: int = TableParameters.hidden_units,
        bins: int = TableParameters.bins,
        learning_rate: float = TableParameters.learning_rate,
        features: Names = None,
        text: Names = None,
        categorical: Names = None,
        numeric: Names = None,
        date: Names = None,
        ignore: Names = None,
        on_bad_rows: str = "error",
        n_sites: int | None = None,
        threshold: float | str | None = RunSettings.threshold,
        budget: float | None = RunSettings.budget,
        safe_function: str | SafeFunction = RunSettings.safe_function,
        min_radius: float = RunSettings.min_radius,
        sync: str = RunSettings.sync,
        period: int = RunSettings.period,
        batch_size: int = RunSettings.batch_size,
        passes: int | None = None,
        shuffle: bool = RunSettings.shuffle,
        correction: str | bool = RunSettings.correction,
        momentum: float | None = RunSettings.momentum,
        outer_rate: float = RunSettings.outer_rate,
        compression: str | None = RunSettings.compression,
        density: float | None = RunSettings.density,
        max_lag: int | str = RunSettings.max_lag,
        max_round_seconds: float | None = RunSettings.max_round_seconds,
        site_timeout: float = RunSettings.site_timeout,
        max_restarts: int = RunSettings.max_restarts,
        checkpoint: str | os.PathLike[str] | None = RunSettings.checkpoint,
        resume: bool = RunSettings.resume,
        backend: str = "auto",
        client: Client | None = None,
        workers: str | int | Collection[str | int] | None = RunSettings.workers,
        resources: Mapping[str, float] | None = RunSettings.resources,
        random_state: int | np.random.RandomState | None = RunSettings.random_state,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, sites: Any = None) -> Self:
        """Train a new model. The arguments are those of `TableClassifier.fit`."""
        return self._fit(X, y, sample_weight, sites, None)


def _names(given: Names) -> list[str]:
    listed = (
        [] if given is None else [given] if isinstance(given, str | int | np.integer) else given
    )
    return [str(name) for name in listed]


def _as_rows(X: Any, columns: Sequence[str] | None = None) -> Any:
    """A frame as it is, and anything else as a checked array."""
    X = from_list(X, columns)
    if is_frame(X) or is_lazy(X) or hasattr(X, "to_pandas"):
        return X
    is_text = getattr(X, "ndim", 2) == 1 and X.dtype.kind in "OU"
    return check_array(
        X, "csr", dtype=None, ensure_all_finite=False, ensure_2d=not is_text, input_name="X"
    )


def _joined(batches: Sequence[Any]) -> tuple[Any, np.ndarray, np.ndarray]:
    """The X, y and weights of sources' batches."""
    if not batches:
        raise ValueError("the sources have no rows to fit the model's columns on")
    tables, targets, given = zip(*map(unpack_batch, batches), strict=True)
    tables = tuple(map(_as_rows, tables))
    join: Any = sparse.vstack if sparse.issparse(tables[0]) else np.concatenate
    weights = [np.ones(len(y)) if w is None else w for y, w in zip(targets, given, strict=True)]
    X = pd.concat(tables) if is_frame(tables[0]) else join(tables)
    return X, np.concatenate(targets), np.concatenate(weights)


def _with_fitted(model: _TableEstimator, fitted: FittedTable) -> _TableEstimator:
    copied = copy.copy(model)
    copied._fitted = fitted
    copied.__dict__.pop("report_", None)  # it is of an earlier fit, and the run has its own
    return copied
