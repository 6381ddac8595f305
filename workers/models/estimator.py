"""Trains a scikit-learn estimator through its own ``partial_fit``."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn import config_context

from ...common.errors import InputError
from ...common.parameters import parameter
from ...protocol.rules import DIVERGED
from ...protocol.safe_functions import Zone
from .asking import ask, detail_of
from .batches import BatchChecker, check_finite, check_width, format_classes
from .predictions import Detail, OutputKind, Predictions
from .rows import Rows
from .single_rows import RowBuffer
from .stepwise import StepwiseTrainer
from .trainer import BatchError


class EstimatorAdapter(ABC):
    """How one kind of estimator maps to a flat state.

    It is made from the user's estimator. Each site has its own copy, so it may hold what stays at
    a site, such as an optimiser.
    """

    #: The classes of estimator that it handles.
    kinds: ClassVar[tuple[type, ...]]
    gradient = True
    is_linear = False
    #: Whether batches have a y.
    supervised = True
    #: The sorted labels; None unless it classifies.
    classes: np.ndarray | None = None
    fitted: bool
    rows_before: int

    @abstractmethod
    def start(self, data: Rows) -> np.ndarray:
        """The state of an untrained model, for data like this. All sites adopt one site's."""

    @abstractmethod
    def width(self, state: np.ndarray) -> int:
        """How many features a model with this state has."""

    @abstractmethod
    def read(self, estimator: Any) -> np.ndarray:
        """A new array with the state of a fitted estimator."""

    @abstractmethod
    def write(self, estimator: Any, state: np.ndarray, rows: int) -> None:
        """Make ``estimator`` a fitted one that has seen ``rows`` rows. It may keep ``state``."""

    @abstractmethod
    def learn(self, estimator: Any, batch: Rows) -> float | None:
        """Train on checked rows. Returns their mean loss before training, if that is known."""


class EstimatorTrainer(StepwiseTrainer):
    """Owns the state, and lends it to a working copy of the estimator for each minibatch."""

    path = "partial_fit"
    _transform: Callable[[Any], Any] | None = None
    _pipeline: Callable[[Any], Any] | None = None

    def __init__(self, estimator: Any, adapter: EstimatorAdapter) -> None:
        self._adapter = adapter
        self.gradient, self.fitted = adapter.gradient, adapter.fitted
        self.rows_before, self.is_linear = adapter.rows_before, adapter.is_linear
        self._original = copy.deepcopy(estimator)
        self._working = copy.deepcopy(estimator)
        self._working.verbose = 0
        self._checker = BatchChecker(
            adapter.classes,
            adapter.width(adapter.read(estimator)) if self.fitted else None,
            vars(self._working).pop("feature_names_in_", None),  # it only ever sees arrays
            adapter.supervised,
        )

    def initial_state(self, data: Rows | None = None) -> np.ndarray | None:
        state = self._adapter.read(self._original) if self.fitted else None
        if data is None or not data.X.shape[1]:
            return state
        return self._adapter.start(data) if state is None else state.astype(data.X.dtype)

    def wrap(self, transform: Callable[[Any], Any], pipeline: Callable[[Any], Any]) -> None:
        """Train on ``transform(X)``, and give ``pipeline(estimator)`` as the model."""
        self._transform, self._pipeline = transform, pipeline

    def features_of(self, batch: Any) -> Any:
        return self._checker.unpack(batch)[0]

    def prepare(self, batch: Any) -> tuple[Rows, int]:
        if self._transform:
            X, y, weight = self._checker.unpack(batch)
            has_rows = X.shape[0] if hasattr(X, "shape") else len(X)  # steps refuse none
            batch = Rows(self._transform(X) if has_rows else [], y, weight)
        rows = self._checker.check(batch)
        return rows, len(rows)

    def get_state(self) -> np.ndarray:
        return self._state

    def begin_round(
        self, zone: Zone, state: np.ndarray, correction: np.ndarray | None, rows: int, sites: int
    ) -> None:
        super().begin_round(zone, state, correction, rows, sites)
        self._width = self._adapter.width(state)
        self._seen = self.rows_before + rows
        self._sites = sites

    def model(self, state: np.ndarray, rows: int) -> Any:
        estimator = copy.deepcopy(self._original)
        self._adapter.write(estimator, state.copy(), self.rows_before + rows)
        return self._pipeline(estimator) if self._pipeline else estimator

    def row_buffer(self) -> RowBuffer | None:
        return None if self._transform else self._checker.row_buffer()

    def output_kind(self) -> OutputKind:
        if not self._adapter.supervised:
            name = type(self._original).__name__
            raise InputError(f"{parameter('metrics')} needs targets, and {name} has none")
        classes = self._adapter.classes
        return OutputKind(classes, detail_of(self._original, classes) or Detail.LABELS)

    @property
    def _predicts(self) -> bool:
        return self._adapter.supervised

    def _predict(self, batch: Rows) -> Predictions:
        assert batch.y is not None
        check_width(batch.X, self._width)
        check_finite(batch.X, "X")
        self._adapter.write(self._working, self._state, self._seen)
        with config_context(assume_finite=True):
            return ask(self._working, batch.X, batch.y, self._adapter.classes).weighing(
                batch.weight
            )

    def _set_state(self, state: np.ndarray) -> None:
        self._state = state

    def _learn(self, batch: Rows, rows: int) -> float | None:
        check_width(batch.X, self._width)
        check_finite(batch.X, "X")
        loss = None
        if batch.weight is None or batch.weight.any():  # scikit-learn refuses all zeros
            dtype = self._state.dtype
            self._adapter.write(self._working, self._state, self._seen)
            batch = Rows(_narrow_indices(batch.X.astype(dtype, copy=False)), batch.y, batch.weight)
            with (
                config_context(assume_finite=True, skip_parameter_validation=True),
                np.errstate(over="ignore", invalid="ignore"),  # reported as divergence
            ):
                loss = self._adapter.learn(self._working, batch)
            self._state = self._adapter.read(self._working)
        self._seen += self._sites * rows
        return loss


def all_classes(estimator: Any, given: Any) -> np.ndarray:
    """A classifier's classes, which all sites must agree on before they see any data."""
    name = type(estimator).__name__
    known: Any = getattr(estimator, "classes_", None)
    if given is None and known is None:
        raise ValueError(f"{name} needs classes=, the list of every label that the data may hold")
    try:
        classes = np.unique(known if given is None else list(given))
    except TypeError as error:
        raise ValueError(f"classes must be a list of labels of one type: {error}") from None
    if known is not None:
        if not set(classes.tolist()) <= set(known.tolist()):
            raise ValueError(
                f"{name} was fitted on the classes {format_classes(known)}, "
                f"got {format_classes(classes)}"
            )
        return known.copy()
    if classes.dtype.kind == "f" and not np.isfinite(classes).all():
        raise ValueError(f"classes can't hold NaN or infinity, got {format_classes(classes)}")
    if len(classes) < 2:
        count = "one class" if len(classes) else "none"
        raise ValueError(
            f"{name} needs at least two classes, got {count}: {format_classes(classes)}"
        )
    return classes


def refuse_early_stopping(estimator: Any) -> None:
    if estimator.early_stopping:
        raise ValueError("early_stopping must be False, got True: sites hold no validation set")


def partial_fit(estimator: Any, batch: Rows, classes: np.ndarray | None = None) -> None:
    """Call the estimator's ``partial_fit``, with the class numbers turned back into labels."""
    y = batch.y if classes is None or batch.y is None else classes[batch.y.astype(np.intp)]
    options = {} if batch.weight is None else {"sample_weight": batch.weight}
    try:
        estimator.partial_fit(_narrow_indices(batch.X), y, **options)
    except TypeError as error:
        if "unexpected keyword argument 'sample_weight'" not in str(error):
            raise
        raise BatchError(f"{type(estimator).__name__}.partial_fit takes no sample_weight") from None
    except ValueError as error:
        if "under-/overflow" in str(error) or "non-finite parameter" in str(error):
            raise BatchError(DIVERGED) from None
        raise


def _narrow_indices(X: Any) -> Any:
    if sparse.issparse(X) and X.indices.dtype != np.int32:  # scikit-learn refuses wider ones
        return sparse.csr_matrix((X.data, X.indices, X.indptr), X.shape)
    return X
