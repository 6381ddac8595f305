"""`FGMClassifier` and `FGMRegressor`."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.linear_model import SGDClassifier, SGDRegressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ...common.settings import COUNT, NONE
from ...protocol.safe_functions import SafeFunction
from ..runs import RunSettings, leaves
from .base import RunEstimator
from .inputs import WEIGHT, check_inputs, compute, is_lazy
from .prediction import predict
from .training import check_trainable, train

if TYPE_CHECKING:
    from distributed import Client


def _model_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(getattr(self, "estimator_", self._unfitted()), method)


class _FGMEstimator(RunEstimator):
    _default: ClassVar[type]

    estimator_: Any

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_sites: int | None = None,
        threshold: float | str | None = RunSettings.threshold,
        budget: float | None = RunSettings.budget,
        safe_function: str | SafeFunction = RunSettings.safe_function,
        min_radius: float = RunSettings.min_radius,
        sync: str = RunSettings.sync,
        period: int = RunSettings.period,
        batch_size: int = RunSettings.batch_size,
        passes: int = RunSettings.passes,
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
        backend: str = RunSettings.backend,
        client: Client | None = None,
        workers: str | int | Collection[str | int] | None = RunSettings.workers,
        resources: Mapping[str, float] | None = RunSettings.resources,
        random_state: int | np.random.RandomState | None = RunSettings.random_state,
    ) -> None:
        self.estimator = estimator
        self.n_sites = n_sites
        self.threshold = threshold
        self.budget = budget
        self.safe_function = safe_function
        self.min_radius = min_radius
        self.sync = sync
        self.period = period
        self.batch_size = batch_size
        self.passes = passes
        self.shuffle = shuffle
        self.correction = correction
        self.momentum = momentum
        self.outer_rate = outer_rate
        self.compression = compression
        self.density = density
        self.max_lag = max_lag
        self.max_round_seconds = max_round_seconds
        self.site_timeout = site_timeout
        self.max_restarts = max_restarts
        self.checkpoint = checkpoint
        self.resume = resume
        self.backend = backend
        self.client = client
        self.workers = workers
        self.resources = resources
        self.random_state = random_state

    def predict(self, X: Any) -> Any:
        """A prediction for each row: a lazy Dask array if X is a Dask collection."""
        return self._predict("predict", X)

    @property
    def n_features_in_(self) -> int:
        return leaves(self.estimator_)[0].n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return leaves(self.estimator_)[0].feature_names_in_

    @property
    def coef_(self) -> np.ndarray:
        return leaves(self.estimator_)[-1].coef_

    @property
    def intercept_(self) -> np.ndarray:
        return leaves(self.estimator_)[-1].intercept_

    def _predict(self, method: str, X: Any) -> Any:
        check_is_fitted(self)
        return predict(self.estimator_, method, X)

    def _fit(self, X: Any, y: Any, weight: Any, sites: Any, classes: Any, *, go_on: bool) -> Self:
        """Train, from the fitted model if ``go_on``. A failure keeps the earlier model."""
        began = time.monotonic()
        (COUNT | NONE).check("n_sites", self.n_sites)
        settings = RunSettings.picked_from(self.get_params(deep=False))
        fitted = go_on and hasattr(self, "estimator_")
        model = self.estimator_ if fitted else clone(self._unfitted(), safe=False)
        *steps, last = leaves(model)
        self._check_kind(last)
        inputs = check_inputs(X, y, weight, sites, numeric=not steps)
        weight = inputs.columns.get(WEIGHT)
        if not (go_on or weight is None or is_lazy(weight) or weight.any()):
            raise ValueError("sample_weight must hold at least one non-zero weight")
        self.estimator_, self.report_ = train(
            model,
            inputs,
            settings,
            fitted=fitted,
            classes=compute([classes], self.client)[0] if is_lazy(classes) else classes,
            n_sites=self.n_sites,
            client=self.client or self._scheduler,
            began=began,
        )
        self.__dict__.pop("_scheduler", None)
        return self

    def _unfitted(self) -> Any:
        return self._default() if self.estimator is None else self.estimator

    def _check_kind(self, estimator: Any) -> None:
        check_trainable(estimator)
        wanted = get_tags(self).estimator_type
        if not isinstance(estimator, BaseEstimator) or get_tags(estimator).estimator_type != wanted:
            raise TypeError(
                f"{type(self).__name__} needs a scikit-learn {wanted}, got "
                f"{type(estimator).__name__}; start_run trains any other learner"
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.non_deterministic = self.backend != "simulator"
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Give its default to any setting that is newer than the pickle."""
        super().__setstate__(vars(_FGMEstimator()) | state)


class FGMClassifier(ClassifierMixin, _FGMEstimator):
    """Trains one classifier on several sites, which talk only when their models drift apart.

    Parameters
    ----------
    estimator : scikit-learn classifier, or a Pipeline that ends in one; default SGDClassifier()
    n_sites : int, optional
        By default one for each worker, or for each label in ``sites``; 4 on the simulator.
    client : distributed.Client, optional
        By default the current client, or else a local cluster that lasts for one ``fit``.

    The other parameters are the settings of a run, which docs/reference.md describes.

    Attributes
    ----------
    estimator_ : the fitted copy of ``estimator``, which needs only scikit-learn
    report_ : Report of the latest ``fit`` or ``partial_fit``
    classes_, n_features_in_, feature_names_in_ : as in scikit-learn

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, y = make_blobs(2000, n_features=10, random_state=0)
    >>> model = FGMClassifier(n_sites=4, backend="simulator").fit(X, y)
    >>> model.score(X, y), model.report_.rows
    (1.0, 2000)
    """

    _default = SGDClassifier
    _metric = accuracy_score
    score = _FGMEstimator.score

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, sites: Any = None, classes: Any = None
    ) -> Self:
        """Train a new model on arrays, sparse matrices, data frames or Dask collections.

        ``sites`` is a label for each row, to keep each group on one site, or "interleave", to
        deal the rows out in turn. ``classes`` lists every label, and saves a pass over y.
        """
        return self._fit(X, y, sample_weight, sites, classes, go_on=False)

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, *, sites: Any = None
    ) -> Self:
        """As `fit`, but from the fitted model. The first call fixes classes and Pipeline steps."""
        return self._fit(X, y, sample_weight, sites, classes, go_on=True)

    @available_if(_model_has("predict_proba"))
    def predict_proba(self, X: Any) -> Any:
        """Each class's probability, lazy as in `predict`."""
        return self._predict("predict_proba", X)

    @available_if(_model_has("predict_log_proba"))
    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`."""
        return self._predict("predict_log_proba", X)

    @available_if(_model_has("decision_function"))
    def decision_function(self, X: Any) -> Any:
        """Confidence scores, lazy as in `predict`."""
        return self._predict("decision_function", X)

    @property
    def classes_(self) -> np.ndarray:
        return self.estimator_.classes_


class FGMRegressor(RegressorMixin, _FGMEstimator):
    """Trains one regressor on several sites, which talk only when their models drift apart.

    Parameters and attributes are those of `FGMClassifier`, with SGDRegressor() as the default
    ``estimator``, and no ``classes_``.

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> X, y = make_regression(20_000, n_features=10, random_state=0)
    >>> round(FGMRegressor(backend="simulator").fit(X, y).score(X, y), 2)
    1.0
    """

    _default = SGDRegressor
    _metric = r2_score
    score = _FGMEstimator.score

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, sites: Any = None) -> Self:
        """Train a new model. The arguments are those of `FGMClassifier.fit`."""
        return self._fit(X, y, sample_weight, sites, None, go_on=False)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, *, sites: Any = None) -> Self:
        """As `fit`, but from the fitted model. The first call fixes a Pipeline's steps."""
        return self._fit(X, y, sample_weight, sites, None, go_on=True)
